"""The short memory: what the latest rows of a stream say about a row."""

from typing import NamedTuple

import numpy as np

from ..._core import Array, kernel

LENGTH = 256
# One source for each: the rows after which a neighbour counts e times less. The last source has no
# regard for distance, and follows runs of one label.
MEMORIES = 8.0, 80.0, 1.5
N_SOURCES = len(MEMORIES)
DECAY = np.exp(-np.arange(LENGTH)[::-1] / np.array(MEMORIES)[:, None])  # oldest first
SOFTNESS = 1.0  # of the least squared distance, added to each: the nearest row does not rule alone
LEAST_DISTANCE = 1e-4  # squared, where equal rows stand
DOUBT = 0.1  # the share of a source's vote that follows the class frequencies


class Window(NamedTuple):
    """Recent rows, oldest first.

    Attributes
    ----------
    points : float32 of shape (rows, width)
    labels : int32 of shape (rows,)
    weights : float64 of shape (rows,)
    """

    points: Array
    labels: Array
    weights: Array


@kernel(reorder=True)
def ask_window(window: Window, points: Array, stops: Array, prior: Array, into: Array) -> None:
    """Write each source's evidence on each point, from the rows before that point's stop.

    `into` is (sources, rows, classes) and starts at 0. Only its last sources are written.
    """
    nearness = np.empty(LENGTH)
    first = len(into) - N_SOURCES
    for r in range(len(points)):
        start = max(stops[r] - LENGTH, 0)
        n_rows = stops[r] - start
        least = np.inf
        for i in range(n_rows):
            distance = 0.0
            for k in range(points.shape[1]):
                distance += (np.float64(window.points[np.uint64(start + i), k]) - points[r, k]) ** 2
            nearness[i] = distance
            least = min(least, distance)
        floor = SOFTNESS * least + LEAST_DISTANCE
        for i in range(n_rows):
            ratio = floor / (nearness[i] + floor)
            nearness[i] = (ratio * ratio) ** 2
        for i in range(n_rows):
            label = np.uint32(window.labels[start + i])
            for source in range(N_SOURCES):
                weight = window.weights[start + i] * DECAY[source, np.uint64(LENGTH - n_rows + i)]
                into[first + source, r, label] += weight * (
                    nearness[i] if source < N_SOURCES - 1 else 1.0
                )
        for source in range(N_SOURCES if n_rows else 0):
            total = 1e-300
            for k in range(len(prior)):
                total += into[first + source, r, k]
            for k in range(len(prior)):
                into[first + source, r, k] = np.log(
                    (1 - DOUBT) * into[first + source, r, k] / (total * prior[k]) + DOUBT
                )
