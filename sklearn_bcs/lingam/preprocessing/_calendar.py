"""Trends and seasons: the course that time alone gives a series.

Time is a common cause of all the series that follow it, so the search and the weights see what is
left of them. Any fixed function of time can be taken out of both sides of a true equation.
"""

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy import fft
from scipy.special import ndtri

from ..._core import Array
from ._adjustments import SEASON, TREND
from ._columns import CLEAR
from ._missing import partial_correlations

_SORTED = 0.95  # the share of a column's steps that go one way, if the table is sorted by it
_FEWEST_STEPS = 48  # in fewer, no season or trend could be told from noise
_HINT = 0.02  # the chance that noise in any series passes one quick test, and gets the further ones
_FAINT = 0.05  # a series is spared those below this correlation, however long it is
_GLANCE = 4096  # steps, which are enough to measure such a correlation
_TREND_DEGREE = 3
_ROUGH_DEGREE = 12
# A trend has this many times the variance of the wiggles up to that degree. A series that jumps
# between levels, as one of several experiments does, has about as much in both.
_SMOOTH = 4.0
_VERY_SMOOTH = 30.0  # more than a table reaches by being sorted into a few groups
# Twice the nats that a trend must gain beside the previous step. A random walk, whose wandering
# looks like a trend, seldom gains as much.
_TREND_EVIDENCE = 30.0
_BAND = 21  # neighbouring frequencies, whose median power is the noise at each of them
_SEASON_EVIDENCE = 25.0  # times that median, which noise all but never reaches in two series
_FEWEST_CYCLES = 3  # anything slower is a trend
_MOST_WAVES = 24  # enough for any pattern over the half hours of a day
_IN_TUNE = 0.2  # cycles over the whole series, about as well as a faint wave is measured
_IN_PHASE = 0.02  # cycles; a wave that is further from an overtone keeps its own frequency too
_NOISELESS = 0.99  # the share of a column's variance that waves explain, if it only tells the time
_CELLS_A_TERM = 3  # a column with fewer gets no course, which would only fit its noise


def is_sorted(columns: Array) -> Array:
    """A mask of the columns that vary, and nearly always move the same way from row to row."""
    steps = np.diff(columns, axis=1)
    rises = (steps > 0).sum(axis=1)
    falls = (steps < 0).sum(axis=1)
    return np.asarray(np.maximum(rises, falls) >= np.maximum(_SORTED * (rises + falls), 1))


def _means_by_step(columns: Array, steps: Array) -> Array:
    """(p, steps): the means over the series, or NaN where none has a value."""
    if steps[-1] == len(steps) - 1 and (steps[1:] > steps[:-1]).all():  # one whole series
        return columns
    totals = [np.bincount(steps, np.nan_to_num(column)) for column in columns]
    counts = np.array([np.bincount(steps, ~np.isnan(column)) for column in columns])
    return np.asarray(totals / np.where(counts > 0, counts, np.nan))


def _centred(series: Array) -> Array:
    """With 0 for missing values, and throughout a series that lacks most steps."""
    centred = series - series.mean(axis=1, keepdims=True)
    for i in np.flatnonzero(np.isnan(centred[:, 0])):
        is_present = ~np.isnan(series[i])
        centred[i] = 0
        if is_present.mean() > 0.5:
            centred[i, is_present] = series[i, is_present] - series[i, is_present].mean()
    return np.asarray(centred)


def explained(columns: Array, terms: Array) -> Array:
    """The least-squares fit of each column to the rows of `terms` and a constant, centred."""
    basis = np.vstack([terms - terms.mean(axis=1, keepdims=True), np.ones(terms.shape[1])])
    products = basis @ basis.T
    is_missing = np.isnan(columns)
    deviations = columns - np.nan_to_num(np.fmax.reduce(columns, axis=1))[:, None]
    totals = np.where(is_missing, 0, deviations) @ basis.T  # exactly 0 for a constant
    slopes = np.linalg.lstsq(products, totals.T)[0].T
    for i in np.flatnonzero(is_missing.any(axis=1)):
        absent = basis[:, is_missing[i]]
        slopes[i] = np.linalg.lstsq(products - absent @ absent.T, totals[i])[0]
    slopes[(~is_missing).sum(axis=1) < _CELLS_A_TERM * len(basis)] = 0
    return np.asarray(slopes[:, :-1] @ basis[:-1])


