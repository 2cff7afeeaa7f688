"""
The collaboration paper's experiment
====================================

Hirayama et al. cut each of the largest users in turn to a few rows, while the others keep theirs,
and compare that user's own network with the collaborative predictor. The logs here are simulated.
Give the path of ``users/nasa_jobs.csv.gz`` to run on a real log too.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sklearn_bcs import CollaborativeBNClassifier
from sklearn_bcs.datasets import make_printer_logs

SIZES = (5, 10, 20, 30, 40, 50)
RUNS = 20
TEST_ROWS = 200


def accuracies(X, y, user, collaborate):
    """One user's accuracy for each size and run."""
    rng = np.random.default_rng(user)
    sizes = np.repeat(SIZES, RUNS)
    draws = [rng.permutation(np.flatnonzero(X.user == user)) for _ in sizes]
    test = np.concatenate([draw[:TEST_ROWS] for draw in draws])
    train = np.concatenate([d[TEST_ROWS:][:size] for d, size in zip(draws, sizes, strict=True)])
    model = CollaborativeBNClassifier(
        user_column="user", method="per_user", collaborate=collaborate, random_state=0
    )
    model.fit(X[X.user != user], y[X.user != user])
    # Each size and run joins as a new user, who borrows from the others and is nobody's neighbour.
    ids = -1 - np.arange(len(sizes))
    model.partial_fit(X.iloc[train].assign(user=np.repeat(ids, sizes)), y.iloc[train])
    found = model.predict_joint(X.iloc[test].assign(user=np.repeat(ids, TEST_ROWS)))
    is_right = (found == y.iloc[test].to_numpy()).all(axis=1)
    return is_right.reshape(len(SIZES), RUNS, TEST_ROWS).mean(axis=2)


def experiment(X, y, ax):
    counts = X.user.value_counts()
    users = counts[counts >= TEST_ROWS + max(SIZES)].index[:16]
    for name, collaborate, shift in (("collaborative", True, -0.3), ("individual", False, 0.3)):
        runs = np.array([accuracies(X, y, user, collaborate) for user in users])
        mean = runs.mean(axis=(0, 2))
        spread = runs.std(axis=2).mean(axis=0)
        print(f"{ax.get_title()}, {name}: accuracy {mean.round(3)}, deviation {spread.round(3)}")
        ax.errorbar(np.add(SIZES, shift), mean, spread, marker="o", capsize=3, label=name)
    ax.set(xlabel="the user's training rows", ylabel="all targets right, ± deviation over runs")
    ax.legend()


logs = make_printer_logs(random_state=0)
tables = {"simulated print logs": (pd.DataFrame(logs.data), pd.DataFrame(logs.target))}
for path in sys.argv[1:]:
    jobs = pd.read_csv(path)
    context = ["user", "group", "daypart", "weekend", "prev_procs", "prev_runtime_class"]
    tables["NASA iPSC jobs"] = jobs[context], jobs[["procs", "runtime_class"]]
_, axes = plt.subplots(
    1, len(tables), figsize=(6 * len(tables), 4), squeeze=False, layout="constrained"
)
for (title, table), ax in zip(tables.items(), axes[0], strict=True):
    ax.set_title(title)
    experiment(*table, ax)
plt.show()
