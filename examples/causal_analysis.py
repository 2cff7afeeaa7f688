"""
Which measurements drive which
==============================

A whole analysis of a simulated plant, whose true equations are below: the graph, whether to trust
it, and what an intervention would do.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sklearn_bcs import LiNGAM
from sklearn_bcs.lingam import bootstrap_graph, check_assumptions
from sklearn_bcs.plotting import AdjacencyMatrixDisplay, CausalGraphDisplay

rng, n = np.random.default_rng(0), 1500
plant = pd.DataFrame({"load": rng.uniform(40, 100, n), "ambient": rng.gumbel(15, 4, n)})
plant["current"] = 0.4 * plant.load + rng.laplace(0, 2, n)
plant["temperature"] = plant.ambient + 1.5 * plant.current + rng.exponential(4, n)
plant["vibration"] = 0.05 * plant.load + rng.laplace(0, 0.5, n)
plant["wear"] = 0.1 * plant.temperature + 2 * plant.vibration + rng.uniform(-2, 2, n)

model = LiNGAM(random_state=0).fit(plant)
CausalGraphDisplay.from_estimator(model)

# %%
# The disturbances should be non-Gaussian and independent, and the edges should be stable.
print(check_assumptions(model, plant))
print(bootstrap_graph(model, plant).to_frame().head(8).round(2).to_string())

# %%
# Total effects add up every path. Lowering the load by 10 lowers the wear by about 1.6.
AdjacencyMatrixDisplay.from_estimator(model, total=True)
lighter = pd.DataFrame(
    model.counterfactual(plant, {"load": plant.load - 10}), columns=plant.columns
)
print((lighter - plant).mean().round(2))
plt.show()
