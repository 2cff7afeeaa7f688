"""Run a graph beside Python, and refuse it if they disagree.

First each step is compared by itself, and hands on Python's answer in place of its own, so that a
fault is found where it is. Then the whole graph is, since a step may magnify the rounding of the
one before it.
"""

from typing import Any

import numpy as np

from ..._core import Array
from .._converters import converter_of
from .._description import MISSING_VALUE, ColumnDescription, kind_of
from .._graph import DOUBLE, FLOAT, LAST_PLACES, GraphBuilder, Tensor, by_column
from .._inputs import join, split
from .._jumps import thresholds_of
from .._runtime import evaluate
from .._steps import Part
from .._steps.walk import title
from .answers import REFUSALS, Answers
from .probes import Probes

_TOLERANCE = 1e-5  # relative to the value, to its column's median size, or to 1
_BORROWED_TOLERANCE = 1e-4  # for probabilities, which skl2onnx works out partly in float32
_N_ROUNDINGS = 32
_ROUNDING = 4 * np.finfo(np.float32).eps  # of the input, and of a few operations on it
_LEAST_JUMP = 1e-3  # of a probability: more than float32 arithmetic moves it by
_MOST_SHOWN = 8  # cells of a row, in a message
_LOST_IN_INPUTS = (
    "A graph has one missing value and one type for a column, and X has more that the model tells "
    "apart, such as None and NaN. Use one of them."
)
_STEEP = (
    "skl2onnx's converter rounds its scores, and isotonic calibration magnifies that. Calibrate "
    "with method='sigmoid', or accept the error with check=False."
)
_MAGNIFIED = (
    "The runtime rounds this step otherwise than Python does, and a later bin edge, split, "
    "threshold or isotonic calibration magnifies that for rows that lie on it. Apply it before the "
    "model, replace either step, or accept such rows with check=False."
)


def _real_columns(tensors: list[Tensor]) -> Array:
    is_real = [t.dtype.kind == "f" and not t.is_time for t in by_column(tensors)]
    return np.flatnonzero(is_real)


def _allowance(expected: Array, numbers: Array, tolerance: float) -> Any:
    """How far each real output may lie from Python's, on rows with these numbers."""
    sizes = np.nan_to_num(np.abs(expected), posinf=0)
    largest_input = np.nan_to_num(np.abs(numbers), posinf=0).max(axis=1, keepdims=True, initial=0)
    scale = np.maximum(sizes, np.maximum(np.median(sizes, axis=0), 1))
    return tolerance * scale + LAST_PLACES * largest_input


def _differs(found: Array, expected: Array, allowance: Any) -> Array:
    """Which cells differ. Without an allowance they must be equal."""
    if allowance is None:
        return np.asarray(found != expected)
    with np.errstate(invalid="ignore", over="ignore"):
        is_same = (found == expected) | (np.abs(found - expected) <= allowance)
    return np.asarray(~(is_same | (np.isnan(found) & np.isnan(expected))))


def _is_whole(numbers: Array) -> Array:
    return np.asarray((numbers == np.round(numbers)) & (np.abs(numbers) < 1 / _ROUNDING))


def _is_rounding(answers: Answers, row: Array, name: str, found: Array, allowance: Any) -> bool:
    """Whether Python gives such an answer too, when the row moves by float32's rounding.

    Whole numbers stay as they are: a step that is wrong exactly on one is wrong for many rows.
    """
    real = _real_columns(answers.part.inputs)
    numbers = row[real].astype(float)
    noise = np.random.default_rng(0).uniform(-_ROUNDING, _ROUNDING, (_N_ROUNDINGS, len(real)))
    rows = np.repeat(row[None], _N_ROUNDINGS, axis=0)
    rows[:, real] = numbers * (1 + noise * ~_is_whole(numbers))
    # Python's own float32 arithmetic may be the less exact side, so it is asked in float64 too.
    widened = [t._replace(dtype=DOUBLE) if t.dtype == FLOAT else t for t in answers.part.inputs]
    sides = (answers, Answers(answers.part._replace(inputs=widened), answers.like))
    try:
        nearby = np.concatenate([side(rows)[name].reshape(_N_ROUNDINGS, -1) for side in sides])
    except REFUSALS:
        return False
    if allowance is None:
        return bool((nearby == found).all(axis=1).any())
    low = nearby.min(axis=0)
    high = nearby.max(axis=0)
    margin = (high - low) / 2  # a few draws do not reach the ends of the range
    nearest = np.clip(np.nan_to_num(found), low - margin, high + margin)
    return not _differs(found, nearest, allowance).any()


