"""Neighbourhood components analysis (Goldberger et al. 2005), by a few stochastic steps."""

import numpy as np

from ..._core import Array, Steps, kernel
from ..._core.exp import LOG2_E, exp2_single

_FAR = np.finfo(np.float32).max / 2
_NEIGHBOURS = 8
_QUERIES = 128  # rows of a batch whose neighbours are scored
_ROWS_FOR_A_CLASS = 24  # in a batch, within the bounds below
_BATCH_BOUNDS = 192, 768
_BATCH_SHARE = 1 / 12  # of the sample, at least
_ROWS_FOR_A_STEP = 64  # of the sample, within the bounds below: few rows are soon learned
_STEP_BOUNDS = 20, 50
_TRAVEL = 3.5  # the sum of the steps' full lengths, in the logarithm of a weight
_LABEL_NOISE = 0.02  # added to the chance of a right vote, so that wrong labels pull less
_MOMENTUM = 0.7
_POWER_MEMORY = 0.9  # of the mean squared slope, as in Adam
_SHARED_POWER = 0.3  # of the mean over features, added to each so that flat ones move slowly
_WEIGHT_PULL = 3.0  # rows' worth of pull toward equal weights
_SHEAR_PULL = 30.0  # and toward no mixing
_SHEAR_RATE = 0.7  # of the weights' rate
_ZOOM_RATE = 0.1  # for the common scale, which sets how many neighbours count


@kernel(reorder=True, allocates=False)
def _neighbour_forces(products: Array, norms: Array, labels: Array, groups: Array) -> None:
    """In place: the derivative of log P(a query's neighbour has its class) in each distance².

    The query itself is far away, and so are the other rows of its group.
    """
    for i in range(len(products)):
        row = products[i]
        least = np.float32(np.inf).view(np.int32)
        for j in range(len(row)):
            distance = abs(norms[i] + norms[j] - np.float32(2) * row[j])
            row[j] = _FAR if (groups[j] == groups[i]) | (j == i) else distance
            least = min(least, np.float32(row[j]).view(np.int32))  # as bits, which vectorises
        nearest = np.int32(least).view(np.float32)
        total = np.float32(0)
        same = np.float32(0)
        for j in range(len(row)):
            row[j] = exp2_single(np.float32(LOG2_E) * (nearest - row[j]))
            total += row[j]
            same += row[j] * np.float32(labels[j] == labels[i])
        share = same / total
        factor = np.float32(1) / (total * (share + np.float32(_LABEL_NOISE)))
        for j in range(len(row)):
            row[j] *= factor * (share - np.float32(labels[j] == labels[i]))


def neighbour_gradient(points: Array, labels: Array, groups: Array, n_queries: int) -> Array:
    """Half the gradient, in the points, of the first points' log-probability of a right vote."""
    queries = points[:n_queries]
    forces = queries @ points.T
    _neighbour_forces(forces, np.einsum("ij,ij->i", points, points), labels, groups)
    gradient = (np.ones(n_queries, np.float32) @ forces)[:, None] * points - forces.T @ queries
    gradient[:n_queries] -= forces @ points
    return np.asarray(gradient)


def agreement(z: Array, labels: Array) -> Array:
    """For each row, the share of its nearest neighbours that have its class."""
    z = z.astype(np.float32)
    distances = np.einsum("ij,ij->i", z, z) - 2 * z @ z.T
    np.fill_diagonal(distances, np.inf)
    is_near = distances <= np.partition(distances, _NEIGHBOURS - 1)[:, [_NEIGHBOURS - 1]]
    rows, neighbours = np.divmod(np.flatnonzero(is_near), len(z))
    return np.asarray(np.bincount(rows, labels[rows] == labels[neighbours]) / np.bincount(rows))


def _neighbourhood_size(z: Array, n_queries: int) -> float:
    """How far apart a row's first and last near neighbours are, in squared distance."""
    distances = np.einsum("ij,ij->i", z, z) - 2 * z[:n_queries] @ z.T
    return float(np.ptp(np.sort(distances, axis=1)[:, 1 : _NEIGHBOURS + 1], axis=1).mean()) + 1e-6


def sharpen(
    z: Array, labels: Array, groups: Array, rng: np.random.Generator
) -> Steps[tuple[Array, Array]]:
    """Feature weights, and a symmetric shear after them, that put rows near their own class."""
    n_rows, n_features = z.shape
    n_classes = np.count_nonzero(np.bincount(labels))
    wanted = max(_ROWS_FOR_A_CLASS * n_classes, _BATCH_SHARE * n_rows)
    batch = min(n_rows, int(np.clip(wanted, *_BATCH_BOUNDS)))
    n_queries = min(batch // 2, _QUERIES)
    n_steps = int(np.clip(n_rows // _ROWS_FOR_A_STEP, *_STEP_BOUNDS))
    z = (z / np.sqrt(_neighbourhood_size(z[rng.permutation(n_rows)[:batch]], n_queries))).astype(
        np.float32
    )
    log_weights = np.zeros(n_features, np.float32)
    drift = np.zeros_like(log_weights)
    power = np.zeros_like(log_weights)
    shear = np.zeros((n_features, n_features), np.float32)
    shear_drift = np.zeros_like(shear)
    shear_power = 0.0
    zoom = 0.0
    groups = groups.astype(np.float32)
    for step in range(1, n_steps + 1):
        if not step % _STEP_BOUNDS[0]:
            yield
        rows = rng.choice(n_rows, batch, replace=False)
        x = z.take(rows, axis=0) * np.exp(log_weights + zoom)
        gradient = neighbour_gradient(x + x @ shear, labels[rows], groups[rows], n_queries)
        outer = x.T @ gradient / n_queries
        left = 1 - step / n_steps
        unbias = 1 - _POWER_MEMORY**step
        rate = _TRAVEL / n_steps * min(1, 2 * left + 0.05)  # level, then down to nearly nothing

        slope = outer.diagonal() + (outer * shear).sum(axis=1)
        zoom += _ZOOM_RATE * left * (1 if slope.sum() > 0 else -1)
        slope -= _WEIGHT_PULL / n_rows * (log_weights - log_weights.sum() / n_features)
        drift += (1 - _MOMENTUM) * (slope - drift)
        power += (1 - _POWER_MEMORY) * (slope**2 - power)
        scale = (power + _SHARED_POWER / n_features * power.sum()) / unbias + 1e-12
        log_weights += rate * drift / np.sqrt(scale)

        slope = (outer + outer.T) / 2 - _SHEAR_PULL / n_rows * shear
        slope.flat[:: n_features + 1] = 0
        shear_drift += (1 - _MOMENTUM) * (slope - shear_drift)
        shear_power += (1 - _POWER_MEMORY) * (
            float(np.vdot(slope, slope)) / n_features - shear_power
        )
        shear += _SHEAR_RATE * rate / (shear_power / unbias + 1e-12) ** 0.5 * shear_drift
    return np.exp(log_weights - log_weights.max(), dtype=np.float64), shear.astype(np.float64)
