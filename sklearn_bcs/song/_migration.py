"""Today's fitted form, from the state that earlier releases saved."""

from itertools import count
from typing import Any

import numpy as np

from .._core import Array, Header
from .._core.saving import unpack
from .._tables import Schema
from ._blend import VOTE, Blend
from ._classes import Classes
from ._experts import Experts
from ._grove import Grove
from ._memory import Log, Memory
from ._rows import Rows, hash_keys
from ._settings import settings_of
from .additive._additive import Additive
from .additive._bins import Bins, with_spare
from .metric._metric import Features, Metric
from .tree._nodes import Forest
from .tree._votes import Voting, doubt_of

State = dict[str, Any]

_FORMAT_1_FIELDS = {
    *("_buffer", "_clock", "_credit", "_forest", "_history", "_losses", "_metric", "_n_waiting"),
    *("_seed", "_usual", "_usual_classes", "_waiting", "merge_threshold_", "min_samples_split_"),
}


def _with_grove(state: State, experts: Experts, **fields: Any) -> State:
    n_rows = int(experts.classes.counts.sum())
    grove = Grove(time_columns=[], experts=experts, n_rows=n_rows, n_fitted=n_rows, **fields)
    return state | {"_fitted": Grove.from_fields(**vars(grove)), "drifts_": np.empty(0, np.int64)}


def _forest_of_format_1(saved: tuple[Array, ...], counts: Array, clock: int) -> Forest:
    points, nodes, totals, stretch = saved
    sizes = totals[:, 1]
    is_used = np.arange(nodes.shape[1]) < sizes[:, None]
    _, n_children, label, n_rows, stamps = nodes[is_used].T
    is_leaf = label >= 0
    # Stamps counted all rows, where today's count those of the leaf's class.
    stamps = (stamps[is_leaf] + 1) / max(clock, 1) * counts[label[is_leaf]]
    fields = {"n_children": n_children, "label": label, "count": n_rows, "weight": n_rows}
    return Forest.from_fields(points[is_used], sizes, stretch, stamps, **fields)


def _rows_of_format_1(state: State, metric: Metric, bins: Bins, forest: Forest) -> Rows:
    batches = [state["_buffer"][:2], *state["_waiting"]]
    values, labels = map(np.concatenate, zip(*batches, strict=True))
    if not len(labels):  # the paper's settings kept none: the first tree's leaves stand in
        leaves = np.flatnonzero(forest.nodes["label"][: forest.sizes[0]] >= 0)
        values = metric.features.to_values(metric.to_features(forest.points[leaves]), bins, {})
        labels = forest.nodes["label"][leaves]
    ones = np.ones(len(labels))
    return Rows(values, labels.astype(np.int32), ones, np.nan * ones, hash_keys(values, 0))


def from_format_1(state: State) -> State:
    """The estimator's attributes, from those of release 0.1.0."""
    centre, width, mixing, is_learned = state["_metric"]
    n_columns = len(centre)
    _, _, _, *of_each_class = state["_history"]
    counts = np.array(of_each_class)
    n_classes = len(counts)
    forest = _forest_of_format_1(state["_forest"], counts, state["_clock"])
    bins = Bins.of(n_columns, {}, {})
    features = Features.of_numbers(np.arange(n_columns), centre, width, bool(is_learned))
    metric = Metric.invertible(features, mixing, np.ones(n_columns))
    rows = _rows_of_format_1(state, metric, bins, forest)
    if is_learned:
        spread = features.compute(rows.values, bins, bins.locate(rows.values)).std(axis=0)
        metric = metric._replace(spread=np.where(spread > 0, spread, 1))
    doubt = doubt_of(len(forest.roots)) if is_learned else 0.0
    # That release spread the doubt evenly. The next batch brings in the classes' frequencies.
    even = np.full(n_classes, 1 / n_classes)
    experts = Experts(
        classes=Classes.of(counts, counts.astype(np.float64))._replace(prior=even),
        bins=bins,
        additive=Additive.zero(bins, n_classes),
        metric=metric,
        forest=forest,
        voting=Voting(
            int(state["min_samples_split_"]), bool(is_learned), doubt, np.ones(n_classes)
        ),
        blend=Blend.before_any_row((1.0,)),
        merge_threshold=state["merge_threshold_"],
        usual=bins.usual_range(rows.values, settings_of(state).margin),
    )
    memory = Memory.of(rows, metric.width)
    is_complete = memory.is_complete and len(rows.labels) == counts.sum()
    return _with_grove(
        {name: value for name, value in state.items() if name not in _FORMAT_1_FIELDS},
        experts,
        schema=Schema.of_numbers(Header.of(state.get("feature_names_in_"), n_columns)),
        class_numbers=np.arange(n_classes),
        log_class_weights=np.zeros(n_classes),
        memory=memory._replace(is_complete=bool(is_complete)),
        settings=settings_of(state),
        seed=state["_seed"],
    )