def _shown(cells: Array) -> str:
    listed = [f"{c:.7g}" if isinstance(c, float) else repr(c) for c in cells[:_MOST_SHOWN].tolist()]
    if len(cells) > _MOST_SHOWN:
        listed.append("...")
    return f"[{', '.join(listed)}]"


def _first_fault(
    answers: Answers, cells: Array, output: str, name: str, sides: list[Array], n_strict: int
) -> str:
    """The first row on which a tensor differs by more than float32 can explain, or "".

    Nothing explains a jump on whole numbers, or in the first `n_strict` rows.
    """
    part = answers.part
    ours, theirs = (side.reshape(len(side), -1) for side in sides)
    if ours.shape != theirs.shape:
        return f"it has shape {ours.shape}, not {theirs.shape}"
    numbers = cells[:, _real_columns(part.inputs)].astype(float)
    allowance = None
    if ours.dtype.kind == "f" and "label" not in output:
        is_loose = part.is_borrowed and output == "probabilities"
        allowance = _allowance(theirs, numbers, _BORROWED_TOLERANCE if is_loose else _TOLERANCE)
    differs = _differs(ours, theirs, allowance)
    # This package's converters are exact, so on float64 nothing is put down to rounding.
    may_round = not converter_of(part.step) or any(t.dtype == FLOAT for t in part.inputs)
    for i in np.flatnonzero(differs.any(axis=1)):
        of_row = None if allowance is None else allowance[i]
        is_jump = of_row is None or (
            "probabilities" in output and _differs(ours[i], theirs[i], _LEAST_JUMP).any()
        )
        is_strict = is_jump and (i < n_strict or _is_whole(numbers[i]).all())
        if is_strict or not (may_round and _is_rounding(answers, cells[i], name, ours[i], of_row)):
            shown = f"{_shown(ours[i, differs[i]])}, not {_shown(theirs[i, differs[i]])}"
            return f"the row {_shown(cells[i])} gets {shown}"
    return ""


def _fault(
    answers: Answers,
    cells: Array,
    found: dict[str, Array],
    expected: dict[str, Array],
    n_strict: int = 0,
) -> str:
    """The first difference in an output that both sides have, or ""."""
    for output, tensors in answers.part.outputs.items():
        for name in (t.name for t in tensors if t.name in found and t.name in expected):
            sides = [found[name], expected[name]]
            if fault := _first_fault(answers, cells, output, name, sides, n_strict):
                return f", in {output}: {fault}"
    return ""


def _refusal(part: Part, fault: str, advice: str = "") -> ValueError:
    if part.is_borrowed:
        usual = "Replace it, apply it before the model, or register a converter with skl2onnx."
    elif type(part.step).__module__.partition(".")[0] not in ("sklearn", "sklearn_bcs"):
        usual = "It is converted as its parent class is, so it may not change that one's answers."
    else:
        usual = "Replace it, or apply it before the model."
    where = title(part.name, part.step)
    return ValueError(f"The ONNX graph disagrees with Python at {where}{fault}. {advice or usual}")


def _run(
    g: GraphBuilder, part: Part, known: dict[str, Array], wanted: list[Tensor]
) -> dict[str, Array]:
    try:
        return evaluate(g, known, wanted)
    except Exception as error:  # onnxruntime's errors share no other base class
        raise _refusal(part, f": onnxruntime fails with {error}") from error


