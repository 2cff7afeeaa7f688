"""The one way this package compiles a function."""

import contextlib
import hashlib
import inspect
import re
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache

# Enough for sums to vectorise; NaN and infinity keep their meaning.
_REORDER = {"reassoc", "contract", "nsz", "arcp"}


_RELATIVE_IMPORT = re.compile(r"^from (\.+)([\w.]*) import", re.MULTILINE)


@cache
def _digest(start: Path) -> str:
    """A digest of a file, and of all that it imports from its package, at any depth."""
    texts: dict[Path, str] = {}
    waiting = [start]
    while waiting:
        path = waiting.pop()
        if path in texts or not path.exists():
            continue
        texts[path] = path.read_text("utf-8")
        for dots, module in _RELATIVE_IMPORT.findall(texts[path]):
            target = path.parents[len(dots) - 1].joinpath(*module.split("."))
            waiting += [target.with_suffix(".py"), target / "__init__.py"]
    return hashlib.sha256("".join(texts.values()).encode()).hexdigest()[:12]


class _KernelCache(FunctionCache):
    """numba's cache, where a damaged file costs one compilation and is then replaced."""

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(signature, target_context)
        except Exception:  # unpickling damaged bytes can raise anything
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk need not end the fit
            super().save_overload(signature, compiled)


def kernel(
    function: Any = None, *, reorder: bool = False, inline: bool = False, allocates: bool = True
) -> Any:
    """Compile with numba: no GIL, and cached on disk where a folder is writable.

    `reorder` lets floating-point sums be reordered, which they need to vectorise. A kernel that
    `allocates` nothing counts no references to its arrays, which takes a lock for each view.
    """
    if function is None:
        return partial(kernel, reorder=reorder, inline=inline, allocates=allocates)
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return function
    # numba names a cache file after the function and watches that function's file alone, not the
    # kernels and constants that it imports. With the digest in the name, no stale code is loaded.
    function.__qualname__ += "_" + _digest(Path(inspect.getfile(function)))
    if numba.config.BOUNDSCHECK:  # type: ignore[attr-defined]
        function.__qualname__ += "_checked"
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
        compiled._cache = _KernelCache(function)
    return compiled
