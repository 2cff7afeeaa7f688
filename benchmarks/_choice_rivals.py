"""What an engineer would build in place of CollaborativeBNClassifier."""

import lightgbm
import numpy as np
import pandas as pd
from scipy import linalg, sparse
from scipy.special import softmax
from scipy.stats import norm, qmc

from ._logs import TRAIN_SHARE, progress

TUNING_SHARE = 0.6  # a user's rows from here to the training share choose the rivals' settings
SHORTLIST = 20
BOOSTING = {
    "num_leaves": 15,
    "min_data_in_leaf": 40,
    "lambda_l2": 10,
    "feature_fraction": 0.6,
    "max_bin": 63,
    "learning_rate": 0.15,
    "metric": "None",
    "num_threads": 1,
    "verbose": -1,
}


def _groups(*keys):
    return pd.MultiIndex.from_arrays(keys).factorize()[0]


def _running_counts(y, groups, decay=1.0):
    """Each row's class counts among the rows of its group before it."""
    state = np.zeros((groups.max() + 1, y.max() + 1), np.float32)
    seen = np.empty((len(y), y.max() + 1), np.float32)
    for row, (group, label) in enumerate(zip(groups.tolist(), y.tolist(), strict=True)):
        counts = state[group]
        seen[row] = counts
        counts *= decay
        counts[label] += 1
    return seen


def _training_counts(y, groups, is_train):
    """Each row's class counts among the training rows of its group."""
    counts = np.zeros((groups.max() + 1, y.max() + 1), np.float32)
    np.add.at(counts, (groups[is_train], y[is_train]), 1)
    return counts[groups]


def _smoothed(counts, toward, strength):
    return (counts + strength * toward) / (counts.sum(axis=1, keepdims=True) + strength)


class CountFeatures:
    """Decayed, sequential and situational counts of a user's own rows, and of other users'."""

    def __init__(self, X, y):
        self.y = y
        self.progress = progress(X.user)
        users = X.user.to_numpy()
        self.previous = [pd.Series(y).groupby(users).shift(k, fill_value=-1) for k in (1, 2)]
        context = X.drop(columns=["user", "time"])
        codes = [c if c.dtype.kind in "if" else pd.factorize(c)[0] for _, c in context.items()]
        self.context = np.array(codes, float).reshape(-1, len(y)).T
        situation = X.hour // 3 if "hour" in X else codes[0] if codes else 0 * y
        last, second = self.previous
        is_train = self.progress <= TRAIN_SHARE
        self.counts = {}
        for name, key in {"all": 0 * y, "last": last, "situation": situation}.items():
            own = _training_counts(y, _groups(key, users), is_train)
            self.counts[f"others {name}"] = _training_counts(y, _groups(key), is_train) - own
        for decay in (1, 0.95, 0.7):
            self.counts[decay] = _running_counts(y, _groups(users), decay)
        for name, keys in {"last": [last], "two": [last, second], "situation": [situation]}.items():
            self.counts[name] = _running_counts(y, _groups(users, *keys))

    def mixture(self):
        """Every row's probabilities under a mixture of smoothed counts, fitted by EM."""
        counts = self.counts
        n_classes = self.y.max() + 1
        others = _smoothed(counts["others all"], 1 / n_classes, n_classes / 2)
        own = _smoothed(counts[1], others, 3)
        markov = _smoothed(counts["last"], own, 2)
        experts = [
            others,
            own,
            markov,
            _smoothed(counts["others last"], others, 10),
            _smoothed(counts["others situation"], others, 5),
            _smoothed(counts[0.95], own, 0.5),
            _smoothed(counts[0.7], own, 0.1),
            _smoothed(counts["two"], markov, 2),
            _smoothed(counts["situation"], own, 2),
        ]
        tuning = np.flatnonzero((self.progress > TUNING_SHARE) & (self.progress <= TRAIN_SHARE))
        likelihoods = np.column_stack([expert[tuning, self.y[tuning]] for expert in experts])
        weights = np.ones(len(experts), np.float32)
        for _ in range(100):
            weights *= (likelihoods / (likelihoods @ weights)[:, None]).mean(axis=0)
        return sum(weight * expert for weight, expert in zip(weights, experts, strict=True))

    def of_classes(self, classes):
        """Features of some classes in each row, as (rows, classes, features)."""
        features = [classes == np.asarray(previous)[:, None] for previous in self.previous]
        features += [classes * (self.y.max() < SHORTLIST), *self.context.T[:, :, None]]
        for counts in self.counts.values():
            totals = counts.sum(axis=1, keepdims=True)
            found = np.take_along_axis(counts, classes, axis=1)
            features += [found, totals, found / (totals + 1)]
        return np.stack(np.broadcast_arrays(*features), axis=2).astype(np.float32)


