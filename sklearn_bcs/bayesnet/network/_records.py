"""Arrays that grow a few entries at a time, without a copy for each update."""

from collections.abc import Sequence

import numpy as np

from ..._core import Array, overwrite


def padded(array: Array, shape: Sequence[int]) -> Array:
    """A copy in another shape: cut, or filled with zeros."""
    result = np.zeros(shape, array.dtype)
    common = tuple(slice(min(old, new)) for old, new in zip(array.shape, shape, strict=True))
    result[common] = array[common]
    return result


def stacked(arrays: Sequence[Array]) -> Array:
    """The arrays one after another, each filled with zeros to the widest."""
    widths = np.max([array.shape for array in arrays], axis=0)[1:].tolist()
    return np.concatenate([_widened(array, tuple(widths)) for array in arrays])


def _widened(array: Array, widths: tuple[int, ...]) -> Array:
    return array if array.shape[1:] == widths else padded(array, (len(array), *widths))


def is_own(array: Array) -> bool:
    """Whether an array may be changed: one that maps a saved file may not."""
    return array.flags.owndata and array.flags.writeable


def put(array: Array, index: Array | slice, values: Array, length: int) -> Array:
    """`array` with `values` at `index`, and at least `length` long.

    It is changed in place, undoably, if it has room. Otherwise it is copied, with room to spare.
    """
    widths = tuple(map(max, array.shape[1:], values.shape[1:]))
    if length > len(array):
        array = padded(array, (length + len(array) // 2, *widths))
    elif widths != array.shape[1:] or not is_own(array):
        array = padded(array, (len(array), *widths))
    overwrite(array, index, _widened(values, widths))
    return array


def run_bounds(keys: Array) -> Array:
    """Where each run of equal keys starts, and where the last one ends."""
    is_bound = np.ones(len(keys) + 1, bool)
    np.not_equal(keys[1:], keys[:-1], out=is_bound[1:-1])
    return is_bound.nonzero()[0]
