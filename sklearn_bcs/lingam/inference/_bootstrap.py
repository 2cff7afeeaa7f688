"""How much a graph changes when the rows are drawn again."""

from dataclasses import replace
from itertools import chain
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from ..._core import Array, draw_seed, fit_method, run_tasks
from ..._core.results import Table
from ..._core.sklearn_private import Interval, validate_params
from .._lingam import LiNGAM
from .._model import total_effects
from .._training import Design, Training
from ..preprocessing._sample import Sample
from ..preprocessing._time import autocorrelations
from ..search._equations import fit_equations

_DRAWS_A_TASK = 10
_LEAST_BLOCKS = 8  # in a resample of a series; fewer would hardly differ from it


class _Draw(NamedTuple):
    """The pairs that a path joined in one resample, as places in a flat (p, q) matrix."""

    pairs: Array
    direct: Array
    total: Array


def _block_length(sample: Sample, parents: Array) -> int:
    """Carlstein's (1986) best length for an AR(1) series, here the most persistent disturbance."""
    n = len(sample.weights)
    disturbances = fit_equations(sample, parents).disturbances
    persistence = min(float(autocorrelations(disturbances).max()), 1 - 1 / n)
    stretch = max(2 * persistence / (1 - persistence**2), 1)
    return int(np.clip((stretch**2 * n) ** (1 / 3), 1, max(n / _LEAST_BLOCKS, 1)))


