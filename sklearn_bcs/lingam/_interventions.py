"""Running the equations forward, with some variables held at given values."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from .._core import Array, kernel
from .._tables import UNSEEN, Table, match_by_index
from ._fitted import AT_MEAN, FittedLiNGAM, Rows
from .preprocessing._sample import log_odds
from .search._confidence import DOUBTS
from .search._density import draw

_NEGLIGIBLE = 0.05  # a standardised weight so small that its direction decides no answer
_LEAST_CHANCE = 1e-12  # an observed value was never quite impossible
_BLOCK = 64  # rows that stay in cache
_BURN_IN = 1000  # rows drawn and dropped, so that a sampled series does not start at its mean


class _Run(NamedTuple):
    """What the kernel needs to make rows. Unless noted, arrays are (n, p).

    A continuous variable is its mean, plus its causes' weighted deviations, plus its input. A
    two-valued one is high if a uniform number is under its rate, whose log odds are its input plus
    its causes' weighted deviations. That number is known to lie between `least` and `most`.
    """

    step: int  # rows that are solved together: with lags, each needs the one before
    order: Array  # (p,)
    starts: Array  # (p + 1,) where each variable's edges start in the next three
    causes: Array
    lags: Array
    weights: Array
    sequence: Array  # (n,) the rows in time order
    earlier: Array  # (lags + 1, n) the row that each lag refers to; negative if there is none
    means: Array
    inputs: Array
    two_valued: Array  # (p,) a mask
    low: Array  # (p,) the two values, or the limits
    high: Array
    least: Array
    most: Array
    held: Array  # (p,) a mask of the variables whose input is their value


@kernel(allocates=False)
def _solve(run: _Run, rows: Array) -> None:
    for first in range(0, len(rows), run.step):
        together = run.sequence[first : first + run.step]
        for i in run.order:
            for r in together:
                rows[r, i] = run.inputs[r, i]
            if run.held[i]:
                continue
            for edge in range(run.starts[i], run.starts[i + 1]):
                j = run.causes[edge]
                lag = run.lags[edge]
                weight = run.weights[edge]
                for r in together:
                    source = run.earlier[lag, r]
                    if source >= 0:
                        rows[r, i] += weight * (rows[source, j] - run.means[source, j])
            for r in together:
                if run.two_valued[i]:
                    rate = 1 / (1 + np.exp(-rows[r, i]))
                    width = max(run.most[r, i] - run.least[r, i], 1e-300)
                    chance = min(max((rate - run.least[r, i]) / width, 0.0), 1.0)
                    rows[r, i] = (1 - chance) * run.low[i] + chance * run.high[i]
                else:
                    rows[r, i] = min(max(rows[r, i] + run.means[r, i], run.low[i]), run.high[i])


class Intervention(NamedTuple):
    """The variables that are held, and the context columns that are set, by their places."""

    values: dict[int, Array]
    levels: dict[int, int]


def read_intervention(
    fitted: FittedLiNGAM, do: Any, n_rows: int, table: Table | None = None
) -> Intervention:
    """Check the argument `do`. A pandas Series in it is matched to the rows of `table`."""
    if not isinstance(do, Mapping):
        raise TypeError(f"do must be a dict of {{column: value}}, not {type(do).__name__}.")
    found = Intervention({}, {})
    for column, given in do.items():
        j = fitted.schema.header.position(column, "do")
        name = f"do[{column!r}]"
        if j in fitted.variables:
            value = np.asarray(given if table is None else match_by_index(given, table, name))
            is_finite = value.dtype.kind in "fiub" and np.isfinite(value).all()
            if not is_finite or value.shape not in ((), (n_rows,)):
                raise ValueError(f"{name} must be a finite number, or one for each row.")
            found.values[fitted.variables.index(j)] = value
        elif j in fitted.context.columns:
            code = np.nan if np.ndim(given) else fitted.schema.encode_cell(given, j)
            if np.isnan(code) or code == UNSEEN:
                raise ValueError(f"{name} must be one value that this context column had in fit.")
            place = fitted.context.columns.index(j)
            found.levels[place] = int(fitted.context.starts[place] + code)
        else:
            raise ValueError(f"{name} names a column that is neither a variable nor a context.")
    _check_decided(fitted, list(found.values))
    return found


def _check_decided(fitted: FittedLiNGAM, held: list[int]) -> None:
    """Refuse to set a variable if it is a guess whether a neighbour follows."""
    model = fitted.model
    is_held = np.isin(np.arange(len(model.order)), held)
    strengths = model.strengths * (model.doubts > 0) * (is_held != is_held[:, None])
    effect, cause = np.unravel_index(strengths.argmax(), strengths.shape)
    if strengths[effect, cause] > _NEGLIGIBLE:
        first, second = (fitted.schema.header.shown(fitted.variables[i]) for i in (cause, effect))
        raise ValueError(
            f"The answer depends on whether {first!r} causes {second!r} or the reverse, and the "
            f"data leaves that edge undecided ({DOUBTS[model.doubts[effect, cause]]}). Say which "
            f"comes first, as in tiers=[[{first!r}], [{second!r}]], and fit again."
        )


def _means(fitted: FittedLiNGAM, levels: Array, do: Intervention) -> Array:
    """(n, p): what rows at these levels lead one to expect, once the contexts are set."""
    levels = levels.copy()
    for place, level in do.levels.items():
        levels[:, place] = level
    means = np.tile(fitted.model.mean, (len(levels), 1))
    return np.add(means, fitted.context.shift_at(levels), out=means) if levels.size else means


def _run(
    fitted: FittedLiNGAM,
    means: Array,
    disturbances: Array,
    do: Intervention,
    *,
    observed: Rows | None = None,
    chances: tuple[Array, Array] | None = None,
    keeps_limits: bool = False,
) -> Array:
    """Solve the equations. Without `chances`, two-valued variables are as linear as the rest.

    The rows lie in time as the `observed` ones do, or else are one series.
    """
    model = fitted.model
    n, p = means.shape
    weights = np.array(model.weights)
    inputs = np.array(disturbances, order="C")
    two_valued = model.kinds.two_valued & (chances is not None)
    if two_valued.any():
        weights[two_valued] = model.logit_weights
        ends = model.kinds.low[two_valued], model.kinds.high[two_valued]
        inputs[:, two_valued] = log_odds(means[:, two_valued], *ends) + model.logit_constants
    held = np.zeros(p, bool)
    for i, value in do.values.items():
        held[i] = True
        inputs[:, i] = value
    effects, sources = np.nonzero(weights)
    lags, causes = np.divmod(sources, p)
    sequence = np.arange(n)
    earlier = sequence - np.arange(fitted.lags + 1)[:, None]
    if observed is not None and observed.order is not None:
        sequence = observed.order
        earlier[1:] = observed.earlier
    least, most = (inputs, inputs) if chances is None else chances
    is_bounded = two_valued | keeps_limits
    run = _Run(
        step=1 if fitted.lags else _BLOCK,
        order=np.array(model.order),
        starts=effects.searchsorted(np.arange(p + 1)),
        causes=causes,
        lags=lags,
        weights=weights[effects, sources],
        sequence=sequence,
        earlier=earlier,
        means=means,
        inputs=inputs,
        two_valued=two_valued,
        low=np.where(is_bounded, model.kinds.low, -np.inf),
        high=np.where(is_bounded, model.kinds.high, np.inf),
        least=least,
        most=most,
        held=held,
    )
    rows = np.empty((n, p))
    _solve(run, rows)
    return rows


def responses(fitted: FittedLiNGAM, disturbances: Array, observed: Rows | None = None) -> Array:
    """How far these disturbances move each variable from its mean."""
    means = np.zeros(disturbances.shape)
    return _run(fitted, means, disturbances, Intervention({}, {}), observed=observed)


def _forgets_shocks(fitted: FittedLiNGAM) -> bool:
    """Whether a shock fades. If not, rows that are drawn and dropped lead far from any data."""
    model = fitted.model
    shock = np.zeros((_BURN_IN + 2 * fitted.lags, len(model.order)))
    shock[0] = model.noise
    response = np.abs(responses(fitted, shock))
    return bool((response[-fitted.lags :] < model.noise).all())


def sample(
    fitted: FittedLiNGAM, n_rows: int, do: Intervention, rng: np.random.RandomState
) -> Array:
    """Draw rows. Each has a random context; with lags they are one series, in one context."""
    model = fitted.model
    context = fitted.context
    lead = _BURN_IN if fitted.lags and _forgets_shocks(fitted) else 0
    n = lead + n_rows
    disturbances = draw(model.quantiles, n, rng)
    chances = np.zeros(disturbances.shape)
    chances[:, model.kinds.two_valued] = rng.random((n, len(model.logit_constants)))
    levels = np.empty((n, len(context.columns)), int)
    for place, block in enumerate(context.blocks):
        shares = context.counts[block] / context.counts[block].sum()
        levels[:, place] = block.start + rng.choice(len(shares), 1 if fitted.lags else n, p=shares)
    values = {i: np.pad(v, (lead, 0), "edge") if v.ndim else v for i, v in do.values.items()}
    do = do._replace(values=values)
    means = _means(fitted, levels, do)
    rows = _run(fitted, means, disturbances, do, chances=(chances, chances), keeps_limits=True)
    return rows[lead:]


def _whole_rows(fitted: FittedLiNGAM, rows: Rows) -> Array:
    """With expected values for the missing ones, which for two values lie between them."""
    kinds = fitted.model.kinds
    expected = fitted.filled_windows(rows)[:, : len(kinds.low)] + fitted.means(rows)
    expected = np.where(kinds.two_valued, expected.clip(kinds.low, kinds.high), expected)
    return np.where(np.isnan(rows.columns.T), expected, rows.columns.T)


def _chances(fitted: FittedLiNGAM, rows: Rows, whole: Array, windows: Array) -> tuple[Array, Array]:
    """Between which bounds the uniform number behind each two-valued cell must have been.

    A missing cell's bounds give it its expected value, which then moves as its rate does.
    """
    model = fitted.model
    chosen = model.kinds.two_valued
    rates = expit(model.log_odds(windows, fitted.means(rows))).clip(
        _LEAST_CHANCE, 1 - _LEAST_CHANCE
    )
    low = model.kinds.low[chosen]
    shares = (whole[:, chosen] - low) / (model.kinds.high[chosen] - low)
    cases = [np.isnan(rows.columns[chosen].T), shares > 0.5]
    least, most = np.zeros((2, *whole.shape))
    least[:, chosen] = np.select(cases, [rates - shares, 0], rates)
    most[:, chosen] = np.select(cases, [rates - shares + 1, rates], 1)
    return least, most


def counterfactual(fitted: FittedLiNGAM, table: Table, do: Intervention) -> Array:
    """What the rows would have been. A two-valued variable gets its expected value."""
    model = fitted.model
    rows = fitted.read(table)
    # A missing cell has one value in every equation, or the cells that it causes would move.
    whole = _whole_rows(fitted, rows)
    windows = fitted.windows(rows._replace(columns=whole.T), AT_MEAN)
    chances = _chances(fitted, rows, whole, windows) if len(model.logit_constants) else None
    means = _means(fitted, rows.levels, do)
    disturbances = windows @ model.unmixing.T
    return _run(fitted, means, disturbances, do, observed=rows, chances=chances)