def next_choice_rivals(X, y):
    """The test rows' likelihoods under mixed counts, and under LightGBM's re-ranking of those."""
    counts = CountFeatures(X, y)
    mixture = counts.mixture()
    size = min(SHORTLIST, y.max())
    shortlist = np.argpartition(-mixture, size, axis=1)[:, :size]
    listed = np.take_along_axis(mixture, shortlist, axis=1)
    features = np.dstack([listed, counts.of_classes(shortlist)])
    # The last column stands for all the classes that are not on the list.
    offsets = np.log(np.column_stack([listed, np.maximum(1 - listed.sum(axis=1), 1e-6)]))
    is_listed = shortlist == y[:, None]
    truth = np.column_stack([is_listed, ~is_listed.any(axis=1)])

    def probabilities(scores, rows):
        return softmax(offsets[rows] + np.pad(scores.reshape(-1, size), ((0, 0), (0, 1))), axis=1)

    def pairs(rows):
        return lightgbm.Dataset(np.concatenate(features[rows]), is_listed[rows].ravel())

    def boost(rows, n_rounds, **options):
        def derivatives(scores, _):
            p = probabilities(scores, rows)[:, :-1]
            return (p - is_listed[rows]).ravel(), (p - p * p).ravel()

        return lightgbm.train(
            BOOSTING | {"objective": derivatives}, pairs(rows), n_rounds, **options
        )

    test = counts.progress > TRAIN_SHARE
    early = counts.progress <= TUNING_SHARE
    tuning = ~early & ~test

    def tuning_loss(scores, _):
        return "loss", -np.log(probabilities(scores, tuning)[truth[tuning]]).mean(), False

    stop = [lightgbm.early_stopping(8, verbose=False)]
    trial = boost(early, 150, valid_sets=[pairs(tuning)], feval=tuning_loss, callbacks=stop)
    scores = boost(~test, trial.best_iteration).predict(np.concatenate(features[test]))
    by_counts = mixture[test, y[test]]
    factors = (probabilities(scores, test) / np.exp(offsets[test]))[truth[test]]
    return by_counts, by_counts * factors


def mixed_logit(X, y, is_train, alternatives, available):
    """The test rows' likelihoods under xlogit's mixed logit, given each user's training rows.

    Every attribute and every class's constant has a Gaussian coefficient.
    """
    import xlogit

    classes = np.unique(y)
    design = np.zeros((len(y), len(classes), len(alternatives) + len(classes) - 1))
    is_available = np.ones(design.shape[:2])
    for k, label in enumerate(classes.tolist()):
        for a, columns in enumerate(alternatives.values()):
            design[:, k, a] = X[columns[label]] if label in columns else 0
        if label in (available or {}):
            is_available[:, k] = X[available[label]]
    design /= np.maximum(design.std(axis=(0, 1)), 1e-300)
    design[:, :, len(alternatives) :] = np.eye(len(classes))[:, 1:]
    is_chosen = y[:, None] == classes
    users = pd.factorize(X.user)[0]
    rows = np.flatnonzero(is_train)[np.argsort(users[is_train], kind="stable")]
    names = [f"v{a}" for a in range(design.shape[2])]
    model = xlogit.MixedLogit()
    model.fit(
        np.concatenate(design[rows]),
        is_chosen[rows].ravel(),
        names,
        alts=np.tile(np.arange(len(classes)), len(rows)),
        ids=np.repeat(np.arange(len(rows)), len(classes)),
        panels=np.repeat(users[rows], len(classes)),
        avail=is_available[rows].ravel(),
        randvars=dict.fromkeys(names, "n"),
        n_draws=200,
        skip_std_errs=True,
        verbose=0,
    )
    means, deviations = model.coeff_.reshape(2, -1)
    draws = means + deviations * norm.ppf(qmc.Sobol(len(names), seed=0).random(2048))
    likelihoods = np.empty(len(y))
    for user in range(users.max() + 1):
        own = np.flatnonzero(users == user)
        logits = design[own] @ draws.T - 1e4 * (1 - is_available[own, :, None])
        by_draw = np.maximum(softmax(logits, axis=1)[is_chosen[own]], 1e-300)
        likelihoods[own] = by_draw @ softmax(np.log(by_draw[is_train[own]]).sum(axis=0))
    return likelihoods[~is_train]


