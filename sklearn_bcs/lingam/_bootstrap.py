"""How much a graph changes when the rows are drawn again."""

from collections.abc import Callable
from itertools import chain
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone

from .._core import Array, Constraints, Header, draw_seed, fit_method, run_tasks
from .._core.sklearn_private import Interval, validate_params
from .._tables import Schema
from ._fitted import FittedLiNGAM
from ._lingam import LiNGAM
from ._model import estimate_model, total_effects
from ._sample import Sample, rounding_blur, standardize
from ._table import Table
from .search._discover import Graph, discover
from .search._prune import least_squares

_DRAWS_A_TASK = 10

Draw = tuple[sparse.csr_array, sparse.csr_array]


def _fit_draws(
    columns: Array,
    weights: Array,
    known: Constraints,
    find: Callable[[Sample, Constraints], Graph],
    seeds: Array,
) -> list[Draw]:
    """The flattened direct and total effects of one resample a seed."""
    columns = np.require(columns, requirements="W")
    n, blur, draws = columns.shape[1], rounding_blur(columns), []
    for seed in seeds:
        counts = np.bincount(np.random.default_rng(seed).integers(n, size=n), minlength=n)
        drawn = (counts * weights)[counts > 0].astype(np.float32)
        sample = standardize(columns.compress(counts, axis=1), drawn, blur)
        order, parents = discover(sample, known, find)
        direct = (
            least_squares(sample.correlation, parents)[0] * sample.scale[:, None] / sample.scale
        )
        flat = direct.reshape(1, -1), total_effects(direct, order).reshape(1, -1)
        draws.append((sparse.csr_array(flat[0]), sparse.csr_array(flat[1])))
    return draws


@fit_method
def _resample(model: LiNGAM, X: Any, seeds: Array) -> tuple[list[Draw], Constraints]:
    columns, known = model._read(X)
    sample, searched = model._samples(columns)
    schema = Schema.of_numbers(Header(model._column_names()))
    model._adopt(FittedLiNGAM(schema, estimate_model(sample, searched, known, model._search())))
    batches = np.split(seeds, range(_DRAWS_A_TASK, len(seeds), _DRAWS_A_TASK))
    tasks = [(columns, searched.weights, known, model._search(), batch) for batch in batches]
    draws = chain.from_iterable(run_tasks(_fit_draws, tasks, model.n_jobs))
    return list(model._progress(draws, "resample", len(seeds))), known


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
        A row for each `cause` and `effect` that a path joined in some resample, commonest edges
        first. `frequency` is the share of resamples with the edge and `path_frequency` with a
        path. `direct` and `total` are median effects, between `direct_low` and `direct_high`,
        and `total_low` and `total_high`. `confidence` is that of the edge's direction in a fit
        to all the rows, and NaN if that fit lacks the edge. At 0.5 the direction is arbitrary,
        however frequent.
    """
    model = clone(estimator)
    model.n_jobs = model.n_jobs if n_jobs is None else n_jobs
    seed = draw_seed(model.random_state if random_state is None else random_state)
    draws, known = _resample(model, X, np.random.SeedSequence(seed).generate_state(n_resamples))
    stacked = [sparse.vstack(kind, format="csr") for kind in zip(*draws, strict=True)]
    pairs = np.union1d(stacked[1].indices, np.flatnonzero(known.required))
    direct, total = (kind[:, pairs].toarray() for kind in stacked)
    names, tail = np.array(model._column_names()), (1 - confidence_level) / 2
    confidence = model.direction_confidence_.flat[pairs]
    table = {
        "cause": names[pairs % len(names)],
        "effect": names[pairs // len(names)],
        "frequency": ((direct != 0) | known.required.flat[pairs]).mean(axis=0),
        "confidence": np.where(confidence > 0, confidence, np.nan),
        "path_frequency": (total != 0).mean(axis=0),
    }
    for name, effects in (("direct", direct), ("total", total)):
        quantiles = np.quantile(effects, [0.5, tail, 1 - tail], axis=0, method="weibull")
        table.update(zip((name, f"{name}_low", f"{name}_high"), quantiles, strict=True))
    ranking = np.lexsort((-table["path_frequency"], -table["frequency"]))
    return Table(**{name: values[ranking] for name, values in table.items()})
