"""
The latent-class paper's experiments
====================================

Shimizu and Hyvärinen's two examples and their simulation, by minimum β-divergence. One LiNGAM on
all the rows mistakes the distance between the classes for a strong edge.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklearn_bcs import LatentClassLiNGAM, LiNGAM
from sklearn_bcs.datasets import make_latent_class_paper

model = LatentClassLiNGAM(method="beta", random_state=0)
_, (examples, simulation) = plt.subplots(2, 2, figsize=(8, 7.5), layout="constrained")


def edges(fitted):
    return [f"{cause} → {effect} {weight:.2f}" for cause, effect, weight, _ in fitted.edges_]


for experiment, ax in zip(("example1", "example2"), examples, strict=True):
    X = make_latent_class_paper(experiment, random_state=1).data
    ax.scatter(*X.T, c=model.fit_predict(X), s=8, cmap="coolwarm")
    ax.set(title=f"{experiment}: the classes found", xlabel="x0", ylabel="x1")
    print(f"{experiment}, β = {model.beta_}; one LiNGAM finds {edges(LiNGAM().fit(X))}")
    for component in model.components_:
        print(f"  mean {component.mean_.round(2)}: {edges(component)}")

for seed in range(5):
    drawn = make_latent_class_paper("simulation", random_state=seed)
    model.fit(drawn.data)
    match = np.linalg.norm(drawn.means[:, None] - model.means_, axis=2).argmin(axis=1)
    simulation[0].scatter(drawn.means, model.means_[match], s=12, c="C0")
    simulation[1].scatter(drawn.adjacencies, model.adjacency_matrices_[match], s=12, c="C0")
for ax, name in zip(simulation, ("means", "connection strengths"), strict=True):
    ax.axline((0, 0), slope=1, color="grey", linewidth=0.7)
    ax.set(title=f"simulation: {name}", xlabel="true", ylabel="estimated")
plt.show()
