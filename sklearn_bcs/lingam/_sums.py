"""Weights and means from more rows than fit in memory, once a sample has given the graph.

`sum_rows` reduces any part of a table to sums that add up, and `with_sums` makes a model of the
total. That is one step of EM from the sample's model, which is exact if no cell is missing.
"""

from dataclasses import dataclass, fields, replace

import numpy as np
from scipy import sparse

from .._core import Array
from .._tables import Table
from ._fitted import UNKNOWN, FittedLiNGAM
from ._model import LEAST_NOISE, past_precision
from .preprocessing._missing import complete
from .preprocessing._sample import RIDGE
from .preprocessing._time import BEFORE_START
from .search._equations import standard_errors
from .search._prune import least_squares


@dataclass(frozen=True)
class Sums:
    """Sums over windows of deviations from a model's means. `a + b` adds two.

    Attributes
    ----------
    n_rows : int
    totals, products : (q,) and (q, q), with missing values and bad cells at their expectations.
    level_totals : (levels, q) for each level of the context.
    together : (levels, levels) sparse; the rows that have two levels.
    """

    n_rows: int
    totals: Array
    products: Array
    level_totals: Array
    together: sparse.csr_array

    def __add__(self, other: Sums) -> Sums:
        return Sums(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))


def sum_rows(fitted: FittedLiNGAM, table: Table, cleans: bool) -> Sums:
    """The sums of a table's rows. With lags, not those of the first rows of each series."""
    rows = fitted.read(table)
    if cleans:
        rows = fitted.cleaned(rows)
    used = (rows.earlier != BEFORE_START).all(axis=0)
    filled, _, uncertainty = complete(fitted.windows(rows, UNKNOWN)[used], fitted.model.precision)
    indicators = fitted.context.indicators(rows.levels[used])
    return Sums(
        n_rows=len(filled),
        totals=filled.sum(axis=0),
        products=filled.T @ filled + uncertainty,
        level_totals=indicators @ filled,
        together=indicators @ indicators.T,
    )


def with_sums(fitted: FittedLiNGAM, sums: Sums) -> FittedLiNGAM:
    """The same graph and densities, with the weights, means and standard errors of the sums."""
    model = fitted.model
    p, q = model.weights.shape
    n = sums.n_rows
    if n <= q:
        raise ValueError(f"The weights need more than {q} rows, but the sums are of {n}.")
    offset = sums.totals / n
    counts = sums.together.diagonal()
    level_totals = sums.level_totals - np.outer(counts, offset)
    shifts = fitted.context.solve(sums.together, level_totals)
    covariance = (sums.products - shifts.T @ level_totals) / n - np.outer(offset, offset)
    old_scale = np.resize(model.spread, q)
    varies = covariance.diagonal() > RIDGE * old_scale**2
    scale = np.sqrt(np.where(varies, covariance.diagonal(), old_scale**2))
    correlation = np.ascontiguousarray((covariance + covariance.T) / 2 / scale / scale[:, None])
    np.fill_diagonal(correlation, 1 + RIDGE)
    weights, variances, uncertainty = least_squares(correlation, model.parents)
    context = replace(fitted.context, counts=counts, shifts=fitted.context.shifts + shifts[:, :p])
    errors = standard_errors(uncertainty * model.scarcity, model.parents, n - context.n_shifts)
    units = scale[:p, None] / scale
    model = replace(
        model,
        weights=weights * units,
        standard_errors=errors * units,
        mean=model.mean + offset[:p],
        spread=scale[:p],
        noise=np.maximum(np.sqrt(variances), LEAST_NOISE) * scale[:p],
        past_precision=past_precision(correlation, scale, p),
    )
    return replace(fitted, context=context, model=model, n_rows=float(n))
