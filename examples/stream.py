"""
Learning from a stream, in bounded memory
=========================================

The rule behind the labels changes halfway. The trees stay within their node budget and recover.
"""

import tempfile
import tracemalloc
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sklearn_bcs import SONGClassifier
from sklearn_bcs.plotting import StreamDisplay

X = np.random.default_rng(0).normal(size=(60_000, 8)) * [1, 1000, 1, 1, 0.01, 1, 1, 1]
y = np.where(np.arange(len(X)) < 30_000, X[:, 0] * X[:, 1] > 0, X[:, 2] + 100 * X[:, 4] > 0)

model = SONGClassifier(max_nodes=1000, random_state=0)
StreamDisplay.from_estimator(model, X, y, batch_size=500)

# %%
# A file larger than the memory used goes through ``partial_fit`` a chunk at a time.
with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "stream.csv")
    text = pd.DataFrame(X).assign(label=y).to_csv(index=False, header=False)
    with path.open("w") as file:
        file.writelines([text] * 6)
    tracemalloc.start()
    for chunk in pd.read_csv(path, header=None, chunksize=2000):
        model.partial_fit(chunk.iloc[:, :-1], chunk.iloc[:, -1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(f"{model.n_samples_seen_:,} rows in a file of {path.stat().st_size / 1e6:.0f} MB")
    print(f"{peak / 1e6:.0f} MB allocated at the peak")
plt.show()
