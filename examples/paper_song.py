"""
The SONG paper's experiment
===========================

Inoue and Narihisa feed the letter data to a grove in steps, and record accuracy, nodes and time.
Give the path of ``classification/letter.csv.gz`` for that; without it, this runs on digits.
"""

import sys
import time

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

from sklearn_bcs import SONGClassifier

table = pd.read_csv(sys.argv[1]) if sys.argv[1:] else load_digits(as_frame=True).frame
X = table.drop(columns="target").to_numpy(float)
y = table.target.to_numpy()
n_train = len(table) * 4 // 5
groves = {
    "the paper": {"n_estimators": 25, "metric": "euclidean", "max_children": None},
    "the default": {},
}

_, axes = plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained")
for name, settings in groves.items():
    SONGClassifier(**settings).partial_fit(X[:99], y[:99]).partial_fit(X[:999], y[:999])  # compiles
    model, seconds, steps = SONGClassifier(**settings, random_state=0), 0, []
    for rows in np.array_split(np.arange(n_train), 10):
        start = time.perf_counter()
        model.partial_fit(X[rows], y[rows])
        seconds += time.perf_counter() - start
        steps.append(
            (rows[-1] + 1, model.score(X[n_train:], y[n_train:]), model.n_nodes_.mean(), seconds)
        )
    steps = pd.DataFrame(
        steps, columns=["rows learned", "test accuracy", "nodes a tree", "seconds"]
    )
    print(f"{name}\n{steps.round(3).to_string(index=False)}")
    for ax, measure in zip(axes, steps.columns[1:], strict=True):
        ax.plot(steps["rows learned"], steps[measure], marker="o", label=name)
        ax.set(xlabel="rows learned", ylabel=measure)
axes[0].legend()
plt.show()
