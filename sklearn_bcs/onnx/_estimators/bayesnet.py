"""CollaborativeBNClassifier as a graph. It holds rows only if it stores a history."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..._core import Array
from ...bayesnet import CollaborativeBNClassifier
from ...bayesnet._fitted import Fitted
from .._graph import DOUBLE, INT64, GraphBuilder, Tensor
from .._labels import portable
from .._tables import codes, encode, find_bins, hour, weekday
from .bayesnet_history import Past, given_past, history_cells, with_history
from .bayesnet_network import Chunk, NetworkGraph

_CHUNK_CELLS = 2**17  # of the largest intermediate value, so that it stays in the cache
_MOST_CHUNK_ROWS = 2048


class GivenHistory(NamedTuple):
    """Earlier rows as inputs: their columns, their joint classes, and each row's span of them."""

    columns: list[Tensor]
    labels: str
    spans: str


def _in_order(fitted: Fitted, variables: set[int]) -> list[int]:
    """Those with categories, then the numeric ones."""
    numeric = fitted.population.coding.binning.numeric
    return sorted(variables - {-1}, key=lambda v: (numeric[v], v))


def _used_variables(fitted: Fitted) -> list[int]:
    """The variables that a prediction reads."""
    population = fitted.population
    alternatives = population.coding.alternatives
    used = population.network.shared.used_variables() | fitted.models.lookups.used_variables()
    views = population.network.views
    used = {v for v in used if v < views.n_context} | set(views.variables)
    used.update(population.imputer.variables.tolist())
    used.update(alternatives.variables[alternatives.scales > 0].tolist())
    used.update(alternatives.available.tolist())
    if fitted.history is not None:
        used.update(fitted.history.channels.situations.tolist())
        used.update(fitted.history.catalogue.cues.variables.tolist())
        used.add(fitted.layout.time_variable)
    return _in_order(fitted, used)


def _values(g: GraphBuilder, fitted: Fitted, inputs: list[Tensor], used: list[int]) -> str:
    """Each row's user, then the values of the used variables."""
    layout = fitted.layout
    if layout.user < 0:
        parts = [g.filled(1.0, inputs[0].name, 1)]
    else:
        parts = [g.cast(codes(g, fitted.schema, inputs, layout.user), DOUBLE)]
    if columns := [layout.sources[v] for v in used if v < len(layout.columns)]:
        parts.append(encode(g, fitted.schema, inputs, columns))
    for v in used[len(columns) :]:
        seconds = encode(g, fitted.schema, inputs, [layout.sources[v]])
        is_hour = v < len(layout.columns) + len(layout.clocks)
        parts.append(hour(g, seconds) if is_hour else weekday(g, seconds))
    return g.Concat(*parts, axis=1)


def _states(g: GraphBuilder, fitted: Fitted, used: list[int], values: str) -> str:
    """Each row's user, then the states of the used variables."""
    binning = fitted.population.coding.binning
    numeric = [v for v in used if binning.numeric[v]]
    coded = used[: len(used) - len(numeric)]
    given = g.Slice(values, [0], [1 + len(coded)], [1])
    if coded:
        missing = binning.missing_states[coded]
        # A column that had only missing values has no states, and may hold any number.
        most = np.append(np.inf, binning.n_states[coded] - (missing > 0))
        is_known = g.And(g.LessOrEqual(given, most), g.GreaterOrEqual(given, 1.0))
        otherwise = g.Mul(g.cast(g.IsNaN(given), DOUBLE), np.append(0.0, missing))
        given = g.Where(is_known, given, otherwise)
    parts = [g.cast(given, INT64)]
    if numeric:
        numbers = g.Slice(values, [1 + len(coded)], [1 + len(used)], [1])
        parts.append(g.Where(g.IsNaN(numbers), 0, find_bins(g, numbers, binning.edges[numeric])))
    return g.Concat(*parts, axis=1)


