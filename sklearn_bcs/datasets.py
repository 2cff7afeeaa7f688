"""Generators of data with known truth."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn.utils import Bunch, check_random_state

from ._core import Array

__all__ = [
    "make_latent_class_lingam",
    "make_latent_class_paper",
    "make_lingam",
    "make_printer_logs",
]

# Each has mean 0 and variance 1.
_NOISES: dict[str, Callable[[np.random.RandomState, int], Array]] = {
    "laplace": lambda rng, n: rng.laplace(size=n) / np.sqrt(2),
    "uniform": lambda rng, n: rng.uniform(-1, 1, n) * np.sqrt(3),
    "exponential": lambda rng, n: rng.exponential(size=n) - 1,
    "student": lambda rng, n: rng.standard_t(5, n) / np.sqrt(5 / 3),
    "gumbel": lambda rng, n: (rng.gumbel(size=n) - np.euler_gamma) * np.sqrt(6) / np.pi,
    "bimodal": lambda rng, n: 0.9 * rng.choice([-1, 1], n) + rng.normal(0, np.sqrt(0.19), n),
    "lognormal": lambda rng, n: (rng.lognormal(size=n) - np.exp(0.5)) / np.sqrt(np.e**2 - np.e),
    "gaussian": lambda rng, n: rng.normal(size=n),
}
_MIXED = ("laplace", "uniform", "exponential", "student", "gumbel", "bimodal")

# Standard deviations of a print setting's utility: users of one habit differ less than habits do.
_HABIT_SPREAD = 1.5
_PERSONAL_SPREAD = 0.4


def _draw_rows(
    adjacency: Array, scales: Array, n: int, noise: str | Sequence[str], rng: np.random.RandomState
) -> Array:
    kinds = [noise] if isinstance(noise, str) else list(noise)
    if unknown := set(kinds) - set(_NOISES):
        raise ValueError(f"Unknown noise {sorted(unknown)}: choose from {sorted(_NOISES)}.")
    disturbances = np.array([scale * _NOISES[rng.choice(kinds)](rng, n) for scale in scales])
    return np.linalg.solve(np.eye(len(scales)) - adjacency, disturbances).T


def _deviations(adjacency: Array, scales: Array) -> Array:
    mixing = np.linalg.inv(np.eye(len(scales)) - adjacency) * scales
    return np.asarray(np.linalg.norm(mixing, axis=1))


def _random_graph(p: int, edges_per_feature: float, rng: np.random.RandomState) -> Array:
    effects, causes = np.tril_indices(p, -1)
    chosen = rng.permutation(len(effects))[: round(edges_per_feature * p)]
    adjacency = np.zeros((p, p))
    weights = rng.uniform(0.3, 1, len(chosen)) * rng.choice([-1, 1], len(chosen))
    adjacency[effects[chosen], causes[chosen]] = weights
    shuffle = rng.permutation(p)
    return adjacency[np.ix_(shuffle, shuffle)]


def make_lingam(
    n_samples: int = 1000,
    n_features: int = 10,
    *,
    edges_per_feature: float = 2.0,
    noise: str | Sequence[str] = _MIXED,
    random_state: Any = None,
) -> tuple[Array, Array]:
    """Draw rows of a random linear acyclic model whose columns have mean 0 and variance 1.

    Parameters
    ----------
    n_samples : int, default=1000
        Number of rows.
    n_features : int, default=10
        Number of columns, in random causal order.
    edges_per_feature : float, default=2.0
        Edges divided by columns. Weights are ±0.3 to 1 before the columns are scaled.
    noise : str or list of str, default=the first six
        Each disturbance takes one of these shapes at random: "laplace", "uniform",
        "exponential", "student", "gumbel", "bimodal", "lognormal", "gaussian".
    random_state : int, RandomState instance or None, default=None
        Fixes the graph and the rows.

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
        The rows.
    adjacency : ndarray of shape (n_features, n_features)
        Entry [i, j] is the direct effect of column j on column i.
    """
    rng = check_random_state(random_state)
    adjacency = _random_graph(n_features, edges_per_feature, rng)
    deviations = _deviations(adjacency, np.ones(n_features))
    adjacency *= deviations / deviations[:, None]
    return _draw_rows(adjacency, 1 / deviations, n_samples, noise, rng), adjacency


def _stack(parts: list[Array], adjacencies: Any, means: Any, rng: np.random.RandomState) -> Bunch:
    labels = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    shuffle = rng.permutation(len(labels))
    means = np.array(means, dtype=float)
    data = (np.vstack(parts) + means[labels])[shuffle]
    return Bunch(data=data, target=labels[shuffle], adjacencies=np.array(adjacencies), means=means)


def make_latent_class_lingam(
    class_sizes: Sequence[int] = (500, 500),
    n_features: int = 4,
    *,
    separation: float = 0.0,
    edges_per_feature: float = 1.0,
    noise: str | Sequence[str] = _MIXED[:5],
    random_state: Any = None,
) -> Bunch:
    """Draw hidden classes, each with its own graph and with columns of variance 1.

    Parameters
    ----------
    class_sizes : list of int, default=(500, 500)
        Rows of each class.
    n_features : int, default=4
        Number of columns.
    separation : float, default=0.0
        Standard deviation of the class means. At 0 the classes differ only in their graphs.
    edges_per_feature : float, default=1.0
        As in :func:`make_lingam`.
    noise : str or list of str, default=the five shapes with one mode
        As in :func:`make_lingam`.
    random_state : int, RandomState instance or None, default=None
        Fixes the graphs and the rows.

    Returns
    -------
    Bunch
        With `data`, `target` (each row's class), `adjacencies` and `means`.
    """
    rng = check_random_state(random_state)
    classes = [
        make_lingam(
            n, n_features, edges_per_feature=edges_per_feature, noise=noise, random_state=rng
        )
        for n in class_sizes
    ]
    means = separation * rng.normal(size=(len(classes), n_features))
    return _stack([X for X, _ in classes], [graph for _, graph in classes], means, rng)


def make_latent_class_paper(experiment: str = "example1", *, random_state: Any = None) -> Bunch:
    """Draw one of the experiments of Shimizu and Hyvärinen (2008).

    Parameters
    ----------
    experiment : {"example1", "example2", "simulation"}, default="example1"
        The examples have two columns, Laplace noise and 250 rows a class. The simulation has
        four columns, full random graphs, uniform noise and 500 rows a class.
    random_state : int, RandomState instance or None, default=None
        Fixes the graphs and the rows.

    Returns
    -------
    Bunch
        As :func:`make_latent_class_lingam` gives.
    """
    rng = check_random_state(random_state)
    forward = np.array([[0, 0], [0.3, 0]])
    if experiment == "simulation":
        graphs = [_random_graph(4, 1.5, rng) for _ in range(2)]
        scales = rng.uniform(0.5, 1.5, (2, 4))
        reach = _deviations(graphs[0], scales[0]) + _deviations(graphs[1], scales[1])
        mean = 1.5 * reach * rng.choice([-1, 1], 4)
        n_rows = 500
        noise = "uniform"
    elif experiment in ("example1", "example2"):
        graphs = [forward, forward if experiment == "example1" else forward.T]
        scales = np.sqrt(1 - np.square(graphs).sum(axis=2))
        mean = np.array([4, 5] if experiment == "example1" else [5, 4])
        n_rows = 250
        noise = "laplace"
    else:
        raise ValueError(f"Unknown experiment {experiment!r}: example1, example2 or simulation.")
    parts = [_draw_rows(g, s, n_rows, noise, rng) for g, s in zip(graphs, scales, strict=True)]
    return _stack(parts, graphs, [0 * mean, mean], rng)


def make_printer_logs(
    rows_per_user: Sequence[int] | None = None, *, n_habits: int = 6, random_state: Any = None
) -> Bunch:
    """Draw print jobs shaped like the private logs of Hirayama et al. (2008).

    Each user follows one of a few habits, with a personal deviation.

    Parameters
    ----------
    rows_per_user : list of int, default=None
        Jobs of each user. None gives 76 users with 2 to 1,192 jobs.
    n_habits : int, default=6
        Number of groups of similar users.
    random_state : int, RandomState instance or None, default=None
        Fixes the habits and the jobs.

    Returns
    -------
    Bunch
        `data` and `target` map column names to arrays, ready for a data frame: user, docExt and
        docPages; modelName, duplex and colorMode. `habits` holds each user's group.
    """
    rng = check_random_state(random_state)
    if rows_per_user is None:  # the paper's range, with few users near its top
        rows_per_user = (2 + 1190 * np.linspace(1, 0, 76) ** 5.4).astype(int).tolist()
    n_users = len(rows_per_user)
    user = np.repeat(np.arange(n_users), rows_per_user)
    habits = rng.randint(n_habits, size=n_users)
    extension, pages = rng.randint(5, size=(2, len(user)))

    def choose(n_values: int, *parents: Array) -> Array:
        utility = rng.gumbel(size=(len(user), n_values))
        for parent in (np.zeros_like(user), *parents):
            shape = (5, n_values)
            taste = rng.normal(0, _HABIT_SPREAD, (n_habits, *shape))[habits]
            utility += (taste + rng.normal(0, _PERSONAL_SPREAD, (n_users, *shape)))[user, parent]
        return np.asarray(utility.argmax(axis=1))

    printer = choose(5, extension)
    data = {
        "user": user,
        "docExt": np.array(["doc", "html", "pdf", "ppt", "xls"])[extension],
        "docPages": np.array(["1", "2-5", "6-20", "21-50", "51-over"])[pages],
    }
    target = {
        "modelName": np.array(["Pr1", "Pr2", "Pr3", "Pr4", "Pr5"])[printer],
        "duplex": np.array(["duplex", "simplex"])[choose(2, pages)],
        "colorMode": np.array(["monochrome", "fullColor"])[choose(2, extension, printer)],
    }
    return Bunch(data=data, target=target, habits=habits)
