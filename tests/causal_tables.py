"""Tables with known equations, for the LiNGAM tests."""

import numpy as np
import pandas as pd

CHAIN = {("a", "b"), ("b", "c")}


def chain(n=2000, seed=0):
    """a → b → c, each at 0.8, and d by itself."""
    e = np.random.default_rng(seed).laplace(size=(4, n))
    b = 0.8 * e[0] + e[1]
    return pd.DataFrame({"a": e[0], "b": b, "c": 0.8 * b + e[2], "d": e[3]})


def arrows(model):
    return set(model.edges_[["cause", "effect"]].tolist())


def with_holes(X, share, seed=0):
    holes = np.random.default_rng(seed).random(X.shape) < share
    return X.mask(holes) if isinstance(X, pd.DataFrame) else np.where(holes, np.nan, X)
