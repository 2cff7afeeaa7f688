"""Weights and means from more rows than fit in memory, once a sample has given the graph.

`sum_rows` reduces any part of a table to sums that add up, and `with_sums` makes a model of the
total. That is one step of EM from the sample's model, which is exact if no cell is missing.
"""

from dataclasses import dataclass, fields, replace

import numpy as np
from scipy import sparse

from .._core import Array
from .._tables import Table
from ._equations import standard_errors
from ._fitted import FittedLiNGAM
from ._model import LEAST_NOISE, past_precision
from .preprocessing._missing import complete
from .preprocessing._sample import RIDGE
from .preprocessing._series import has_whole_past
from .search._prune import least_squares


@dataclass(frozen=True)
class Sums:
    """Sums over windows of deviations from a model's means. `a + b` adds two.

    Attributes
    ----------
    n_rows : int
    totals, products : (q,) and (q, q), with missing values and bad cells at their expectations.
    tails : (p,) what the far cells that may be real add to `totals`.
    level_totals : (levels, q) for each level of the context.
    together : (levels, levels) sparse; the rows that have two levels.
    """

    n_rows: int
    totals: Array
    products: Array
    tails: Array
    level_totals: Array
    together: sparse.csr_array

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))


def sum_rows(fitted: FittedLiNGAM, table: Table) -> Sums:
    """The sums of a table's rows. With lags, of those that have their whole past in it."""
    model = fitted.model
    p = len(model.order)
    rows = fitted.read(table)
    bad, implausible = fitted.screened(rows)
    windows = fitted.windows(rows._replace(values=np.where(bad, np.nan, rows.values)), np.nan)
    used = slice(None) if rows.previous is None else has_whole_past(rows.previous, fitted.lags)
    filled, _, uncertainty = complete(windows[used], model.precision)
    beyond = (rows.values - rows.means)[used] - filled[:, :p]
    levels = np.empty((table.n_rows, 0), int) if rows.levels is None else rows.levels
    indicators = fitted.context.indicators(levels[used])
    return Sums(
        n_rows=len(filled),
        totals=filled.sum(axis=0),
        products=filled.T @ filled + uncertainty,
        tails=beyond.sum(axis=0, where=(bad & ~implausible)[used]),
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
    weights, variances = least_squares(correlation, model.parents)
    size = n - np.count_nonzero(counts) + len(fitted.context.columns)
    errors = standard_errors(correlation, model.parents, float(size), model.scarcity)
    units = scale[:p, None] / scale
    model = replace(
        model,
        weights=weights * units,
        standard_errors=errors * units,
        mean=model.mean + offset[:p] + sums.tails / n,
        spread=scale[:p],
        noise=np.maximum(np.sqrt(variances), LEAST_NOISE) * scale[:p],
        past_precision=past_precision(correlation, scale, p),
    )
    context = replace(fitted.context, counts=counts, shifts=fitted.context.shifts + shifts[:, :p])
    return replace(fitted, context=context, model=model)
