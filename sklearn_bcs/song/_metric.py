"""The space in which the trees measure distance."""

from typing import NamedTuple

import numpy as np

from .._core import Array, kernel
from ._simd import LANES

LIMIT = 1e15  # coordinates are clipped to it, so that squares stay finite in float32
_ALWAYS_MIXED = 64  # features
_STEPS = 50
_RATE = 0.07
_QUERIES = 128
_COMPARED = 1024


class Metric(NamedTuple):
    """x ↦ arcsinh((x - centre) / width) @ mixing, without the arcsinh unless `warped`."""

    centre: Array
    width: Array
    mixing: Array  # a matrix, or the diagonal of one
    warped: bool

    def embed(self, X: Array) -> Array:
        """Rows as float32 points, padded with zeros."""
        return _embed(X if X.flags.carray else np.array(X, order="C"), *self)  # type: ignore[no-any-return]

    @np.errstate(over="ignore")
    def restore(self, points: Array) -> Array:
        """Points back in the data's units."""
        z = points[..., : len(self.centre)].astype(np.float64)
        z = z @ np.linalg.inv(self.mixing) if self.mixing.ndim == 2 else z / self.mixing
        return np.asarray((np.sinh(z) if self.warped else z) * self.width + self.centre)


@kernel
def _scale(X: Array, centre: Array, width: Array, warped: bool) -> Array:
    z = np.empty(X.shape)
    for r in range(len(X)):
        for k in range(len(centre)):
            z[r, k] = min(max((X[r, k] - centre[k]) / width[k], -LIMIT), LIMIT)
    if warped:  # arcsinh, by the formula that ONNX uses, which is also the faster one
        flat = z.reshape(-1)
        for k, x in enumerate(flat):
            flat[k] = np.copysign(np.log(abs(x) + np.sqrt(x * x + 1)), x)
    return z


