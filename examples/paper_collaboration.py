"""
The collaboration paper's experiment
====================================

Hirayama et al. cut each of the largest users in turn to a few rows, while the others keep theirs,
and compare that user's own network with the collaborative predictor. The logs here are simulated.
Give the path of ``users/nasa_jobs.csv.gz`` to run on a real log too.
"""

import copy
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sklearn_bcs import CollaborativeBNClassifier
from sklearn_bcs.datasets import make_printer_logs

SIZES, RUNS = (5, 10, 20, 30, 40, 50), 20


def experiment(X, y, ax):
    rng, counts = np.random.default_rng(0), X.user.value_counts()
    users, accuracies = counts[counts >= 250].index[:16], []
    model = CollaborativeBNClassifier(user_column="user", method="per_user", random_state=0)
    for user in users:
        # Each size and run is a new user, who borrows from the others and lends to nobody.
        others = model.fit(X[X.user != user], y[X.user != user])
        draws = [rng.permutation(np.flatnonzero(X.user == user)) for _ in range(len(SIZES) * RUNS)]
        train = [
            draw[200 : 200 + size] for draw, size in zip(draws, np.repeat(SIZES, RUNS), strict=True)
        ]
        ids = -1 - np.arange(len(draws))
        rows = np.concatenate(train)
        test = np.concatenate([d[:200] for d in draws])
        cut = X.iloc[rows].assign(user=np.repeat(ids, [len(part) for part in train]))
        for collaborate in (True, False):
            updated = (
                copy.deepcopy(others)
                .set_params(collaborate=collaborate)
                .partial_fit(cut, y.iloc[rows])
            )
            right = (
                updated.predict_joint(X.iloc[test].assign(user=np.repeat(ids, 200)))
                == y.iloc[test].to_numpy()
            )
            accuracies.append(right.all(axis=1).reshape(len(SIZES), RUNS, 200).mean(axis=2))
    by_method = np.reshape(accuracies, (len(users), 2, len(SIZES), RUNS)).swapaxes(0, 1)
    for name, runs, shift in zip(
        ("collaborative", "individual"), by_method, (-0.3, 0.3), strict=True
    ):
        mean, spread = runs.mean(axis=(0, 2)), runs.std(axis=2).mean(axis=0)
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
