"""Softmax regression on look-up terms with Gaussian priors, a term at a time.

Arrays are (classes, rows) or (classes, cells), so that the work on rows vectorises. The posterior
of each weight is approximated by a Gaussian of its own, from which the prior variances are fitted.
No kernel here calls another or allocates, since either would double the time to compile them.

`_core.softmax` solves for all weights at once, which a term with a weight for each user rules out.
"""

from typing import NamedTuple

import numpy as np

from ..._core import Array, kernel
from ..._core.exp import LOG2_E, exp2_single

MAX_VARIANCE = 25.0  # of a weight: five logits either way is as good as certain
_MIN_VARIANCE = 1e-6
_F = np.float32
_BLOCK = 1024  # rows at a time, so that they stay in the processor's cache
MAX_STEP = 1.5  # logits; Newton's method overshoots where a probability is near 0 or 1
_POOLING = 2.0  # how many weights' worth a term's common variance counts for in each class's
_TRIED_VARIANCES = 4.0 ** np.arange(-5, 2)
_GRADIENT = 0
_CURVATURE = 1


class Fit(NamedTuple):
    """The state of one target's regression."""

    labels: Array
    weights: Array  # of the rows
    logits: Array
    residuals: Array  # weight × (indicator - probability)
    curvatures: Array  # weight × probability × (1 - probability) × classes / (classes - 1)
    top: Array  # room for a block's largest logits
    total: Array  # and for its sums of exponentials


class Design(NamedTuple):
    """A term on the training rows."""

    cells: Array  # uint32
    values: Array  # what the cell's weight is multiplied by; empty for 1
    n_cells: int


def only(fit: Fit, is_counted: Array) -> Fit:
    """The state, where only some rows have any weight."""
    return fit._replace(
        weights=fit.weights * is_counted,
        residuals=fit.residuals * is_counted,
        curvatures=fit.curvatures * is_counted,
    )


@kernel(reorder=True, allocates=False)
def refresh(fit: Fit) -> None:
    """Recompute the residuals and curvatures from the logits."""
    n_classes, n = fit.logits.shape
    top = fit.top
    total = fit.total
    # All classes step at once, and only their differences matter.
    damping = _F(n_classes / max(n_classes - 1, 1))
    for start in range(0, n, _BLOCK):
        stop = start + _BLOCK
        labels = fit.labels[start:stop]
        weights = fit.weights[start:stop]
        for r in range(len(labels)):
            top[r] = -np.inf
            total[r] = 0
        for k in range(n_classes):
            logits = fit.logits[k, start:stop]
            for r in range(len(labels)):
                top[r] = max(top[r], logits[r])
        for k in range(n_classes):
            logits = fit.logits[k, start:stop]
            odds = fit.residuals[k, start:stop]
            for r in range(len(labels)):
                odds[r] = exp2_single(_F(LOG2_E) * (logits[r] - top[r]))
                total[r] += odds[r]
        for k in range(n_classes):
            residuals = fit.residuals[k, start:stop]
            curvatures = fit.curvatures[k, start:stop]
            for r in range(len(labels)):
                p = residuals[r] / total[r]
                residuals[r] = weights[r] * (_F(labels[r] == k) - p)
                curvatures[r] = weights[r] * damping * p * max(_F(1) - p, _F(0))


def start_fit(labels: Array, weights: Array, logits: Array) -> Fit:
    """The state at given logits."""
    weights = np.maximum(weights.astype(_F), np.finfo(_F).tiny)
    fit = Fit(
        labels=labels,
        weights=weights,
        logits=logits,
        residuals=np.empty_like(logits),
        curvatures=np.empty_like(logits),
        top=np.empty(_BLOCK, _F),
        total=np.empty(_BLOCK, _F),
    )
    refresh(fit)
    return fit


def _sums(fit: Fit, design: Design) -> Array:
    """The gradient and curvature of each class and cell, as (classes, cells, 2)."""
    sums = np.zeros((len(fit.logits), design.n_cells, 2))
    _add_up(fit.residuals, fit.curvatures, design.cells, design.values, sums)
    return sums


def natural_parameters(fit: Fit, design: Design, weights: Array) -> Array:
    """The rows' likelihood as a Gaussian for each weight: its linear term and its precision."""
    sums = _sums(fit, design)
    sums[..., _GRADIENT] += sums[..., _CURVATURE] * weights
    return sums