@kernel
def _embed(X: Array, centre: Array, width: Array, mixing: Array, warped: bool) -> Array:
    n, d = X.shape
    points, step = np.zeros((n, -(-d // LANES) * LANES), np.float32), 2**14 // d + 64
    for start in range(0, n, step):
        z = _scale(X[start : start + step], centre, width, warped)
        if mixing.ndim == 2:
            z = np.dot(z, mixing)
        for r in range(len(z)):
            for k in range(d):
                points[start + r, k] = z[r, k] if mixing.ndim == 2 else z[r, k] * mixing[k]
    return points


def _median(X: Array) -> Array:
    """A value of each column, so that whole numbers stay whole."""
    return np.asarray(np.sort(X.T, axis=1)[:, len(X) // 2].copy())


@np.errstate(over="ignore")  # values near the largest float: what overflows is clipped
def euclidean(X: Array) -> Metric:
    """The data's own distances, shifted and scaled by a power of two to suit float32."""
    centre = _median(X)
    unit = 2.0 ** np.frexp(min(np.median(np.abs(X - centre).max(axis=1)), 1e300))[1]
    return Metric(centre, np.full(len(centre), unit), np.ones(len(centre)), False)


def _shrink_within_classes(z: Array, labels: Array) -> Array:
    """The within-class covariance to the power -0.35: most of the way to whitening it."""
    n, d = z.shape
    sums = np.stack([np.bincount(labels, column) for column in z.T], axis=1)
    residuals = z - (sums / np.maximum(np.bincount(labels), 1)[:, None])[labels]
    values, vectors = np.linalg.eigh(residuals.T @ residuals / n)
    return np.asarray(vectors * (np.maximum(values, 0) + 0.01 + d / (2 * n)) ** -0.35 @ vectors.T)


@kernel(reorder=True)
def _neighbour_logits(products: Array, norms: Array) -> None:
    """In place: minus the squared distances, less each query's largest; itself is far away."""
    for i in range(len(products)):
        row = products[i]
        for j in range(len(row)):
            row[j] = np.float32(2) * row[j] - norms[j]
        row[i] = -np.inf
        best = row[0]
        for j in range(len(row)):
            best = row[j] if row[j] > best else best
        for j in range(len(row)):
            row[j] = max(row[j] - best, np.float32(-30))


@kernel(reorder=True)
def _neighbour_forces(odds: Array, labels: Array) -> None:
    """In place: the derivative of log P(a query's neighbour has its class) in each distance²."""
    for i in range(len(odds)):
        row, total, same = odds[i], np.float32(0), np.float32(0)
        for j in range(len(row)):
            total += row[j]
            same += row[j] * np.float32(labels[j] == labels[i])
        share = same / total
        factor = np.float32(1) / (total * (share + np.float32(0.02)))  # noisy labels pull less
        for j in range(len(row)):
            row[j] *= factor * (share - np.float32(labels[j] == labels[i]))


def neighbour_gradient(points: Array, labels: Array, n_queries: int) -> Array:
    """Half the gradient, in the points, of the first points' log-probability of a right vote."""
    queries = points[:n_queries]
    forces = queries @ points.T
    _neighbour_logits(forces, np.einsum("ij,ij->i", points, points))
    _neighbour_forces(np.exp(forces, out=forces), labels)
    gradient = (np.ones(n_queries, np.float32) @ forces)[:, None] * points - forces.T @ queries
    gradient[:n_queries] -= forces @ points
    return np.asarray(gradient)


def _sharpen(z: Array, labels: Array, rng: np.random.Generator, mix: bool) -> tuple[Array, Array]:
    """Feature weights, and a symmetric mixing if `mix`, that put rows near their own class.

    Neighbourhood components analysis (Goldberger et al. 2005) by a few stochastic steps, drawn
    back toward the identity as far as the rows are few.
    """
    n, d = z.shape
    batch = min(n, int(np.clip(24 * len(np.unique(labels)), 256, 768)))
    n_queries = min(batch, _QUERIES)
    some = z[rng.permutation(n)[:batch]]
    norms = np.einsum("ij,ij->i", some, some)
    nearest = np.sort(norms - 2 * some[:n_queries] @ some.T, axis=1)[:, 1:9]
    z = (z / np.sqrt(np.ptp(nearest, axis=1).mean() + 1e-6)).astype(np.float32)
    logs, shear = np.zeros(d, np.float32), np.zeros((d, d) if mix else (0, 0), np.float32)
    drift, power, shear_drift, shear_power, zoom = logs.copy(), logs.copy(), shear.copy(), 0.0, 0.0
    for step in range(1, _STEPS + 1):
        rows = rng.permutation(n)[:batch]
        x = z.take(rows, axis=0) * np.exp(logs + zoom)
        gradient = (
            neighbour_gradient(x + x @ shear if mix else x, labels[rows], n_queries) / n_queries
        )
        slope = np.einsum("ij,ij->j", gradient + gradient @ shear if mix else gradient, x)
        left, unbias = 1 - step / _STEPS, 1 - 0.9**step
        rate = _RATE * min(1, 2 * left + 0.05)
        zoom += 0.1 * left * float(np.sign(slope.sum()))
        slope -= 3 / n * (logs - logs.mean())
        drift, power = 0.7 * drift + 0.3 * slope, 0.9 * power + 0.1 * slope**2
        logs += rate * drift / np.sqrt((power + 0.3 * power.mean()) / unbias + 1e-12)
        if mix:
            slope = x.T @ gradient
            slope = (slope + slope.T) / 2 - 30 / n * shear
            np.fill_diagonal(slope, 0)
            shear_drift = 0.7 * shear_drift + 0.3 * slope
            shear_power = 0.9 * shear_power + 0.1 * float(np.vdot(slope, slope)) / d**2
            shear += 0.7 * rate / (d * shear_power / unbias + 1e-12) ** 0.5 * shear_drift
    return np.exp(logs - logs.max(), dtype=np.float64), shear.astype(np.float64)


@np.errstate(over="ignore")
def learn(X: Array, labels: Array, rng: np.random.Generator) -> Metric:
    """Tame the tails, even out the spread within classes, then sharpen class neighbourhoods."""
    n, d = X.shape
    centre = _median(X)
    deviations = np.abs(X / 2 - centre / 2)
    # A few wild values must not set a column's width, unless it has little else.
    cap = 10 * np.sort(deviations.T, axis=1)[:, n * 9 // 10]
    width = 4 * (np.minimum(deviations, np.where(cap > 0, cap, np.inf)) / n).sum(axis=0)
    width = np.where(width > 1e-300, np.minimum(width, 1e300), np.maximum(np.abs(centre), 1))
    z = _scale(X, centre, width, True)
    spread = z.std(axis=0)
    mixing = 1 / np.where(spread > 1e-9, spread, 1)
    if n < 24 or (labels == labels[0]).all():
        return Metric(centre, width, mixing, True)
    z *= mixing
    if d > max(_ALWAYS_MIXED, n / 4):  # too few rows to learn a rotation from
        return Metric(centre, width, mixing * _sharpen(z, labels, rng, mix=False)[0], True)
    shrink = _shrink_within_classes(z, labels)
    weights, shear = _sharpen(z @ shrink, labels, rng, mix=True)
    # Eigenvalues are kept off zero, so that prototypes can always be restored.
    values, vectors = np.linalg.eigh(np.eye(d) + shear)
    turn = vectors * np.maximum(np.abs(values), 0.05) @ vectors.T
    return Metric(centre, width, mixing[:, None] * shrink * weights @ turn, True)


def _has_right_neighbour(metric: Metric, X: Array, labels: Array, queries: Array) -> Array:
    points = metric.embed(X).clip(-1e3, 1e3)
    nearness = points[queries] @ (2 * points.T)
    nearness -= np.einsum("ij,ij->i", points, points)
    nearness[np.arange(len(queries)), queries] = -np.inf
    return np.asarray(labels[nearness.argmax(axis=1)] == labels[queries])


def is_better(new: Metric, old: Metric, X: Array, labels: Array) -> bool:
    """Whether more rows lie nearest to one of their own class, by more than chance."""
    queries = np.arange(len(X))[:: -(-len(X) // _COMPARED)]
    now, before = (_has_right_neighbour(metric, X, labels, queries) for metric in (new, old))
    return bool(int(now.sum()) - int(before.sum()) > 1.5 * np.sqrt((now != before).sum()))
