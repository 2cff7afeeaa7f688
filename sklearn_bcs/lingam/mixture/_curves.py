"""A regression that may bend: products of its causes, added one at a time as in Friedman's MARS.

Arrays are float32 and hold one variable a row. `shares` are the rows' weights, which sum to 1.
"""

import numpy as np

from ..._core import Array, kernel

REACH = 6.0  # deviations; a factor of a product is held there, so that no far row decides it

_F = np.float32
_MOST_TERMS = 10
_NEGLIGIBLE = 1e-9  # of a term's variance; what is left of one that the others explain


@kernel(reorder=True, allocates=False)
def _mean_product(first: Array, second: Array, shares: Array) -> float:
    total = _F(0)
    for r in range(len(shares)):
        total += first[r] * second[r] * shares[r]
    return np.float64(total)


@kernel(reorder=True, allocates=False)
def _regress_out(values: Array, term: Array, shares: Array) -> np.float32:
    slope = _F(_mean_product(values, term, shares) / (_mean_product(term, term, shares) + 1e-12))
    for r in range(len(shares)):
        values[r] -= slope * term[r]
    return slope


@kernel(allocates=False)
def _explained(residual: Array, term: Array, shares: Array) -> float:
    """How much of a residual's variance a term explains."""
    covariance = _mean_product(residual, term, shares)
    return covariance * covariance / (_mean_product(term, term, shares) + _NEGLIGIBLE)


@kernel(reorder=True, allocates=False)
def _best_product(
    residual: Array, left: Array, n_right: int, shares: Array, variances: Array, room: Array
) -> tuple[int, int]:
    """The a and the b < n_right for which left[a] * left[b] explains most of a residual.

    `variances` [a, b] are those of the products, and negative until they are needed.
    """
    best = -1.0
    pair = 0, 0
    for a in range(len(left)):
        for r in range(len(shares)):
            room[r] = shares[r] * left[a, r]
        for b in range(min(a + 1, n_right)):
            if variances[a, b] < 0:
                mean = _F(0)
                square = _F(0)
                for r in range(len(shares)):
                    mean += room[r] * left[b, r]
                    square += room[r] * left[a, r] * left[b, r] * left[b, r]
                variances[a, b] = abs(square - mean * mean) + 1e-4
            explained = _mean_product(residual, left[b], room) ** 2 / variances[a, b]
            if explained > best:
                best = explained
                pair = a, b
    return pair


@kernel(reorder=True)
def _add_terms(
    residual: Array,
    fitted: Array,
    shares: Array,
    terms: Array,
    n_given: int,
    left: Array,
    variances: Array,
    least_shares: Array,
    counts: Array,
) -> None:
    """Regress `residual` on terms in place, and count the single ones and the products added.

    `terms` and `left` end in room for _MOST_TERMS products, and `left` for the fitted values too.
    Each term is kept orthogonal to those that are in, as in modified Gram-Schmidt.
    """
    n = len(shares)
    n_singles = len(terms) - _MOST_TERMS
    n_factors = variances.shape[1]
    is_in = np.zeros(len(terms), np.bool_)
    room = np.empty(n, _F)
    for step in range(n_given + _MOST_TERMS):
        if step == n_given:
            straight = left[n_factors]
            for r in range(n):
                straight[r] = fitted[r]
            _regress_out(straight, terms[0], shares)
            unit = _F(1 / np.sqrt(_mean_product(straight, straight, shares) + 1e-6))
            for r in range(n):
                straight[r] = min(max(straight[r] * unit, _F(-REACH)), _F(REACH))
        chosen = step
        if step >= n_given:
            chosen = -1
            variance = _mean_product(residual, residual, shares) + 1e-12
            best = 1.0
            for t in range(n_given, n_singles):
                merit = _explained(residual, terms[t], shares) / variance / least_shares[0]
                if merit > best and not is_in[t]:
                    best = merit
                    chosen = t
            if n_factors:
                n_left = n_factors + 1 + counts[1]
                a, b = _best_product(residual, left[:n_left], n_factors, shares, variances, room)
                new = n_singles + counts[1]
                for r in range(n):
                    terms[new, r] = left[n_left, r] = left[a, r] * left[b, r]
                for t in range(new):
                    if is_in[t]:
                        _regress_out(terms[new], terms[t], shares)
                if _explained(residual, terms[new], shares) / variance / least_shares[1] > best:
                    chosen = new
            if chosen < 0:
                return
            counts[int(chosen >= n_singles)] += 1
        is_in[chosen] = True
        slope = _regress_out(residual, terms[chosen], shares)
        for r in range(n):
            fitted[r] += slope * terms[chosen, r]
        for t in range(n_singles):
            if not is_in[t]:
                _regress_out(terms[t], terms[chosen], shares)


def fit_curve(
    target: Array, weights: Array, size: float, given: Array, singles: Array, factors: Array
) -> tuple[Array, float]:
    """The fitted values, and the nats that the added terms cost by the extended BIC.

    The regression has a constant and the `given` terms. It takes on any of the `singles`, and any
    product of a factor with another, with the fitted values or with an earlier product, that is
    worth its cost on `size` rows.
    """
    n = len(target)
    room = np.empty((_MOST_TERMS + 1, n), _F)
    terms = np.concatenate([np.ones((1, n), _F), given, singles, room[1:]])
    left = np.concatenate([factors, room])
    costs = np.log(size) / 2 + np.log([len(singles) + 1, (len(factors) + 1) ** 2])
    fitted = np.zeros(n, _F)
    counts = np.zeros(2, np.int64)
    _add_terms(
        target.astype(_F),
        fitted,
        (weights / weights.sum()).astype(_F),
        terms,
        1 + len(given),
        left,
        np.full((len(left), len(factors)), -1.0),
        -np.expm1(-2 * costs / size),
        counts,
    )
    return fitted.astype(np.float64), float(costs @ counts)
