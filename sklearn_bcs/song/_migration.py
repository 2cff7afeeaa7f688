"""Today's fitted form, from the state that release 0.1.0 saved."""

from typing import Any

import numpy as np

from .._core import Array, Header
from .._tables import Schema
from ._blend import VOTE_ALONE, Blend
from ._experts import Experts, Settings
from ._grove import Grove, Tally
from ._rows import Rows, hash_keys
from .additive._additive import Additive
from .additive._bins import Bins
from .metric._metric import Features, Metric
from .stream._class_order import Runs
from .stream._drift import Watch
from .stream._memory import Memory
from .stream._refit import basis_of
from .tree._nodes import Forest
from .tree._votes import Voting

_NODE_COLUMNS = "first", "n_children", "label", "count", "stamp"
_FIRST_CLASS_COUNT = 3  # in the saved history
_DOUBT = 0.4
_REPLACED = {
    *("_buffer", "_clock", "_credit", "_forest", "_history", "_losses", "_metric", "_n_waiting"),
    *("_seed", "_usual", "_usual_classes", "_waiting", "merge_threshold_", "min_samples_split_"),
}


def _forest(saved: tuple[Array, ...], counts: Array, clock: int) -> Forest:
    points, nodes, totals, stretch = saved
    sizes = totals[:, 1]
    is_used = np.arange(nodes.shape[1]) < sizes[:, None]
    fields = dict(zip(_NODE_COLUMNS, nodes[is_used].T, strict=True))
    del fields["first"]
    is_leaf = fields["label"] >= 0
    # Stamps counted all rows, where today's count those of the leaf's class.
    stamps = (fields.pop("stamp")[is_leaf] + 1) / max(clock, 1) * counts[fields["label"][is_leaf]]
    return Forest.from_fields(
        points[is_used], sizes, stretch, stamps, weight=fields["count"], **fields
    )


def _remembered_rows(state: dict[str, Any], metric: Metric, bins: Bins, forest: Forest) -> Rows:
    batches = [state["_buffer"][:2], *state["_waiting"]]
    values, labels = map(np.concatenate, zip(*batches, strict=True))
    if not len(labels):  # the paper's settings kept none: the first tree's leaves stand in
        leaves = np.flatnonzero(forest.nodes["label"][: forest.sizes[0]] >= 0)
        values = metric.features.to_values(metric.to_features(forest.points[leaves]), bins, {})
        labels = forest.nodes["label"][leaves]
    return Rows(values, labels.astype(np.int32), np.ones(len(labels)), hash_keys(values, 0))


def _grove(state: dict[str, Any], settings: Settings) -> Grove:
    centre, width, mixing, is_learned = state["_metric"]
    n_columns = len(centre)
    counts = np.array(state["_history"][_FIRST_CLASS_COUNT:])
    n_classes = len(counts)
    forest = _forest(state["_forest"], counts, state["_clock"])
    bins = Bins.of(np.full(n_columns, np.nan), {}, {})
    features = Features.of_numbers(np.arange(n_columns), centre, width, bool(is_learned))
    metric = Metric.invertible(features, mixing, np.ones(n_columns))
    rows = _remembered_rows(state, metric, bins, forest)
    if is_learned:
        spread = features.compute(rows.values, bins, bins.locate(rows.values)).std(axis=0)
        metric = metric._replace(spread=np.where(spread > 0, spread, 1))
    doubt = _DOUBT / (len(forest.roots) + 4) if is_learned else 0.0
    voting = Voting(int(state["min_samples_split_"]), bool(is_learned), doubt, np.ones(n_classes))
    blend = Blend.before_any_row(VOTE_ALONE)
    experts = Experts(
        bins,
        Additive.zero(bins, n_classes),
        metric,
        forest,
        voting,
        blend,
        state["merge_threshold_"],
    )
    memory = Memory.of(rows, 0, metric.width)
    is_complete = memory.is_complete and len(rows.labels) == counts.sum()
    return Grove.from_fields(
        schema=Schema.of_numbers(Header.of(state.get("feature_names_in_"), n_columns)),
        class_numbers=np.arange(n_classes),
        log_class_weights=np.zeros(n_classes),
        experts=experts,
        # That release spread the doubt evenly. The next batch brings in the classes' frequencies.
        tally=Tally(counts, counts.astype(np.float64), np.full(n_classes, 1 / n_classes)),
        basis=basis_of(memory.sample, experts, counts, int(counts.sum())),
        memory=memory._replace(is_complete=bool(is_complete)),
        runs=Runs.shuffled(counts),
        watch=Watch.beside(blend),
        settings=settings,
        seed=state["_seed"],
    )


def migrate(state: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """The estimator's attributes: its parameters, what it shows, and the grove."""
    kept = {name: value for name, value in state.items() if name not in _REPLACED}
    return kept | {"_fitted": _grove(state, settings)}
