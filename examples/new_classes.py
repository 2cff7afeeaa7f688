"""
Learning new classes, and flagging an unknown one
=================================================

A grove starts with five of the ten digits. Four more come later, one at a time, and nothing is
trained again from the start. It never sees a 9. Embeddings of text or pictures go in the same way.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from sklearn_bcs import SONGClassifier

X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
grove = SONGClassifier(random_state=0).fit(X[y < 5], y[y < 5])
for digit in range(5, 9):
    grove.partial_fit(X[y == digit], y[y == digit])
    old, new = (grove.score(X_test[own], y_test[own]) for own in (y_test < digit, y_test == digit))
    print(f"after the {digit}s: accuracy {new:.2f} on those, {old:.2f} on the earlier digits")

# %%
# Probabilities must go to the known classes, so they cannot say "none of these". ``novelty`` can.
# Its threshold comes from usual rows that the grove has not learned.
usual, later = np.array_split(X_test[y_test != 9], 2)
nines = X_test[y_test == 9]
threshold = np.quantile(grove.novelty(usual), 0.9)

_, ax = plt.subplots(figsize=(6.4, 3.6), layout="constrained")
for name, rows in (("known digits", later), ("nines", nines)):
    novelty = grove.novelty(rows)
    print(f"{np.mean(novelty > threshold):.0%} of {name} are flagged")
    ax.hist(novelty, bins=20, density=True, alpha=0.6, label=name)
ax.axvline(threshold, color="black", linestyle=":", label="threshold")
ax.set(xlabel="novelty", yticks=[])
ax.legend(frameon=False)

# %%
# Once someone has labelled a few, the class is known.
grove.partial_fit(X[y == 9][:20], y[y == 9][:20])
print(f"after 20 examples, {np.mean(grove.predict(nines) == 9):.0%} of the nines are right")
plt.show()
