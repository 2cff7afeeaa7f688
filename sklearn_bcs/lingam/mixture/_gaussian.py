"""EM with Gaussian classes, for many starts at once.

It is cheap, and finds differences in mean and covariance. A Gaussian's moments and its log density
are both linear in a row's products, so one matrix product serves every class of every start.
"""

import numpy as np

from ..._core import Array

# The products grow as the square of the columns, so wider tables keep their leading components.
_MOST_COMPONENTS = 32
_LEAST_VARIANCE = 1e-9  # of the whole table's, in any direction
_LEAST_LOG_ODDS = -60.0  # keeps float32 clear of denormal numbers, which are slow


def whiten(columns: Array) -> Array:
    """The principal components, each of variance 1, the largest first."""
    centred = columns - columns.mean(axis=1, keepdims=True)
    variances, axes = np.linalg.eigh(centred @ centred.T / centred.shape[1])
    # A fixed sign, so that the result does not turn on the last bits of the input.
    axes *= np.where(axes.sum(axis=0) < 0, -1, 1)
    return np.asarray((axes / np.sqrt(np.maximum(variances, _LEAST_VARIANCE))).T[::-1] @ centred)


class GaussianEM:
    """Holds for each row 1, its whitened values and their products, as `terms` (terms, rows)."""

    def __init__(self, columns: Array) -> None:
        white = whiten(columns)[:_MOST_COMPONENTS]
        padded = np.vstack([np.ones(white.shape[1]), white])
        self.terms = np.vstack([padded[i] * padded[i:] for i in range(len(padded))])
        self.n_components = len(white)

    def _estimate_classes(self, memberships: Array, tied: Array) -> tuple[Array, Array, Array]:
        """Sizes, means and covariances, each indexed [start, class]."""
        n_starts, n_classes, n = memberships.shape
        p = self.n_components
        first, second = np.triu_indices(p + 1)
        sums = (memberships.reshape(-1, n) @ self.terms.T).reshape(n_starts, n_classes, -1)
        moments = np.empty((n_starts, n_classes, p + 1, p + 1))
        moments[..., first, second] = moments[..., second, first] = sums
        sizes = sums[..., 0] + 1e-6
        means = sums[..., 1 : p + 1] / sizes[..., None]
        scatter = moments[..., 1:, 1:] - moments[..., 1:, :1] * means[..., None, :]
        pooled = scatter.sum(axis=1, keepdims=True) / sizes.sum(axis=1)[:, None, None, None]
        # A few rows' worth of the pooled covariance keeps a small class from going flat.
        prior_rows = 2.0
        covariances = (scatter + prior_rows * pooled) / (sizes[..., None, None] + prior_rows)
        covariances[tied] = pooled[tied]
        return sizes, means, covariances + _LEAST_VARIANCE * np.eye(p)

    def _log_joint(self, sizes: Array, means: Array, covariances: Array) -> Array:
        """(starts, classes, rows): each class's log size plus log density, up to a constant."""
        p = self.n_components
        precisions = np.linalg.inv(covariances)
        pulls = (precisions @ means[..., None])[..., 0]
        offsets = (
            np.log(sizes) - (np.linalg.slogdet(covariances)[1] + (pulls * means).sum(axis=-1)) / 2
        )
        first, second = np.triu_indices(p)
        curvatures = precisions[..., first, second] * np.where(first == second, -0.5, -1.0)
        coefficients = np.concatenate([offsets[..., None], pulls, curvatures], axis=-1)
        joint = coefficients.reshape(sizes.size, -1) @ self.terms
        return np.asarray(joint.reshape(*sizes.shape, -1))

    def run(self, starts: Array, tied: Array, n_iter: int) -> tuple[Array, Array]:
        """Memberships (starts, classes, rows) after `n_iter` steps, and the log-likelihoods.

        The classes of a start that is `tied` share one covariance.
        """
        memberships = starts
        for _ in range(n_iter):
            joint = self._log_joint(*self._estimate_classes(memberships, tied))
            largest = joint.max(axis=1, keepdims=True)
            odds = np.subtract(joint, largest, out=joint).astype(np.float32)
            np.exp(np.maximum(odds, _LEAST_LOG_ODDS, out=odds), out=odds)
            total = odds.sum(axis=1, keepdims=True)
            memberships = np.divide(odds, total, out=odds)
        return memberships, (largest + np.log(total)).sum(axis=(1, 2))
