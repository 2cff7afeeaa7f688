"""
Hidden groups with different graphs
===================================

Two simulated groups have the same means and variances, and differ only in what causes what.
"""

import matplotlib.pyplot as plt
import pandas as pd

from sklearn_bcs import LatentClassLiNGAM
from sklearn_bcs.datasets import make_latent_class_lingam
from sklearn_bcs.plotting import ClassGraphsDisplay

groups = make_latent_class_lingam((1200, 800), n_features=5, random_state=3)
X = pd.DataFrame(groups.data, columns=["sleep", "stress", "exercise", "mood", "appetite"])

model = LatentClassLiNGAM(random_state=0).fit(X)
print("BIC by number of classes:", {k: round(bic) for k, bic in model.bic_scores_.items()})
print(pd.crosstab(groups.target, model.predict(X), rownames=["true"], colnames=["found"]))
ClassGraphsDisplay.from_estimator(model)
plt.show()
