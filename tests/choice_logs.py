"""Simulated logs for the tests of CollaborativeBNClassifier."""

import numpy as np
import pandas as pd
from hypothesis import strategies as st
from scipy.special import softmax

from sklearn_bcs import CollaborativeBNClassifier

MODES = ["bus", "car", "rail"]
PRICES = {"price": {mode: f"{mode}_price" for mode in MODES}}


def model(**options):
    return CollaborativeBNClassifier(**{"user_column": "user", "random_state": 0} | options)


def cycles(n_users=30, n_rows=60, n_classes=12, seed=0):
    """Each user goes round a cycle of their own, and strays in one row of ten."""
    rng = np.random.default_rng(seed)
    turns = np.arange(n_rows)
    y = np.concatenate([rng.permutation(n_classes)[turns % 4] for _ in range(n_users)])
    y = np.where(rng.random(len(y)) < 0.1, rng.integers(n_classes, size=len(y)), y)
    users = np.repeat(np.arange(n_users), n_rows)
    X = pd.DataFrame({"user": users, "time": np.tile(turns, n_users), "x": rng.normal(size=len(y))})
    return X, y


def tastes(n_users=600, n_rows=8, n_groups=30, seed=0):
    """A large catalogue, in which each group of users chooses among ten classes of its own."""
    rng = np.random.default_rng(seed)
    users = np.repeat(np.arange(n_users), n_rows)
    y = 10 * (users % n_groups) + rng.integers(10, size=len(users))
    return pd.DataFrame({"user": users, "time": np.tile(np.arange(n_rows), n_users)}), y


def trips(n_users=150, n_rows=12, seed=0):
    """A mixed logit, in which some users have no car. Also each row's true probabilities."""
    rng = np.random.default_rng(seed)
    users = np.repeat(np.arange(n_users), n_rows)
    prices = rng.normal(5, 1, (len(users), 3))
    has_car = rng.random(len(users)) < 0.7
    logits = rng.normal(-1, 1.5, n_users)[users, None] * prices
    logits[~has_car, 1] = -np.inf
    y = np.array(MODES)[(logits + rng.gumbel(size=logits.shape)).argmax(axis=1)]
    X = pd.DataFrame(prices, columns=list(PRICES["price"].values()))
    return X.assign(user=users, has_car=has_car), y, softmax(logits, axis=1)


@st.composite
def logs(draw, max_rows=40):
    """A small log of any shape: tied and missing times, missing cells, rows of nobody."""
    row = st.tuples(
        st.sampled_from(["ann", "bob", "cy", None]),
        st.integers(-3, 12).map(float) | st.just(np.nan),
        st.sampled_from(["home", "work", None]),
        st.floats(-5, 5, width=16) | st.just(np.nan),
        st.integers(0, 4),
    )
    rows = [("ann", 0.0, "home", 1.0, 0), *draw(st.lists(row, max_size=max_rows))]
    X = pd.DataFrame(rows, columns=["user", "time", "place", "x", "y"])
    return X, X.pop("y").to_numpy()


KINDS = {
    "hierarchical": {},
    "per_user": {"method": "per_user"},
    "history": {"time_column": "time"},
    "alternatives": {"alternatives": {"a": {0: "x", 1: "time", 2: "x", 3: "x", 4: "time"}}},
}
kinds = st.sampled_from(list(KINDS.values()))
