"""Sum a missing number out, unless training showed that its being missing says more.

The numeric variables' scores are taken to be jointly Gaussian. A row with a missing one becomes
several, with draws from the conditional distribution, and their predictions are averaged. A draw
solves the precision matrix's equations with a perturbed right side (Papandreou and Yuille 2010),
so any set of missing variables takes only matrix products. An exported graph must give the same
draws, so it cannot invert a matrix for each row, as LiNGAM's imputer does.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtri

from ..._core import Array, saved_as
from ..._tables import Binning
from ._coding import Batch
from ._inference import Network
from ._terms import Models

N_DRAWS = 16
SOLVER_STEPS = 4  # of conjugate gradients: exact for up to this many missing values in a row
SOLVED = 1e-12  # a squared residual, added so that a solved row does not divide 0 by 0
_COMPARED_ROWS = 256
_OPTIMISM = 3.0  # nats that the unknown state's weights gain only by being fitted to those rows
_LEAST_GAIN = 0.01  # nats a row, for which draws are worth their time
_MOST_VARIABLES = 128
_MOST_ROWS = 4000
_SHRINKAGE_ROWS = 2.0  # of uncorrelated scores, which keep the covariance invertible


@saved_as("bn_imputer")
@dataclass(frozen=True)
class Imputer:
    """A Gaussian over some numeric variables' scores.

    Attributes
    ----------
    variables : ndarray of shape (n,)
    is_drawn : ndarray of shape (n,)
        Whether the variable's missing values are drawn. The others only inform the draws.
    precision : ndarray of shape (n, n)
    noise : ndarray of shape (N_DRAWS, n)
        Fixed draws whose covariance is `precision`.
    bins : Binning
        From scores back to states.
    """

    variables: Array
    is_drawn: Array
    precision: Array
    noise: Array
    bins: Binning

    @classmethod
    def none(cls) -> Self:
        """One that draws nothing."""
        nothing = np.zeros(0, np.int64)
        noise = np.zeros((N_DRAWS, 0))
        return cls(nothing, nothing > 0, np.zeros((0, 0)), noise, Binning.of_edges([]))

    def incomplete(self, states: Array) -> Array:
        """The rows that need draws."""
        drawn = states.take(self.variables[self.is_drawn], axis=1)
        return np.zeros(0, int) if drawn.all() else np.flatnonzero(~drawn.all(axis=1))

    def draw(self, batch: Batch, scores: Array) -> Batch:
        """`N_DRAWS` rows for each of the batch's, one row's after another."""
        copies = batch.take(np.repeat(np.arange(len(batch)), N_DRAWS))
        states = copies.states[:, self.variables]
        is_missing = states == 0
        known = scores[self.variables, states]
        residual = is_missing * (np.tile(self.noise, (len(batch), 1)) - known @ self.precision)
        drawn = np.zeros(residual.shape)
        direction = residual
        size = _dot(residual, residual)
        for _ in range(SOLVER_STEPS):
            product = is_missing * (direction @ self.precision)
            step = size / (_dot(direction, product) + SOLVED)
            drawn += step * direction
            residual = residual - step * product
            previous_size = size
            size = _dot(residual, residual)
            direction = residual + size / (previous_size + SOLVED) * direction
        filled = np.where(is_missing & self.is_drawn, self.bins.states(drawn), states)
        copies.states[:, self.variables] = filled
        return copies


def _dot(left: Array, right: Array) -> Array:
    return np.asarray(np.einsum("rv,rv->r", left, right)[:, None])


def _draws_pay(imputer: Imputer, k: int, network: Network, nobody: Models, batch: Batch) -> bool:
    """Whether draws explain the rows that lack a variable better than its unknown state does."""
    rows = np.flatnonzero(batch.states[:, imputer.variables[k]] == 0)
    if not len(rows):
        return True
    some = batch.take(rows[:: len(rows) // _COMPARED_ROWS + 1])
    alone = replace(imputer, is_drawn=np.arange(len(imputer.variables)) == k)
    model = np.zeros((1, 1), np.int32)
    drawn = network.likelihoods(nobody, alone.draw(some, network.scores), model)
    ratios = (
        drawn.reshape(-1, N_DRAWS).mean(axis=1) / network.likelihoods(nobody, some, model)[:, 0]
    )
    gain = np.average(np.log(ratios), weights=some.weights)
    return bool(gain + _OPTIMISM / batch.weights[rows].sum() > _LEAST_GAIN)


def fit_imputer(
    binning: Binning,
    is_parent: Array,
    network: Network,
    nobody: Models,
    batch: Batch,
    rng: np.random.Generator,
) -> Imputer:
    """The Gaussian of the targets' numeric parents, and of other variables as room allows."""
    candidates = np.flatnonzero(binning.numeric & (binning.n_states > 1))
    chosen = candidates[np.argsort(~is_parent[candidates], kind="stable")[:_MOST_VARIABLES]]
    if not is_parent[chosen].any():
        return Imputer.none()
    rows = batch.take(slice(None, None, len(batch) // _MOST_ROWS + 1))
    scores = network.scores[chosen, rows.states[:, chosen]]
    scatter = (scores.T * rows.weights) @ scores + _SHRINKAGE_ROWS * np.eye(len(chosen))
    precision = np.linalg.inv(scatter / (rows.weights.sum() + _SHRINKAGE_ROWS))
    noise = rng.standard_normal((N_DRAWS, len(chosen))) @ np.linalg.cholesky(precision).T
    # Each variable's draws become even quantiles, so that a few of them stand for many.
    ranks = noise.argsort(axis=0).argsort(axis=0)
    noise = ndtri((ranks + 0.5) / N_DRAWS) * np.sqrt(precision.diagonal())
    lines = (network.scores[v, 1 : binning.n_states[v] + 1] for v in chosen)
    bins = Binning.of_edges([(line[1:] + line[:-1]) / 2 for line in lines])
    imputer = Imputer(chosen, is_parent[chosen], precision, noise, bins)
    is_drawn = [
        is_parent[v] and _draws_pay(imputer, k, network, nobody, batch)
        for k, v in enumerate(chosen)
    ]
    return replace(imputer, is_drawn=np.array(is_drawn)) if any(is_drawn) else Imputer.none()
