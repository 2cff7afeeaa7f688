"""Where a model's answer jumps: at a bin edge, a split, a category or a threshold.

A runtime's logarithm may differ from NumPy's in the last place, and edges often lie on values of
the data. So each jump is followed back through the steps that act on a column by itself. Where such
a step is not exact, the graph compares its input with the jump as that input sees it, and holds the
result on the side where Python's is. What reaches the graph's inputs is where the check probes.

A step that mixes columns cannot be followed back. If it is not exact, a result within rounding of a
jump is put on it, which is where Python's is for a row like the one that the edge was taken from.

A jump is kept as a *level*, the least value on its upper side.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from onnx import helper, numpy_helper
from sklearn import config_context, preprocessing

from .._core import Array
from ._converters import converter_of
from ._graph import DOUBLE, FLOAT, LAST_PLACES, GraphBuilder, Tensor, total_width
from ._steps import Part, maths, quietly
from ._steps.numeric import MIXING_STEPS, function_of, is_columnwise, is_rounded_otherwise
from ._tables import search

MOST_PROBED = 64  # jumps of a column
_HALVES = np.arange(-256, 257) / 2  # where floor, sign and round jump, as far as logarithms reach


def _splits(g: GraphBuilder, part: Part) -> dict[int, Array]:
    """The thresholds of the trees in a step's nodes, by column."""
    found = defaultdict(list)
    needed = g.needed((t.name for t in part.results()), (t.name for t in part.inputs))
    for node in (node.proto for node in g.nodes):
        if node.op_type.startswith("TreeEnsemble") and node.output[0] in needed:
            tree = {a.name: helper.get_attribute_value(a) for a in node.attribute}
            values = tree.get("nodes_values") or numpy_helper.to_array(
                tree["nodes_values_as_tensor"]
            )
            for j, mode, value in zip(
                tree["nodes_featureids"], tree["nodes_modes"], values, strict=True
            ):
                if mode != b"LEAF":
                    found[j].append(value)
    return {j: np.unique(values) for j, values in found.items()}


def thresholds_of(g: GraphBuilder, part: Part) -> dict[int, Array]:
    """By column, the values at which a step's own answer jumps."""
    step = part.step
    width = total_width(part.inputs)
    if hook := getattr(converter_of(step), "thresholds", None):
        return dict(hook(step))
    if hasattr(step, "bin_edges_"):
        return dict(enumerate(step.bin_edges_))
    if hasattr(step, "categories_"):
        numbers = ([c for c in each.tolist() if isinstance(c, float)] for each in step.categories_)
        return {j: np.array(known) for j, known in enumerate(numbers)}
    if isinstance(step, preprocessing.Binarizer):
        return dict.fromkeys(range(width), np.array([step.threshold, np.float32(step.threshold)]))
    if isinstance(step, preprocessing.QuantileTransformer):  # at its ends, and where quantiles tie
        return {j: q[np.r_[True, q[1:-1] == q[:-2], True]] for j, q in enumerate(step.quantiles_.T)}
    function, options = function_of(step)
    if function in maths.STAIRCASES:
        return dict.fromkeys(range(width), _HALVES / 10.0 ** options.get("decimals", 0))
    # These trees round float64 to float32 first, which leaves no trace of the last place.
    is_forest = hasattr(step, "tree_") or hasattr(step, "bootstrap")
    return {} if is_forest and all(t.dtype != FLOAT for t in part.inputs) else _splits(g, part)


def _levels(thresholds: Any) -> Array:
    """A step may put a threshold itself on either side, so it has a level on each."""
    values = np.asarray(thresholds, DOUBLE)
    return np.append(values, np.nextafter(values, np.inf))


def _in_type(levels: list[Array], dtype: np.dtype) -> Array:
    """Finite levels, in order, each as the least number of a type that reaches it."""
    exact = np.concatenate([[], *levels])
    rounded = exact.astype(dtype)
    rounded = np.where(rounded < exact, np.nextafter(rounded, dtype.type(np.inf)), rounded)
    return np.unique(rounded[np.isfinite(rounded)])


