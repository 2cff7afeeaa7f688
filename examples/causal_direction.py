"""
Why noise that is not normal shows a direction
==============================================

x causes y, with uniform noise. A line fits equally well both ways. But only in the true direction
is what the line leaves over independent of the cause.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklearn_bcs import LiNGAM

x, noise = np.random.default_rng(0).uniform(-1, 1, (2, 2000))
data = {"x": x, "y": x + noise}

_, panels = plt.subplots(1, 2, figsize=(8, 3.2), layout="constrained")
for axes, (cause, effect), verdict in zip(panels, ["xy", "yx"], ["right", "wrong"], strict=True):
    line = np.polynomial.Polynomial.fit(data[cause], data[effect], 1)
    axes.plot(data[cause], data[effect] - line(data[cause]), ".", markersize=2)
    axes.set(title=f"{cause} → {effect}: {verdict}", xlabel=cause, ylabel=f"Residual of {effect}")

print(LiNGAM().fit(np.column_stack([data["x"], data["y"]])).summary())
plt.show()