def _bins_of_format_2(saved: State) -> tuple[Bins, Array]:
    """The bins, and for each the one that it was part of. A code was with missing values."""
    starts = saved["starts"]
    edges = {}
    n_categories = {}
    for c, j in enumerate(saved["columns"].tolist()):
        floors = saved["floors"][starts[c] + 2 : starts[c + 1]]
        if saved["is_categorical"][c]:
            n_categories[j] = next(n for n in count() if with_spare(n) == len(floors))
        else:
            edges[j] = floors
    sentinels = saved["sentinels"]
    codes = {j: sentinels[[j]] for j in edges if not np.isnan(sentinels[j])}
    bins = Bins.of(len(sentinels), edges, n_categories, codes)
    former = np.zeros(bins.starts[-1], np.int64)
    for c, j in enumerate(bins.columns.tolist()):
        n_states = bins.n_states[c]
        if j in edges:
            ceilings = np.append(bins.edges[c, : n_states - 1], np.inf)
            former[bins.own(c)][1:] = 1 + np.searchsorted(edges[j], ceilings)
        else:
            former[bins.own(c)][:-1] = 1 + np.arange(n_states)
    return bins, starts[bins.terms] + former * ~bins.is_code


def _weights_of_format_2(saved: State) -> Array:
    """Those that its predictions used, by that release's rules."""
    steady = saved["experts"]["blend"]["weights"]
    runs = saved["runs"]
    length = runs["length"]
    is_long = length > 32 and length * runs["n_returns"] >= 16 * (runs["counts"].sum() - length)
    if is_long or not runs["n_returns"]:  # the stream was sorted by class
        has_grown = saved["tally"]["counts"] >= 5 * saved["basis"]["counts"] + 16
        return np.array([max(steady[VOTE], 1)] if has_grown.any() else steady)
    may_forget = saved["settings"]["max_nodes"] != np.iinfo(np.int32).max
    leans_on_window = may_forget and saved["watch"]["lead"] > 2
    return np.array(saved["watch"]["blend"]["weights"] if leans_on_window else steady)


def _experts_of_format_2(saved: State) -> Experts:
    old = saved["experts"]
    tally = saved["tally"]
    bins, former = _bins_of_format_2(old["bins"])
    intercepts, effects, variances = unpack(old["additive"])
    features = unpack(old["metric"]["features"])
    tables = {
        c: features.codes[features.shifts[features.coded == c] + former[bins.own(c), None]]
        for c in np.unique(features.coded).tolist()
    }
    metric = Metric(
        features.with_codes(bins, tables),
        *(old["metric"][name] for name in ("mixing", "unmixing", "origin", "spread")),
    )
    forest = unpack(old["forest"])
    # Stamps counted a class's rows since the stream began, and today's since the last drift.
    shares = tally["counts"] / np.maximum(saved["runs"]["counts"], 1)
    forest.nodes["stamp"] *= shares[np.maximum(forest.nodes["label"], 0)]
    return Experts(
        classes=Classes.of(tally["counts"], tally["totals"])._replace(prior=tally["prior"]),
        bins=bins,
        additive=Additive(intercepts, effects[former], variances[former]),
        metric=metric,
        forest=forest,
        voting=unpack(old["voting"]),
        blend=Blend.before_any_row(tuple(_weights_of_format_2(saved))),
        merge_threshold=old["merge_threshold"],
        usual=np.array([saved["basis"]["low"], saved["basis"]["high"]]),
    )


def _memory_of_format_2(saved: State) -> Memory:
    old = saved["sample"]
    no_groups = np.full(len(old["labels"]), np.nan)
    values = np.array(old["values"], np.float64)
    sample = Rows(values, old["labels"], old["weights"], no_groups, old["keys"])
    old = saved["log"]
    losses = np.full((saved["size"], 2), np.nan)
    log = Log(old["values"], old["labels"], old["weights"], losses[:, 0], old["points"], losses)
    return Memory(sample, saved["is_complete"], log, saved["size"], saved["n_learned"])


def from_format_2(state: State) -> State:
    """The same for release 0.2.0, which took labels to come at once."""
    saved = state["_fitted"]
    state = unpack({name: value for name, value in state.items() if name != "_fitted"})
    at_fit = state | state["_fitted_parameters"]
    return _with_grove(
        state,
        _experts_of_format_2(saved),
        schema=unpack(saved["schema"]),
        class_numbers=saved["class_numbers"],
        log_class_weights=saved["log_class_weights"],
        memory=_memory_of_format_2(saved["memory"]),
        settings=settings_of(at_fit | {"label_delay": 0}),
        seed=saved["seed"],
    )
