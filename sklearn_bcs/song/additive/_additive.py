"""An additive model: each column's bin adds to each class's log-odds.

Distances blur a sharp threshold on one column, and many weak columns drown in them. This model
catches both. A column's effect is a straight line plus a random walk over its bins, or for
categories independent effects, whose variance is chosen by marginal likelihood. It is fitted by
backfitting (Hastie and Tibshirani 1986), and follows a stream as a Kalman filter.
"""

from typing import NamedTuple

import numpy as np

from ..._core import Array, kernel, overwrite, saved_as
from .._rows import Rows
from ._bins import Bins

# The prior variances to choose from: of a numeric column's whole walk, or of 4 categories' effects.
_VARIANCES = (0.04, 0.2, 1.0, 5.0, 30.0, 200.0)
_CATEGORY_SHARE = 0.25
_APART_VARIANCE = 0.5  # of the effect of a missing number, or of a code
_SLOPE_PRECISION = 1.0  # of the prior, for a standardised column
_STEP = 0.8  # of a column's Newton step, so that correlated columns come to share an effect
_CAUTION = 1.25  # on the curvature, where all classes move at once
_LONGEST_STEP = 3.0  # log-odds that one sweep can move a row by
_LEAST_VARIANCE = 0.01  # of an effect before any row, so that a stream can wake a column up


@saved_as("song.additive")
class Additive(NamedTuple):
    """Effects on the log-odds, over those of the class frequencies.

    Attributes
    ----------
    intercepts : float64 of shape (classes,)
    effects, variances : float32 of shape (bins, classes)
        The posterior of each bin's effect. A column's effects average 0 over the rows.
    """

    intercepts: Array
    effects: Array
    variances: Array

    @classmethod
    def zero(cls, bins: Bins, n_classes: int) -> Additive:
        """The model that says nothing, and learns nothing from a stream."""
        shape = bins.starts[-1], n_classes
        return cls(np.zeros(n_classes), np.zeros(shape, np.float32), np.zeros(shape, np.float32))

    def with_classes(self, n_classes: int) -> Additive:
        """With room for new classes."""
        extra = 0, n_classes - len(self.intercepts)
        effects, variances = (np.pad(table, ((0, 0), extra)) for table in self[1:])
        return Additive(np.pad(self.intercepts, extra), effects, variances)

    def follow(self, cells: Array, labels: Array, weights: Array, log_prior: Array) -> None:
        """Learn more rows, in place and with an undo log."""
        touched = cells.ravel() if 4 * cells.size < len(self.effects) else slice(None)
        for table in (self.effects, self.variances):
            overwrite(table, touched, table[touched])
        _filter_rows(self, cells, labels, weights, log_prior, np.empty((2, len(log_prior))))


@kernel(allocates=False)
def add_effects(intercepts: Array, effects: Array, cells: Array, into: Array) -> None:
    """Write each row's sum of effects."""
    for r in range(len(cells)):
        for k in range(into.shape[1]):
            into[r, k] = intercepts[k]
        for c in range(cells.shape[1]):
            own = effects[np.uint32(cells[r, c])]
            for k in range(len(own)):
                into[r, k] += own[k]


@kernel(allocates=False)
def _filter_rows(
    model: Additive, cells: Array, labels: Array, weights: Array, log_prior: Array, work: Array
) -> None:
    """A Kalman step for each row, with the effects taken as independent."""
    odds = work[0]
    doubts = work[1]
    for r in range(len(cells)):
        largest = -np.inf
        for k in range(len(odds)):
            logit = log_prior[k] + model.intercepts[k]
            doubt = 0.0
            for c in range(cells.shape[1]):
                logit += model.effects[cells[r, c], k]
                doubt += model.variances[cells[r, c], k]
            odds[k] = logit
            doubts[k] = doubt
            largest = max(largest, logit)
        total = 0.0
        for k in range(len(odds)):
            odds[k] = np.exp(odds[k] - largest)
            total += odds[k]
        for k in range(len(odds)):
            p = odds[k] / total
            residual = weights[r] * ((labels[r] == k) - p)
            curvature = max(weights[r] * p * (1 - p), abs(residual) / _LONGEST_STEP)
            gain = 1 / (1 + curvature * doubts[k])
            for c in range(cells.shape[1]):
                variance = model.variances[cells[r, c], k]
                model.effects[cells[r, c], k] += variance * gain * residual
                model.variances[cells[r, c], k] -= variance * variance * gain * curvature


