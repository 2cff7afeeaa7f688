"""Softmax regression on look-up terms with Gaussian priors, a term at a time.

Arrays are (classes, rows) or (classes, cells), so that the work on rows vectorises. The posterior
of each weight is approximated by a Gaussian of its own, from which the prior variances are fitted.
"""

from typing import NamedTuple

import numpy as np

from .._core import Array, kernel
from .._core.exp import LOG2_E, exp2_single

_F = np.float32
_BLOCK = 1024
_MAX_STEP = 1.5
_POOLING = 2.0  # how many weights' worth a term's common variance counts for in each class's
_VARIANCES = 4.0 ** np.arange(-5, 2)


class Fit(NamedTuple):
    """The state of one target's regression."""

    labels: Array
    logits: Array
    residuals: Array  # indicator - probability
    curvatures: Array  # probability × (1 - probability), times classes / (classes - 1)


class Design(NamedTuple):
    """A term on the training rows."""

    cells: Array  # uint32
    values: Array  # what the cell's weight is multiplied by; empty for 1
    n_cells: int


@kernel(reorder=True)
def refresh(fit: Fit) -> None:
    """Recompute the residuals and curvatures from the logits."""
    n_classes, n = fit.logits.shape
    top, total = np.empty(_BLOCK, _F), np.empty(_BLOCK, _F)
    # All classes step at once, and only their differences matter.
    damping = _F(n_classes / max(n_classes - 1, 1))
    for start in range(0, n, _BLOCK):
        stop, labels = start + _BLOCK, fit.labels[start : start + _BLOCK]
        for r in range(len(labels)):
            top[r], total[r] = -np.inf, 0
        for k in range(n_classes):
            logits = fit.logits[k, start:stop]
            for r in range(len(labels)):
                top[r] = max(top[r], logits[r])
        for k in range(n_classes):
            logits, odds = fit.logits[k, start:stop], fit.residuals[k, start:stop]
            for r in range(len(labels)):
                odds[r] = exp2_single(_F(LOG2_E) * (logits[r] - top[r]))
                total[r] += odds[r]
        for k in range(n_classes):
            odds, curvatures = fit.residuals[k, start:stop], fit.curvatures[k, start:stop]
            for r in range(len(labels)):
                p = odds[r] / total[r]
                odds[r], curvatures[r] = _F(labels[r] == k) - p, damping * p * max(_F(1) - p, _F(0))


def start_fit(labels: Array, logits: Array) -> Fit:
    """The state at given logits."""
    fit = Fit(labels, logits, np.empty_like(logits), np.empty_like(logits))
    refresh(fit)
    return fit


@kernel(reorder=True)
def _sums(fit: Fit, design: Design) -> Array:
    """The gradient and curvature of each class and cell, as (classes, cells, 2)."""
    cells, values = design.cells, design.values
    sums = np.zeros((len(fit.logits), design.n_cells, 2))
    for k in range(len(sums)):
        residuals, curvatures, out = fit.residuals[k], fit.curvatures[k], sums[k]
        if len(values) and design.n_cells == 1:
            gradient = curvature = 0.0
            for r in range(len(cells)):
                gradient += values[r] * residuals[r]
                curvature += values[r] * values[r] * curvatures[r]
            out[0, 0], out[0, 1] = gradient, curvature
        elif len(values):
            for r in range(len(cells)):
                out[cells[r], 0] += values[r] * residuals[r]
                out[cells[r], 1] += values[r] * values[r] * curvatures[r]
        else:
            for r in range(len(cells)):
                out[cells[r], 0] += residuals[r]
                out[cells[r], 1] += curvatures[r]
    return sums


@kernel
def _evidence(sums: Array, variance: float) -> float:
    """The log marginal likelihood that weights with this prior variance would add."""
    explained, complexity, product = 0.0, 0.0, 1.0
    for k in range(len(sums)):
        for cell in range(sums.shape[1]):
            shrink = 1 + variance * sums[k, cell, 1]
            explained += variance * sums[k, cell, 0] ** 2 / shrink
            product *= shrink
            if product > 1e200:
                complexity, product = complexity + np.log(product), 1.0
    return float((explained - (complexity + np.log(product)) * (1 - 1 / len(sums))) / 2)


@kernel
def score_term(fit: Fit, design: Design) -> tuple[float, float]:
    """The evidence for adding a term, and the prior variance at which it is largest."""
    sums, best, chosen = _sums(fit, design), -np.inf, 0.0
    for variance in _VARIANCES:
        evidence = _evidence(sums, variance)
        if evidence < best:
            break
        best, chosen = evidence, variance
    return best, chosen


@kernel(reorder=True)
def shift(fit: Fit, design: Design, steps: Array) -> None:
    """Add a change in a term's weights to the logits."""
    cells, values = design.cells, design.values
    for k in range(len(steps)):
        logits, step = fit.logits[k], steps[k]
        if len(values):
            for r in range(len(cells)):
                logits[r] += values[r] * step[cells[r]]
        else:
            for r in range(len(cells)):
                logits[r] += step[cells[r]]
    refresh(fit)


@kernel
def newton_step(fit: Fit, design: Design, weights: Array, variances: Array, learn: bool) -> float:
    """Improve a term's weights, and its variances if `learn`; return its degrees of freedom."""
    sums, steps = _sums(fit, design), np.empty_like(weights)
    n_classes = len(weights)
    squares, freedom = np.zeros(n_classes), np.zeros(n_classes)
    for k in range(n_classes):
        prior = 1 / variances[k]
        for cell in range(design.n_cells):
            posterior = 1 / (sums[k, cell, 1] + prior)
            step = (sums[k, cell, 0] - prior * weights[k, cell]) * posterior
            steps[k, cell] = min(max(step, -_MAX_STEP), _MAX_STEP)
            weights[k, cell] += steps[k, cell]
            squares[k] += weights[k, cell] ** 2
            freedom[k] += sums[k, cell, 1] * posterior * (1 - 1 / n_classes)
    shift(fit, design, steps)
    total = sum(freedom)
    if learn:  # MacKay's fixed point for the marginal likelihood
        common = sum(squares) / (total + 1e-9)
        for k in range(n_classes):
            own = (squares[k] + _POOLING * common) / (freedom[k] + _POOLING)
            variances[k] = min(max(own, 1e-6), 25.0)
    return total
