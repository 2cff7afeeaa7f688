"""
A user's next choice, deployed to onnxruntime
=============================================

Simulated print logs: predict three settings at once, add a newcomer's first four jobs, see who
lends to them, and serve the model.
"""

import matplotlib.pyplot as plt
import onnxruntime
import pandas as pd

from sklearn_bcs import CollaborativeBNClassifier
from sklearn_bcs.datasets import make_printer_logs
from sklearn_bcs.onnx import make_inputs, to_onnx
from sklearn_bcs.plotting import NetworkDisplay, SimilarUsersDisplay

logs = make_printer_logs([60] * 80, random_state=0)
X, y = pd.DataFrame(logs.data), pd.DataFrame(logs.target)
newcomer = X.user == 79

model = CollaborativeBNClassifier(user_column="user", random_state=0).fit(
    X[~newcomer], y[~newcomer]
)
NetworkDisplay.from_estimator(model)

# %%
# An unknown user gets the population's prediction. A few rows change that.
later = X[newcomer][4:], y[newcomer][4:]
print(f"All three settings right, as a stranger: {model.score(*later):.0%}")
model.partial_fit(X[newcomer][:4], y[newcomer][:4])
print(f"After four jobs: {model.score(*later):.0%}")
SimilarUsersDisplay.from_estimator(model, 79)

# %%
# The graph takes the raw columns, gaps included.
graph = to_onnx(model, X)
session = onnxruntime.InferenceSession(graph.SerializeToString())
job = pd.DataFrame({"user": [79], "docExt": ["pdf"], "docPages": [None]})
labels = session.run([f"joint_label_{k}" for k in range(3)], make_inputs(graph, job))
print(
    "onnxruntime:", [label[0] for label in labels], "Python:", model.predict_joint(job)[0].tolist()
)
plt.show()