@kernel(reorder=True, allocates=False)
def _add_up(
    all_residuals: Array, all_curvatures: Array, cells: Array, values: Array, sums: Array
) -> None:
    for k in range(len(sums)):
        residuals = all_residuals[k]
        curvatures = all_curvatures[k]
        out = sums[k]
        if len(values) and len(out) == 1:  # a plain slope, whose sums vectorise
            gradient = 0.0
            curvature = 0.0
            for r in range(len(cells)):
                gradient += values[r] * residuals[r]
                curvature += values[r] * values[r] * curvatures[r]
            out[0, _GRADIENT] = gradient
            out[0, _CURVATURE] = curvature
        elif len(out) == 1:  # as do an intercept's
            gradient = 0.0
            curvature = 0.0
            for r in range(len(cells)):
                gradient += residuals[r]
                curvature += curvatures[r]
            out[0, _GRADIENT] = gradient
            out[0, _CURVATURE] = curvature
        elif len(values):
            for r in range(len(cells)):
                out[cells[r], _GRADIENT] += values[r] * residuals[r]
                out[cells[r], _CURVATURE] += values[r] * values[r] * curvatures[r]
        else:
            for r in range(len(cells)):
                out[cells[r], _GRADIENT] += residuals[r]
                out[cells[r], _CURVATURE] += curvatures[r]


def score_term(fit: Fit, design: Design) -> tuple[float, float]:
    """The log marginal likelihood that a term would add, and the prior variance that gives it."""
    return _best_evidence(_sums(fit, design))  # type: ignore[no-any-return]


@kernel(allocates=False)
def _best_evidence(sums: Array) -> tuple[float, float]:
    best = -np.inf
    chosen = 0.0
    for variance in _TRIED_VARIANCES:
        explained = 0.0
        complexity = 0.0
        product = 1.0  # of many factors, to take few logarithms
        for k in range(len(sums)):
            for cell in range(sums.shape[1]):
                shrinkage = 1 + variance * sums[k, cell, _CURVATURE]
                gradient = sums[k, cell, _GRADIENT]
                explained += variance * gradient * gradient / shrinkage
                product *= shrinkage
                if product > 1e200:
                    complexity += np.log(product)
                    product = 1.0
        evidence = (explained - (complexity + np.log(product)) * (1 - 1 / len(sums))) / 2
        if evidence < best:
            break
        best = evidence
        chosen = variance
    return best, chosen


def shift(fit: Fit, design: Design, steps: Array) -> None:
    """Add a change in a term's weights to the logits."""
    _add_steps(fit.logits, design.cells, design.values, steps)
    refresh(fit)


@kernel(reorder=True, allocates=False)
def _add_steps(all_logits: Array, cells: Array, values: Array, steps: Array) -> None:
    for k in range(len(steps)):
        logits = all_logits[k]
        step = steps[k]
        if len(values):
            for r in range(len(cells)):
                logits[r] += values[r] * step[cells[r]]
        else:
            for r in range(len(cells)):
                logits[r] += step[cells[r]]


def newton_step(
    fit: Fit,
    design: Design,
    weights: Array,
    variances: Array,
    learn: bool,
    earlier: Array | None = None,
) -> float:
    """Improve a term's weights, and its variances if `learn`; return its degrees of freedom.

    `earlier` holds the `natural_parameters` of further rows.
    """
    sums = _sums(fit, design)
    if earlier is not None:
        sums += earlier
        sums[..., _GRADIENT] -= earlier[..., _CURVATURE] * weights
    steps = np.empty_like(weights)
    squares = np.empty(len(weights))
    freedoms = np.empty(len(weights))
    freedom = _step(sums, weights, variances, learn, steps, squares, freedoms)
    shift(fit, design, steps)
    return float(freedom)


@kernel(allocates=False)
def _step(
    sums: Array,
    weights: Array,
    variances: Array,
    learn: bool,
    steps: Array,
    squares: Array,
    freedoms: Array,
) -> float:
    n_classes, n_cells = weights.shape
    all_squares = 0.0
    all_freedom = 0.0
    for k in range(n_classes):
        precision = 1 / variances[k]
        squares[k] = 0.0
        freedoms[k] = 0.0
        for cell in range(n_cells):
            posterior = 1 / (sums[k, cell, _CURVATURE] + precision)
            step = (sums[k, cell, _GRADIENT] - precision * weights[k, cell]) * posterior
            steps[k, cell] = min(max(step, -MAX_STEP), MAX_STEP)
            weights[k, cell] += steps[k, cell]
            squares[k] += weights[k, cell] * weights[k, cell]
            freedoms[k] += sums[k, cell, _CURVATURE] * posterior * (1 - 1 / n_classes)
        all_squares += squares[k]
        all_freedom += freedoms[k]
    if learn:  # MacKay's fixed point for the marginal likelihood
        common = all_squares / (all_freedom + 1e-9)
        for k in range(n_classes):
            own = (squares[k] + _POOLING * common) / (freedoms[k] + _POOLING)
            variances[k] = min(max(own, _MIN_VARIANCE), MAX_VARIANCE)
    return all_freedom