@kernel(allocates=False)
def _walk_forward(
    pulls: Array,
    masses: Array,
    memory: float,
    first: float,
    step: float,
    means: Array,
    variances: Array,
) -> float:
    """Filter a walk that is seen at pull / mass; return twice the log marginal likelihood."""
    mean = 0.0
    variance = first
    fit = 0.0
    volume = 1.0
    for b in range(len(pulls)):
        shrinkage = 1 / (1 + variance * masses[b])
        fit += (pulls[b] * (2 * mean + variance * pulls[b]) - masses[b] * mean * mean) * shrinkage
        volume *= shrinkage
        if volume < 1e-200:  # one logarithm for many bins
            fit += np.log(volume)
            volume = 1.0
        means[b] = (mean + variance * pulls[b]) * shrinkage
        variances[b] = variance * shrinkage
        mean = memory * means[b]
        variance = memory * variances[b] + step
    return float(fit + np.log(volume))


@kernel
def _fit_column(
    pulls: Array, masses: Array, positions: Array, is_ordered: Array, fitted: Array
) -> float:
    """Write a term's effects, as (classes, bins), and return the variance of a step."""
    n_classes, n_bins = pulls.shape
    is_numeric = False
    for b in range(n_bins):
        is_numeric |= is_ordered[b]
    walk_masses = np.empty((n_classes, n_bins))
    for k in range(n_classes):
        mass = 1e-9
        level = 0.0
        middle = 0.0
        for b in range(n_bins):
            mass += masses[k, b]
            level += pulls[k, b]
            middle += masses[k, b] * positions[b]
        level /= mass
        middle /= mass
        lean = 0.0
        leverage = _SLOPE_PRECISION
        for b in range(n_bins):
            lean += pulls[k, b] * (positions[b] - middle)
            leverage += masses[k, b] * (positions[b] - middle) ** 2
        slope = lean / leverage * lean**2 / (lean**2 + leverage)  # halved at one standard error
        for b in range(n_bins):
            fitted[k, b] = level + slope * (positions[b] - middle)
            pulls[k, b] -= masses[k, b] * fitted[k, b]
            walk_masses[k, b] = masses[k, b]
            if is_numeric and not is_ordered[b]:  # a missing number or a code stands apart
                fitted[k, b] += pulls[k, b] / (masses[k, b] + 1 / _APART_VARIANCE)
                pulls[k, b] = 0
                walk_masses[k, b] = 0
    memory = 1.0 if is_numeric else 0.0
    step_share = 1 / n_bins if is_numeric else _CATEGORY_SHARE
    means = np.empty(n_bins)
    variances = np.empty(n_bins)
    best = 0.0
    best_fit = 1.0  # a walk must beat none by this much
    for whole in _VARIANCES:
        first = whole * _CATEGORY_SHARE
        step = whole * step_share
        fit = 0.0
        for k in range(n_classes):
            fit += _walk_forward(pulls[k], walk_masses[k], memory, first, step, means, variances)
        if fit > best_fit:
            best = whole
            best_fit = fit
    first = best * _CATEGORY_SHARE
    step = best * step_share
    for k in range(n_classes if best else 0):
        _walk_forward(pulls[k], walk_masses[k], memory, first, step, means, variances)
        later = means[n_bins - 1]
        for b in range(n_bins - 1, -1, -1):  # the Rauch-Tung-Striebel smoother
            later = means[b] + memory * variances[b] / (variances[b] + step) * (later - means[b])
            fitted[k, b] += later * (is_ordered[b] or not is_numeric)
    return float(step)