def _least(is_past: Callable[[Array], Array], shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """For each cell, the least number that is past a jump, by bisection of its bits.

    Round numbers are tried before their neighbours, so a whole number gets Python's side even if
    the function wavers in its last place.
    """
    integer = np.dtype(f"i{dtype.itemsize}")
    largest = np.array(np.finfo(dtype).max).view(integer)

    def number(rank: Array) -> Array:
        return np.asarray(np.copysign(np.abs(rank).view(dtype), rank), dtype)

    lowest_rank = integer.type(np.iinfo(integer).min)
    before = np.where(is_past(np.zeros(shape, dtype)), lowest_rank, integer.type(0))
    for bit in reversed(range(8 * dtype.itemsize - 1)):
        trial = before + integer.type(2**bit)
        before = np.where(is_past(number(trial.clip(-largest, largest))), before, trial)
    return number(before.clip(-largest, largest) + integer.type(1))


def _pull_back(step: Any, levels: list[Array], dtype: np.dtype) -> list[Array]:
    """For each level in each column of a step's output, the input at which Python passes it."""
    wanted = np.zeros((max(map(len, levels)), len(levels)), dtype)
    for j, values in enumerate(levels):
        wanted[: len(values), j] = values
    is_box_cox = getattr(step, "method", None) == "box-cox"  # which raises below its domain
    lowest = np.finfo(dtype).tiny if is_box_cox else -np.inf
    falls = function_of(step)[0] in (np.negative, np.reciprocal)

    def is_past(x: Array) -> Array:
        y = np.asarray(step.transform(np.maximum(x, lowest)))
        return np.where(np.isnan(y), x > 0, (y >= wanted) != falls)

    with config_context(assume_finite=True):
        found = _least(is_past, wanted.shape, dtype)
    return [found[: len(values), j] for j, values in enumerate(levels)]


def _hold(
    g: GraphBuilder, x: list[Tensor], starts: list[Array], levels: list[Array], y: str
) -> str:
    """A rising function of x, held between the levels whose starts x lies between."""
    position, stride = search(g, g.matrix(x), starts)
    low = np.full((len(levels), stride), -np.inf, levels[0].dtype)
    high = -low
    for j, values in enumerate(levels):
        low[j, 1 : len(values) + 1] = values
        high[j, : len(values)] = np.nextafter(values, low[j, 0])
    return maths.clip(g, y, g.Gather(low.ravel(), position), g.Gather(high.ravel(), position))


def _snap(g: GraphBuilder, levels: list[Array], y: str) -> str:
    """Values within rounding of a threshold, put on it. Its two levels are moved apart for that."""
    starts = []
    for values in levels:
        reach = LAST_PLACES * np.abs(values)
        is_first = np.diff(values, prepend=-np.inf) > reach
        is_last = np.diff(values, append=np.inf) > reach
        starts.append(np.maximum.accumulate(values + reach * is_last - reach * is_first))
    return _hold(g, [Tensor(y, DOUBLE, len(levels))], starts, levels, y)


def _mixes_columns(part: Part) -> bool:
    is_mixing = part.is_borrowed or converter_of(part.step) or isinstance(part.step, MIXING_STEPS)
    return bool(is_mixing) and "transform" in part.outputs


def _mixes_exactly(part: Part) -> bool:
    """Whether the graph repeats Python's arithmetic, which leaves snapping only harm to do.

    A split may part values that only rounding set apart: those of raw rows that are multiples of
    each other, or a projection's in `fit` and afterwards. The order of a norm's sum is uncertain.
    """
    if isinstance(part.step, preprocessing.Normalizer):
        return all(tensor.origins for tensor in part.inputs)
    return isinstance(part.step, MIXING_STEPS)


def _inexact(g: GraphBuilder, parts: list[Part]) -> set[str]:
    """The outputs of the steps that may differ from Python's in the last places."""
    names: set[str] = set()
    for part in parts:
        is_inexact = is_rounded_otherwise(part.step)
        if _mixes_columns(part):
            inherits = not names.isdisjoint(g.needed(tensor.name for tensor in part.inputs))
            is_inexact = inherits or not _mixes_exactly(part)
        if is_inexact:
            names.add(part.results()[0].name)
    return names


def settle_jumps(g: GraphBuilder, parts: list[Part], inputs: list[Tensor]) -> dict[int, Array]:
    """Make the graph jump where Python does. Returns, by input column, the values at which."""
    jumps: dict[tuple[str, int], list[Array]] = defaultdict(list)

    def gathered(tensors: list[Tensor], dtype: np.dtype) -> list[Array]:
        levels = [_in_type(jumps[source], dtype) for source in g.sources(tensors)]
        # Where there is nothing to hold, only the check needs them.
        return levels if inexact else [v[:: len(v) // MOST_PROBED + 1] for v in levels]

    with quietly():
        inexact = _inexact(g, parts)
        for part in reversed(parts):
            sources = g.sources(part.inputs)
            for j, thresholds in thresholds_of(g, part).items():
                if j < len(sources):  # a borrowed step's trees may read columns of its own making
                    jumps[sources[j]].append(_levels(thresholds))
            if not (is_columnwise(part.step) or _mixes_columns(part)):
                continue
            (output,) = part.results()
            levels = gathered([output], output.dtype)
            if not any(map(len, levels)):
                continue
            if is_columnwise(part.step):
                starts = _pull_back(part.step, levels, output.dtype)
                for source, values in zip(sources, starts, strict=True):
                    jumps[source].append(values)
                if output.name in inexact:
                    g.amend(output.name, partial(_hold, g, part.inputs, starts, levels))
            elif output.name in inexact and output.dtype == DOUBLE:
                g.amend(output.name, partial(_snap, g, levels))
        return dict(enumerate(gathered(inputs, DOUBLE)))