def _joint(
    fitted: Fitted, used: list[int], given: Past | None, g: GraphBuilder, values: str
) -> str:
    """The probabilities of the joint classes, for a chunk of rows.

    With `given` rows, the last two columns are each row's span of them.
    """
    if given is not None:
        ends = (g.cast(g.Gather(values, [k], axis=1), INT64) for k in (-2, -1))
        starts, stops = (g.Add(end, 1) for end in ends)
        given = given._replace(starts=starts, stops=stops)
    chunk = Chunk(values, _states(g, fitted, used, values), used)
    probabilities = NetworkGraph(g, fitted, used).predict(g, chunk)
    coding = fitted.population.coding
    if fitted.history is not None:
        return with_history(g, fitted, chunk, probabilities, given)
    if coding.targets == sorted(coding.targets):
        return probabilities
    return g.Gather(probabilities, coding.outcomes, axis=1)


def _chunk_rows(fitted: Fitted, is_given: bool) -> int:
    models = fitted.models
    network = fitted.population.network
    n_neighbours = np.count_nonzero(models.weights) / models.n_models
    n_terms = network.shared.starts.shape[1] + n_neighbours * (models.lookups.starts.shape[1] + 1)
    cells = network.width * n_terms + history_cells(fitted, is_given)
    return min(int(_CHUNK_CELLS / cells) + 1, _MOST_CHUNK_ROWS)


def outputs(model: CollaborativeBNClassifier) -> list[Tensor]:
    """What `convert` returns."""
    targets = model._fitted.targets
    suffixes = [""] if model.n_outputs_ == 1 else [f"_{k}" for k in range(model.n_outputs_)]
    results = []
    for suffix, classes in zip(suffixes, targets.classes, strict=True):
        results.append(Tensor(f"label{suffix}", portable(classes).dtype, None))
        results.append(Tensor(f"probabilities{suffix}", DOUBLE, len(classes)))
    if model.n_outputs_ == 1:
        return results
    joint = [label._replace(name=f"joint_{label.name}") for label in results[::2]]
    return [*results, *joint, Tensor("joint_probabilities", DOUBLE, targets.n_joint)]


def thresholds(model: CollaborativeBNClassifier) -> dict[int, Array]:
    """The bin edges of each numeric column."""
    binning = model._fitted.population.coding.binning
    return {
        j: binning.edges[v, : binning.n_states[v] - 1]
        for v, j in enumerate(model._fitted.layout.columns)
        if binning.numeric[v] and binning.n_states[v] > 1
    }


def convert(
    g: GraphBuilder,
    model: CollaborativeBNClassifier,
    inputs: list[Tensor],
    history: GivenHistory | None = None,
) -> list[str]:
    """Add the model's nodes."""
    fitted = model._fitted
    targets = fitted.targets
    used = _used_variables(fitted)
    values = Tensor(_values(g, fitted, inputs, used), DOUBLE, 1 + len(used))
    past = None
    if history is not None:
        assert fitted.history is not None
        situations = fitted.history.channels.situations.tolist()
        read = _in_order(fitted, {fitted.layout.time_variable, *situations})
        past = given_past(
            g, fitted, _values(g, fitted, history.columns, read), read, history.labels
        )
        with_spans = g.Concat(values.name, g.cast(history.spans, DOUBLE), axis=1)
        values = Tensor(with_spans, DOUBLE, 3 + len(used))
    size = _chunk_rows(fitted, past is not None)
    joint = g.in_chunks(values, size, targets.n_joint, partial(_joint, fitted, used, past))
    labels = [portable(classes) for classes in targets.classes]
    best = g.first_best(joint)
    if len(labels) == 1:
        return [g.Gather(labels[0], best), joint]
    results = []
    joint_labels = []
    for classes, code in zip(
        labels, np.indices(targets.shape).reshape(len(labels), -1), strict=True
    ):
        marginal = g.MatMul(joint, g.cast(g.Equal(code[:, None], np.arange(len(classes))), DOUBLE))
        results += [g.Gather(classes, g.first_best(marginal)), marginal]
        joint_labels.append(g.Gather(classes, g.Gather(code, best)))
    return [*results, *joint_labels, joint]
