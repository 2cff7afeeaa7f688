"""The simplest classes there are: normal, with one covariance and different means.

Asked for classes that hardly show, flexible ones are spent on chance clumps of rows. Parallel
classes have so few parameters that a weak real shift, such as a sex difference, still decides them.
"""

import numpy as np

from ..._core import Array
from ..search._discover import search
from ._classes import class_samples
from ._em import Mixture, expectation, log_priors, n_coefficients
from ._problem import Problem

_PROBE_STEPS = 2
_WITHIN_REACH = 20.0  # nats; a start that is further behind after the probe cannot catch up
_SMALLEST = 1 / 3  # of an average class; a smaller one only stands in for a long tail
_SETTLED = 1e-6  # nats a row and step


def _step(problem: Problem, columns: Array, memberships: Array) -> tuple[Array, float]:
    """One step of EM: the new memberships, and the log-likelihood."""
    p, n = columns.shape
    sizes = memberships.sum(axis=1, dtype=np.float64) + 1e-9
    means = memberships @ columns.T / sizes[:, None]
    scatter = (columns * memberships.sum(axis=0)) @ columns.T - (means.T * sizes) @ means
    root = np.linalg.cholesky(scatter / sizes.sum() + 1e-9 * np.eye(p))
    whitening = np.linalg.inv(root)
    white = whitening @ columns
    centres = means @ whitening.T
    joint = centres @ white - ((centres**2).sum(axis=1)[:, None] + (white**2).sum(axis=0)) / 2
    joint += log_priors(problem, memberships, None)[0]
    joint -= np.log(np.diag(root) * np.sqrt(2 * np.pi)).sum()
    memberships, likelihoods = expectation(problem, joint, sizes.sum() / n)
    return memberships, float(likelihoods.sum())


def parallel_classes(problem: Problem, start: Array, rival: float, max_iter: int) -> Mixture | None:
    """Parallel classes, if their penalised log-likelihood is above `rival`."""
    if problem.kinds.two_valued.any() or np.isnan(problem.columns).any():
        return None
    columns = problem.columns
    p, n = columns.shape
    n_classes = len(start)
    n_parameters = p * (p + 1) / 2 + n_classes * (p + 1) - 1
    n_effects = n_coefficients(problem, n_classes)
    needed = rival + n_parameters * np.log(n / n_classes) / 2 + n_effects
    memberships = start
    level = -np.inf
    for n_iter in range(1, max_iter + 1):
        memberships, likelihood = _step(problem, columns, memberships)
        if n_iter == _PROBE_STEPS and likelihood < needed - _WITHIN_REACH:
            return None
        if likelihood < level + _SETTLED * n:
            break
        level = likelihood
    if likelihood < needed or memberships.sum(axis=1).min() < _SMALLEST * n / n_classes:
        return None
    samples = class_samples(problem, memberships)
    graphs = tuple(search(sample, problem.known, penalty=problem.penalty) for sample in samples)
    return Mixture(memberships, graphs, likelihood - n_effects, n_iter=n_iter, converged=True)
