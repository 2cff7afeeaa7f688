"""The one way this package compiles a function."""

import contextlib
import hashlib
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache

# Enough for sums to vectorise; NaN and infinity keep their meaning.
_REORDER = {"reassoc", "contract", "nsz", "arcp"}


@cache
def _package_digest() -> str:
    """A digest of all of this package's source."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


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
    function.__qualname__ += "_" + _package_digest()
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