def user_items(users, items, n_items, weights=None):
    """A sparse matrix of users by items."""
    weights = np.ones(len(users)) if weights is None else weights
    shape = users.max() + 1, n_items
    return sparse.csr_matrix((weights.astype(np.float32), (users, items)), shape)


def sequence_neighbours(users, items, n_items):
    """What scores all items for some users, by the items that came near their latest."""
    pairs = sparse.csr_matrix((n_items, n_items), dtype=np.float32)
    for lag in range(1, 11):
        first = np.flatnonzero(users[lag:] == users[:-lag])
        weights = np.full(len(first), 0.7 ** (lag - 1))
        pairs += sparse.csr_matrix((weights, (items[first], items[first + lag])), pairs.shape)
    counts = np.bincount(items, minlength=n_items) + 5.0
    nearness = sparse.diags(counts**-0.5) @ (pairs + pairs.T / 2) @ sparse.diags(counts**-0.25)
    ages = pd.Series(users).groupby(users).cumcount(ascending=False).to_numpy()
    profiles = user_items(users, items, n_items, 0.7**ages)
    return lambda some: (profiles[some] @ nearness).toarray()


def alternating_least_squares(users, items, n_items):
    """The same by `implicit`'s matrix factorisation."""
    from implicit.cpu.als import AlternatingLeastSquares

    model = AlternatingLeastSquares(64, regularization=20, alpha=10, num_threads=1, random_state=0)
    model.fit(user_items(users, items, n_items), show_progress=False)
    return lambda some: model.user_factors[some] @ model.item_factors.T


def ease(users, items, n_items):
    """The same by a ridge regression of each item on all others (Steck 2019)."""
    chosen = user_items(users, items, n_items)
    gram = (chosen.T @ chosen).toarray()
    gram[np.diag_indices(n_items)] += 200
    weights = linalg.inv(gram, overwrite_a=True)
    weights /= -weights.diagonal().copy()
    np.fill_diagonal(weights, 0)
    return lambda some: chosen[some] @ weights


def boosted_lags(X, y, is_test):
    """The test rows' likelihoods under LightGBM on the last five classes, and counts of each."""
    labels = pd.Series(y)
    users = X.user.to_numpy()
    lags = [labels.groupby(users).shift(k, fill_value=y.max() + 1) for k in range(1, 6)]
    features = np.column_stack([*lags, X.time, _running_counts(y, users)])
    is_tuning = ~is_test & (users % 5 == 0)
    is_fitted = ~is_test & ~is_tuning

    def rows(mask):
        return lightgbm.Dataset(features[mask], y[mask], categorical_feature=list(range(5)))

    settings = BOOSTING | {"objective": "multiclass", "num_class": y.max() + 1, "metric": ""}
    stop = [lightgbm.early_stopping(8, verbose=False)]
    trial = lightgbm.train(settings, rows(is_fitted), 300, [rows(is_tuning)], callbacks=stop)
    model = lightgbm.train(settings, rows(~is_test), trial.best_iteration)
    return model.predict(features[is_test])[np.arange(is_test.sum()), y[is_test]]