def _innovations(series: Array) -> Array:
    """What the previous step leaves unexplained of each series."""
    before, after = (v - v.mean(axis=1, keepdims=True) for v in (series[:, :-1], series[:, 1:]))
    slopes = (before * after).sum(axis=1) / (np.square(before).sum(axis=1) + 1e-300)
    return np.asarray(after - slopes[:, None] * before)


def _frequency(spectrum: Array, peak: int) -> float:
    """In cycles over the whole series, between the neighbours of a peak (Jacobsen 2007)."""
    below, at, above = spectrum[peak - 1 : peak + 2]
    return float(peak + np.clip(((below - above) / (2 * at - below - above)).real, -1, 1))


def _with_overtones(cycles: Array, n_steps: int) -> Array:
    """With all the waves of a pattern that repeats after a whole number of steps, as weeks do.

    Its faint overtones stand out in no spectrum, but together they link the series.
    """
    for slowest in np.sort(cycles):
        period = round(n_steps / slowest)
        if period <= 2 * _MOST_WAVES and abs(n_steps / period - slowest) < _IN_TUNE:
            overtones = n_steps / period * np.arange(1, period // 2 + 1)
            is_other = np.abs(cycles[:, None] - overtones).min(axis=1) > _IN_PHASE
            return np.append(overtones, cycles[is_other])
    return cycles


def _waves(series: Array) -> Array:
    """A cosine and a sine at each frequency that stands out in the spectra of two series."""
    n = fft.prev_fast_len(series.shape[1] - 1)
    spectra = fft.fft(_innovations(series), n)[:, : n // 2 + 2]
    powers = spectra.real**2 + spectra.imag**2
    # Each band of frequencies shares a median; the last one reaches back to be as wide.
    firsts = np.minimum(np.arange(0, powers.shape[1], _BAND), powers.shape[1] - _BAND)
    medians = np.sort(powers[:, firsts[:, None] + np.arange(_BAND)])[..., _BAND // 2]
    heights = powers / (medians.repeat(_BAND, axis=1)[:, : powers.shape[1]] + 1e-300)
    shared = np.partition(heights, -2, axis=0)[-2]
    is_peak = shared[1:-1] >= np.maximum(np.maximum(shared[:-2], shared[2:]), _SEASON_EVIDENCE)
    peaks = np.flatnonzero(is_peak) + 1
    peaks = peaks[peaks >= _FEWEST_CYCLES]
    peaks = peaks[np.argsort(-shared[peaks])[:_MOST_WAVES]]
    cycles = [_frequency(spectra[heights[:, peak].argmax()], int(peak)) for peak in peaks]
    if not cycles:
        return np.empty((0, series.shape[1]))
    turns_a_step = _with_overtones(np.array(cycles), n) / n
    angles = 2 * np.pi * np.outer(turns_a_step, np.arange(series.shape[1]))
    return np.vstack([np.cos(angles), np.sin(angles)])


def _is_periodic(columns: Array, waves: Array) -> Array:
    """A mask of the columns that are nothing but these waves, or count up and start again."""
    unexplained = _centred(columns - explained(columns, waves)).var(axis=1)
    least_share = np.where(is_sorted(columns), 0.5, _NOISELESS)
    return np.asarray(unexplained < (1 - least_share) * _centred(columns).var(axis=1))


def _polynomials(n_steps: int) -> Array:
    """From degree 1. They have length 1, and are all but orthogonal."""
    curves = legvander((2 * np.arange(n_steps) + 1) / n_steps - 1, _ROUGH_DEGREE).T[1:]
    return np.asarray(curves / np.linalg.norm(curves, axis=1, keepdims=True))


def _has_trend(series: Array, curves: Array, smoothness: float) -> bool:
    """Whether two series return to a smooth course, and do not merely wander."""
    course, wiggles = np.split(np.square(series @ curves.T), [_TREND_DEGREE], axis=1)
    smooth = series[course.sum(axis=1) > smoothness * wiggles.sum(axis=1)]
    if len(smooth) < 2:
        return False
    left = smooth - explained(smooth, curves[:_TREND_DEGREE])
    needed = np.exp(_TREND_EVIDENCE / series.shape[1])
    returns = _innovations(smooth).var(axis=1) > needed * _innovations(left).var(axis=1)
    return bool(returns.sum() >= 2)


def _may_follow_time(series: Array) -> Array:
    """A quick mask, by correlation with a ramp and with two lags, of which a wave shows in one."""
    stride = -(-series.shape[1] // _GLANCE)
    found = np.zeros(len(series), bool)
    least = -ndtri(_HINT / len(series))
    for glance in [series] if stride == 1 else [series[:, ::stride], series[:, :_GLANCE]]:
        centred = _centred(glance)
        n = glance.shape[1]
        norms = np.sqrt(np.vecdot(centred, centred)) + 1e-150
        slopes = centred @ np.arange(float(n)) * np.sqrt(12 / n**3) * norms
        lagged = [np.vecdot(centred[:, lag:], centred[:, :-lag]) for lag in (1, 2)]
        found |= np.abs([slopes, *lagged]).max(axis=0) > max(least / np.sqrt(n), _FAINT) * norms**2
    return found


def _n_links(series: Array) -> int:
    """How many pairs are correlated given all the others, in their levels and their innovations."""
    n_links = 0
    for values in (series, _innovations(series)):
        unit = values / (np.linalg.norm(values, axis=1, keepdims=True) + 1e-300)
        partial = partial_correlations(unit @ unit.T)
        n_links += int((np.abs(partial) > CLEAR / np.sqrt(series.shape[1])).sum())
    return n_links


def calendar_terms(
    columns: Array, written: Array, steps: Array, in_time_order: bool
) -> tuple[Array, list[str]]:
    """(terms, n): the functions of time that several columns follow, often none; and their kinds.

    `columns` are the `written` ones less their contexts' shifts, and `steps` are the rows' dates.
    A column that tells the time is left to
    explain the others: a year their trend, and an hour their season.

    A table that is sorted by a group has trends too, and if that group is an effect, taking them
    out would link its causes. So unless the rows are known to be `in_time_order`, a trend must be
    very smooth, and the terms must explain links away.
    """
    n_steps = steps.max() + 1
    none: tuple[Array, list[str]] = np.empty((0, len(steps))), []
    if n_steps < _FEWEST_STEPS:
        return none
    means = _means_by_step(columns, steps)
    is_hinted = _may_follow_time(means)
    if is_hinted.sum() < 2:
        return none
    series = _centred(means[is_hinted])
    curves = _polynomials(n_steps)
    trend = curves[:_TREND_DEGREE]
    detrended = series - series @ trend.T @ trend
    terms = _waves(detrended)
    unseasoned = series
    if len(terms):
        unseasoned = series - explained(detrended, terms)
        if _is_periodic(written, terms[:, steps]).any():
            terms = terms[:0]
    kinds = [SEASON] if len(terms) else []
    smoothness = _SMOOTH if in_time_order else _VERY_SMOOTH
    if _has_trend(unseasoned, curves, smoothness) and not is_sorted(written).any():
        terms = np.vstack([terms, trend])
        kinds.append(TREND)
    if not 0 < _CELLS_A_TERM * len(terms) < len(steps):
        return none
    if in_time_order or _n_links(series - explained(series, terms)) < _n_links(series):
        return terms[:, steps], kinds
    return none