def _calibrated_error(part: Part, found: Array, expected: Array) -> float:
    """How far a step's measured error moves its isotonic calibration, where that is steepest.

    Such a ramp may be too narrow for any probe to land on.
    """
    last = slice(-len(part.calibrators), None)
    found, expected = (side.reshape(len(side), -1).T[last] for side in (found, expected))
    moves = []
    for calibrator, ours, theirs in zip(part.calibrators, found, expected, strict=True):
        knots, heights = calibrator.X_thresholds_, calibrator.y_thresholds_
        is_inside = (theirs >= knots[0]) & (theirs <= knots[-1]) & (theirs != 0)
        errors = np.abs(ours - theirs)[is_inside]
        shares = errors / np.abs(theirs[is_inside])
        shifts = np.minimum(errors.max(initial=0), shares.max(initial=0) * np.abs(knots))
        moves.append(np.abs(np.interp([knots - shifts, knots + shifts], knots, heights) - heights))
    return float(max(move.max() for move in moves))


def _check_part(
    g: GraphBuilder, part: Part, cells: Array, n_sampled: int, live: set[str]
) -> dict[str, Array]:
    """Compare one step on the cells that reach it and on probes of its own; return its answers.

    The first `n_sampled` rows come from the sample.
    """
    answers = Answers(part)
    try:
        handed_on = answers(cells)
    except REFUSALS as error:
        raise _refusal(part, f": Python refuses its input ({error})") from error
    # Missing values come only from earlier steps, which may well have filled them all.
    columns = [ColumnDescription(None, kind_of(t), [MISSING_VALUE]) for t in by_column(part.inputs)]
    probes = Probes(answers, cells[:n_sampled], columns)
    groups = probes.near(thresholds_of(g, part))
    if part.is_borrowed:
        groups += probes.unlike_sample()
    given = split(part.inputs, np.concatenate([cells, *groups]))
    rows = join(part.inputs, given)  # a column that the step gets twice has one value in the graph
    found = _run(g, part, given, [tensor for tensor in part.results() if tensor.name in live])
    expected = answers(rows) if groups else handed_on
    if fault := _fault(answers, rows, found, expected):
        raise _refusal(part, fault)
    if part.is_borrowed and part.calibrators:
        name = part.results()[-1].name
        if (move := _calibrated_error(part, found[name], expected[name])) > _BORROWED_TOLERANCE:
            raise _refusal(part, f": a calibrated probability may be off by {move:.0e}", _STEEP)
    return handed_on


def check(
    g: GraphBuilder,
    parts: list[Part],
    answers: Answers,
    cells: Array,
    columns: list[ColumnDescription],
    jumps: dict[int, Array],
) -> None:
    """Raise unless the graph gives Python's answers, for the sample and for probe rows.

    `answers` is Python's side of the whole model, and `cells` its sample as the graph takes it.
    `jumps` has, by column, the inputs at which some step's answer jumps.
    """
    whole = answers.part._replace(is_borrowed=any(part.is_borrowed for part in parts))
    answers = Answers(whole, answers.like)
    if fault := _fault(answers, cells, answers.of_table(answers.like), answers(cells)):
        raise _refusal(whole, fault, _LOST_IN_INPUTS)
    probes = Probes(answers, cells, columns)
    rows = np.concatenate([cells, *probes.unlike_sample(), *probes.near(jumps)])
    given = split(whole.inputs, rows)
    expected = answers(rows)

    # A model of one step is the whole graph, and a large one is then loaded only once.
    live = g.needed(tensor.name for tensor in whole.results())
    parts = [p for p in parts if p.step is not whole.step and live & {t.name for t in p.results()}]
    handed_on = []
    known = dict(given)
    for part in parts:
        reaching = join(part.inputs, _run(g, part, known, part.inputs))
        handed_on.append(_check_part(g, part, reaching, len(cells), live))
        known |= handed_on[-1]

    def fault_of_whole() -> str:
        found = _run(g, whole, given, whole.results())
        return _fault(answers, rows, found, expected, len(cells) if len(parts) > 1 else 0)

    if not (fault := fault_of_whole()):
        return
    # At fault is the first step with whose answers, as Python gives them, the rest agrees.
    for part, answer in zip(parts, handed_on, strict=True):
        given |= answer
        if not fault_of_whole():
            raise _refusal(part, fault, _MAGNIFIED)
    raise _refusal(whole._replace(is_borrowed=whole.is_borrowed and not parts), fault)