@kernel
def _sweep(
    by_column: Array,
    starts: Array,
    positions: Array,
    is_ordered: Array,
    residuals: Array,
    curvatures: Array,
    effects: Array,
    variances: Array,
) -> None:
    """Fit each column in turn to what the others leave. Tables are (classes, bins or rows)."""
    n_classes, n_rows = residuals.shape
    # Categories go first: one of them may mark a rare class exactly.
    for c in range(len(by_column) - 1, -1, -1):
        start = starts[c]
        stop = starts[c + 1]
        n_bins = stop - start
        pulls = np.zeros((n_classes, n_bins))
        masses = np.zeros((n_classes, n_bins))
        for k in range(n_classes):
            for r in range(n_rows):
                own = np.uint32(by_column[c, r] - start)
                pulls[k, own] += residuals[k, r]
                masses[k, own] += curvatures[k, r]
            for b in range(n_bins):
                pulls[k, b] += masses[k, b] * effects[k, start + b]
        moves = np.zeros((n_classes, n_bins))
        step = _fit_column(pulls, masses, positions[start:stop], is_ordered[start:stop], moves)
        for k in range(n_classes):
            for b in range(n_bins):
                moves[k, b] = _STEP * (moves[k, b] - effects[k, start + b])
                effects[k, start + b] += moves[k, b]
                variances[k, start + b] = 1 / (masses[k, b] + 1 / (step + _LEAST_VARIANCE))
            for r in range(n_rows):
                residuals[k, r] -= curvatures[k, r] * moves[k, np.uint32(by_column[c, r] - start)]


def _positions(bins: Bins, shares: Array) -> Array:
    """Where each bin lies on its column's straight line: the logit of its rank, standardised."""
    owners = bins.terms
    on_line = bins.is_ordered
    shares = shares * on_line
    totals = np.bincount(owners, shares)
    below = np.cumsum(shares) - shares / 2 - (np.cumsum(totals) - totals)[owners]
    ranks = np.clip(below / (totals[owners] + 1e-12), 1e-3, 1 - 1e-3)
    return np.asarray(on_line * np.log(ranks / (1 - ranks)) * (np.sqrt(3) / np.pi))


def log_odds(model: Additive, cells: Array, rows: Rows, present: Array) -> Array:
    """Of the classes that are present among some rows, as float32 of shape (classes, rows)."""
    n_classes = len(model.intercepts)
    logits = np.empty((len(cells), n_classes))
    add_effects(model.intercepts, model.effects, cells, logits)
    log_totals = np.log(rows.class_weights(n_classes)[present] / rows.weights.mean())
    return np.ascontiguousarray((logits[:, present] + log_totals).T, np.float32)


def fit_additive(start: Additive, bins: Bins, cells: Array, rows: Rows, n_sweeps: int) -> Additive:
    """Improve a model by some sweeps over the terms."""
    labels = rows.labels
    weights = rows.weights / rows.weights.mean()
    present = np.flatnonzero(np.bincount(labels))
    if len(present) < 2 or not len(bins.columns):
        return start
    # Of two classes only one moves. More classes all move at once, and so each by less.
    moving = slice(1, None) if len(present) == 2 else slice(None)
    caution = np.float32(1 if len(present) == 2 else _CAUTION)
    logits = log_odds(start, cells, rows, present)
    is_label = (labels == present[moving, None]).astype(np.float32)
    masses = np.bincount(cells.ravel(), np.repeat(weights, cells.shape[1]), bins.starts[-1])
    shares = masses / len(labels)
    is_ordered = bins.is_ordered
    positions = _positions(bins, shares)
    by_column = np.ascontiguousarray(cells.T)
    effects = np.ascontiguousarray(start.effects.T[present[moving]], np.float64)
    variances = np.zeros_like(effects)
    weights = weights.astype(np.float32)
    for _ in range(n_sweeps):
        odds = np.exp(np.maximum(logits - logits.max(axis=0), -25))
        p = odds[moving] / odds.sum(axis=0)
        curvatures = np.maximum(caution * p * (1 - p), np.abs(is_label - p) / _LONGEST_STEP)
        curvatures = (curvatures + np.float32(1e-7)) * weights + np.float32(1e-30)
        before = (is_label - p) * weights
        residuals = before.copy()
        _sweep(
            by_column, bins.starts, positions, is_ordered, residuals, curvatures, effects, variances
        )
        logits[moving] += (before - residuals) / curvatures
    means = np.add.reduceat(effects * shares, bins.starts[:-1], axis=1)
    model = Additive(*(field.copy() for field in start))
    model.intercepts[present[moving]] += means.sum(axis=1)
    model.effects[:, present[moving]] = (effects - np.repeat(means, np.diff(bins.starts), axis=1)).T
    model.variances[:, present[moving]] = variances.T
    return model
