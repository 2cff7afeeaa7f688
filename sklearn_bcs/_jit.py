"""The one way this package compiles a function."""

import contextlib
import hashlib
import inspect
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba

# Enough for sums to vectorise; NaN and infinity keep their meaning.
_REORDER = {"reassoc", "contract", "nsz", "arcp"}


@cache
def _digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()[:6]


def _imported_kernels(function: Callable[..., Any]) -> set[str]:
    """Digests of the other files whose kernels `function`'s file can reach."""
    digests, package = set(), function.__module__.partition(".")[0]
    imported = {
        value.__module__: inspect.unwrap(value)
        for value in function.__globals__.values()
        if hasattr(value, "__wrapped__")
        and str(getattr(value, "__module__", "")).startswith(package)
        and value.__module__ != function.__module__
    }
    for callee in imported.values():
        digests |= {_digest(inspect.getfile(callee))} | _imported_kernels(callee)
    return digests


def kernel(
    function: Any = None, *, reorder: bool = False, inline: bool = False, allocates: bool = True
) -> Any:
    """Compile with numba: no GIL, and cached on disk where a folder is writable.

    `reorder` lets floating-point sums be reordered, which they need to vectorise. A kernel that
    `allocates` nothing counts no references to its arrays, which takes a lock for each view.
    """
    if function is None:
        return partial(kernel, reorder=reorder, inline=inline, allocates=allocates)
    # numba names a cache file after the function and watches that function's file alone. With
    # its callees' files and the bounds setting in the name, stale machine code is never loaded.
    function.__qualname__ += "".join(f"_{d}" for d in sorted(_imported_kernels(function)))
    function.__qualname__ += "_checked" * bool(numba.config.BOUNDSCHECK)  # type: ignore[attr-defined]
    compiled = numba.njit(  # type: ignore[call-overload]
        function,
        nogil=True,
        error_model="numpy",
        fastmath=_REORDER if reorder else False,
        forceinline=inline,
        no_cfunc_wrapper=True,
        _nrt=allocates,
    )
    with contextlib.suppress(RuntimeError):  # no writable folder: compile in each process
        compiled.enable_caching()
    return compiled