def _counts(n_rows: int, block_length: int, seed: int) -> Array:
    """How often each row is drawn, in blocks of consecutive rows that wrap around the end."""
    starts = np.random.default_rng(seed).integers(n_rows, size=-(-n_rows // block_length))
    rows = (starts[:, None] + np.arange(block_length)).ravel()[:n_rows]
    return np.bincount(rows % n_rows, minlength=n_rows)


def _effects(weights: Array, order: Array) -> _Draw:
    """A lagged cause's total effect runs through the rows in between."""
    p = len(weights)
    direct = weights.reshape(p, -1, p).transpose(1, 0, 2)
    same_time = total_effects(direct[0], order[order < p])
    responses = [np.eye(p) + same_time]
    for lag in range(1, len(direct)):
        arriving = sum(direct[k] @ responses[lag - k] for k in range(1, lag + 1))
        responses.append(responses[0] @ arriving)
    total = np.hstack([same_time, *responses[1:]])
    pairs = np.flatnonzero((total != 0) | (weights != 0))
    return _Draw(pairs, weights.flat[pairs], total.flat[pairs])


class _Resampler(NamedTuple):
    """Fits resamples as `Training.fit` does: a graph without the suspects, weights with them."""

    training: Training
    estimated: Design | None  # the rows that give the weights, if the search sees others
    serial: bool
    block_length: int

    def _sample(self, design: Design, counts: Array) -> Sample:
        sample = design.sample((self.training.weights * counts).astype(np.float32))
        # Independent rows need no neighbours, and those not drawn only cost time.
        return sample if self.serial else sample.take(np.flatnonzero(counts))

    def _draw(self, seed: int) -> _Draw:
        counts = _counts(len(self.training.weights), self.block_length, seed)
        sample = self._sample(self.training.searched, counts)
        graph = self.training.graph(sample, self.serial)
        if self.estimated is not None:
            sample = self._sample(self.estimated, counts)
        weights = self.training.equations(sample, graph, self.serial).weights
        return _effects(weights * sample.scale[: len(weights), None] / sample.scale, graph.order)

    def draws(self, seeds: Array) -> list[_Draw]:
        """The effects in each seed's resample."""
        return [self._draw(seed) for seed in seeds]


def _filled_if_nearly_whole(design: Design, sample: Sample) -> Design:
    """With the sample's values for a few missing cells, so that resamples need no EM."""
    if sample.observed is not None:
        return design
    expected = sample.mean[:, None] + sample.scale[:, None] * sample.z
    filled = np.where(np.isnan(design.readings), expected, design.columns)
    return design._replace(columns=filled, hidden=())


@fit_method
def _resample(model: LiNGAM, X: Any, seeds: Array) -> tuple[list[_Draw], Array]:
    """Fit the model to all the rows. Return the resamples' effects, and the required edges."""
    fitted, training, design = model._prepare(X).fit()
    model._adopt(fitted)
    sample = training.searched.sample(training.weights)
    serial = training.is_serial(sample)
    in_time = serial or fitted.lags > 0
    resampler = _Resampler(
        training=replace(training, searched=_filled_if_nearly_whole(training.searched, sample)),
        estimated=None if design is training.searched else design,
        serial=serial,
        block_length=_block_length(sample, fitted.model.parents) if in_time else 1,
    )
    batches = np.split(seeds, range(_DRAWS_A_TASK, len(seeds), _DRAWS_A_TASK))
    tasks = [(resampler, batch) for batch in batches]
    draws = chain.from_iterable(run_tasks(_Resampler.draws, tasks, model.n_jobs))
    required = training.known.required[: len(fitted.variables)]
    return list(model._progress(draws, "resample", len(seeds))), required


@validate_params(
    {
        "estimator": [LiNGAM],
        "X": ["array-like"],
        "n_resamples": [Interval(Integral, 2, None, closed="left")],
        "confidence_level": [Interval(Real, 0, 1, closed="neither")],
        "n_jobs": [Integral, None],
        "random_state": ["random_state"],
    },
    prefer_skip_nested_validation=False,
)
def bootstrap_graph(
    estimator: LiNGAM,
    X: Any,
    *,
    n_resamples: int = 200,
    confidence_level: float = 0.95,
    n_jobs: int | None = None,
    random_state: Any = None,
) -> Table:
    """Find the graph again on resampled rows, for edge frequencies and intervals.

    Rows that depend on earlier rows are drawn in blocks, each row with its own past.

    Parameters
    ----------
    estimator : LiNGAM
        Gives the settings and constraints, and is left as it is. Its callbacks, such as
        `sklearn.callback.ProgressBar`, hear of each resample.
    X : array-like of shape (n_samples, n_features)
        The data.
    n_resamples : int, default=200
        Number of resamples.
    confidence_level : float, default=0.95
        Of the percentile intervals. A resample without the edge counts as an effect of 0.
    n_jobs : int, default=None
        Workers. None takes the estimator's.
    random_state : int, RandomState instance or None, default=None
        The seed. None takes the estimator's.

    Returns
    -------
    Table
        A row for each `cause`, `effect` and `lag` that a path joined in some resample, commonest
        edges first. `frequency` is the share of resamples with the edge and `path_frequency` with
        a path. `direct` and `total` are median effects, between `direct_low` and `direct_high`,
        and `total_low` and `total_high`. `confidence` is that of the edge's direction in a fit
        to all the rows, and NaN if that fit lacks the edge. At 0.5 the direction is arbitrary,
        however frequent.

    See Also
    --------
    check_assumptions : Whether the model fits at all.
    """
    model = clone(estimator)
    model.n_jobs = model.n_jobs if n_jobs is None else n_jobs
    seed = draw_seed(model.random_state if random_state is None else random_state)
    draws, required = _resample(model, X, np.random.SeedSequence(seed).generate_state(n_resamples))
    pairs = np.unique(np.concatenate([np.flatnonzero(required), *(draw.pairs for draw in draws)]))
    direct, total = np.zeros((2, n_resamples, len(pairs)))
    for k, draw in enumerate(draws):
        places = pairs.searchsorted(draw.pairs)
        direct[k, places] = draw.direct
        total[k, places] = draw.total
    names = np.array(model._fitted.names)
    p = len(names)
    effects, lags, causes = np.unravel_index(pairs, (p, model._fitted.lags + 1, p))
    confidence = np.where(lags == 0, model.direction_confidence_[effects, causes], 1)
    table = {
        "cause": names[causes],
        "effect": names[effects],
        "frequency": ((direct != 0) | required.flat[pairs]).mean(axis=0),
        "confidence": np.where(model._fitted.model.parents.flat[pairs], confidence, np.nan),
        "path_frequency": (total != 0).mean(axis=0),
    }
    tail = (1 - confidence_level) / 2
    for name, values in (("direct", direct), ("total", total)):
        quantiles = np.quantile(values, [0.5, tail, 1 - tail], axis=0, method="weibull")
        table.update(zip((name, f"{name}_low", f"{name}_high"), quantiles, strict=True))
    table["lag"] = lags
    ranking = np.lexsort((-table["path_frequency"], -table["frequency"]))
    return Table(**{name: values[ranking] for name, values in table.items()})
