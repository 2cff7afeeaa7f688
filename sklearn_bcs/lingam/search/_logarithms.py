"""Whether a table's effects multiply, as those of concentrations or incomes often do.

Noise then grows with the values, and a few large rows decide every comparison. Which variable
causes which does not depend on the scale, so the graph is better sought among the logarithms.
"""

import numpy as np

from ..._core import Array
from ..preprocessing._columns import LEAST_ROWS, SOME_ROWS, some_rows
from ..preprocessing._sample import Sample
from ._density import entropy
from ._equations import family, fit_equations

# Nats a row by which a normal density must fit a column's logarithm better. A lognormal column
# gains as much if its deviation is about 40% of its mean.
_LEAST_GAIN = 0.1


def skewed_columns(columns: Array, two_valued: Array) -> Array:
    """The positions of the positive columns with a long upper tail, if most columns are such."""
    p, n = columns.shape
    positive = np.flatnonzero((np.fmin.reduce(columns, axis=1) > 0) & ~two_valued)
    if 2 * len(positive) <= p:
        return positive[:0]
    some = columns[:, some_rows(n, SOME_ROWS)]
    skewed = [i for i in positive if _gain_of_logarithm(some[i]) > _LEAST_GAIN]
    return np.array(skewed if 2 * len(skewed) > p else [], np.int64)


def _gain_of_logarithm(column: Array) -> float:
    """Box and Cox's (1964) log-likelihood ratio of the powers 0 and 1, for each row."""
    values = column[column == column]
    logarithms = np.log(values)
    if len(values) < LEAST_ROWS or not np.ptp(logarithms):
        return 0.0
    return float(np.log(values.std() / logarithms.std()) - logarithms.mean())


def disturbance_entropy(sample: Sample, parents: Array, counted: Array) -> float:
    """Minus the mean log-likelihood of the `counted` variables' equations, in their own units."""
    disturbances = fit_equations(sample, parents).disturbances
    nats = 0.0
    for i in np.flatnonzero(counted).tolist():
        weights = sample.weights_with(family(parents, i))
        if weights.sum() < LEAST_ROWS:  # the conditional means must then do
            weights = sample.weights
        nats += entropy(disturbances[i], weights, float(weights.sum()), sample.rounding[i])
        nats += np.log(sample.scale[i])
    return nats
