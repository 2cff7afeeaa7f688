"""Learning the experts of a stream again, when they have fallen behind it."""

from collections import deque

import numpy as np

from ..._core import Array
from .._experts import Experts, encode, frequencies
from .._grove import GROWTH, Basis, Grove, Tally
from .._input import n_categories
from .._rows import Rows, canonical, concatenate
from .._training import Task, Trained, train
from ..tree._forest import joined, leaves_under, plant, within_budget
from ._class_order import SMALL_LEAF
from ._drift import CHECK_EVERY, FEWEST_ROWS, challenger_wins, change_point
from ._memory import Memory

_REVIEW_SHARE = 0.25  # of the rows, which must be new for an earlier review; or else so many:
_REVIEW_ROWS = 2048
_WELL_KNOWN = 2048  # rows of a class, after which more in a mixed stream would change little
_UNLIKE_ROWS = 16  # outside the known range, that call for a review
_MARGIN = 2  # times a column's range, on each side, before a value is unlike the known ones
_WATCHED = 2048  # latest rows, among which a change is looked for
_TESTED_SHARE = 1 / 3  # of a challenger's rows: the latest


@np.errstate(over="ignore", invalid="ignore")
def basis_of(sample: Rows, experts: Experts, counts: Array, n_rows: int) -> Basis:
    """A record of experts that have just been learned, from rows like the sample's."""
    low = np.fmin.reduce(sample.values, initial=np.inf)
    high = np.fmax.reduce(sample.values, initial=-np.inf)
    margin = _MARGIN * np.maximum(high - low, 0)
    high += margin
    bins = experts.bins
    high[bins.columns[bins.is_categorical]] = np.diff(bins.starts)[bins.is_categorical] - 2
    return Basis(counts, n_rows, low - margin, high, 0)


def tally_of(rows: Rows, n_classes: int) -> Tally:
    """The classes of these rows."""
    totals = rows.class_weights(n_classes)
    return Tally(np.bincount(rows.labels, minlength=n_classes), totals, frequencies(totals))


def _train(grove: Grove, rows: Rows, tally: Tally, is_held: Array | None) -> Trained:
    seed = grove.seed, grove.n_rows
    task = Task(
        rows, tally.totals, grove.runs.counts, n_categories(grove.schema), grove.settings, seed
    )
    if grove.runs.is_sorted:  # the rows that will contest these leaves are yet to come
        task = task._replace(absorb_below=SMALL_LEAF)
    return deque(train(task, is_held), maxlen=1).pop()


def _adopt(grove: Grove, experts: Experts, memory: Memory, tally: Tally) -> Grove:
    """With new experts, and the log as they read it."""
    log = memory.log.copy(0, memory.size, 0)
    cells, points = encode(log.values, experts.bins, experts.metric)
    memory = memory._replace(log=log._replace(cells=cells, points=points), n_learned=memory.size)
    basis = basis_of(memory.everything(0), experts, tally.counts, grove.n_rows)
    return grove.replace(experts=experts, memory=memory, tally=tally, basis=basis)


def is_due(grove: Grove) -> bool:
    """Whether the metric and the additive model should be learned again."""
    n_known = grove.basis.counts.sum()
    n_new = grove.n_rows - grove.basis.n_rows
    if grove.memory.is_complete and n_new >= (GROWTH - 1) * n_known:
        return True
    if n_new < min(_REVIEW_SHARE * n_known, _REVIEW_ROWS):
        return False
    is_well_known = grove.basis.counts >= _WELL_KNOWN
    if (grove.outgrown_classes & (grove.runs.is_sorted | ~is_well_known)).any():
        return True
    return grove.basis.n_unlike >= _UNLIKE_ROWS


def _replanted(grove: Grove, new: Experts) -> Experts:
    """New experts with the old trees' leaves, carried over to their metric."""
    old = grove.experts
    categories = n_categories(grove.schema)
    trees = []
    for t, root in enumerate(old.forest.roots):
        leaves, _ = leaves_under(old.forest, t, root)
        features = old.metric.to_features(leaves.points / old.forest.stretch[t])
        values = old.metric.features.to_values(features, old.bins, categories)
        # A column that was empty has been read as numbers, even if it holds categories by now.
        values[:, list(categories)] = np.rint(values[:, list(categories)])
        leaves = leaves._replace(points=encode(values, new.bins, new.metric)[1])
        trees.append(plant(leaves, new.forest.stretch[t], grove.settings.max_children))
    forest = within_budget(
        joined(trees), grove.settings.budget(new.metric.width), grove.runs.counts
    )
    return new._replace(forest=forest, voting=new.voting._replace(rates=old.voting.rates))


def review(grove: Grove) -> Grove:
    """Learn from the rows at hand. If they are not all, the trees keep their leaves."""
    rows = canonical(grove.memory.everything(grove.n_rows), grove.seed)
    experts = _train(grove, rows, grove.tally, None).experts
    if not grove.memory.is_complete:
        experts = _replanted(grove, experts)
    return _adopt(grove, experts, grove.memory, grove.tally)


def _challenge(grove: Grove, start: int) -> Grove | None:
    """The grove with experts that know only the log from `start` on, if they predict it better."""
    memory = grove.memory
    n_classes = len(grove.class_numbers)
    latest = memory.logged(start, memory.size, grove.n_rows)
    older = concatenate([memory.sample, memory.logged(0, start, grove.n_rows)])
    # The latest rows say nothing against a class that is not among them.
    kept = older.take(np.bincount(latest.labels, minlength=n_classes)[older.labels] == 0)
    rows = concatenate([kept, latest])
    n_tested = int(_TESTED_SHARE * len(latest.labels))
    is_held = np.arange(len(rows.labels)) >= len(rows.labels) - n_tested
    tally = tally_of(rows, n_classes)
    experts, losses = _train(grove, rows, tally, is_held)
    if not challenger_wins(losses, memory.log.losses[memory.size - n_tested : memory.size]):
        return None
    log = memory.log.copy(start, memory.size, 0)
    log.losses[:] = np.nan
    memory = Memory(kept, True, log, len(log.labels), len(log.labels))
    return _adopt(grove, experts, memory, tally)


def follow_drift(grove: Grove) -> Grove:
    """Start again from the latest rows, if the loss has risen and they alone do better."""
    watch = grove.watch
    memory = grove.memory
    n_rows = grove.n_rows
    if n_rows < watch.next_check:
        return grove
    first = max(memory.size - _WATCHED, 0)
    change = change_point(memory.log.losses[first : memory.size])
    if change is None or memory.size - first - change < FEWEST_ROWS:
        return grove.replace(watch=watch._replace(next_check=n_rows + CHECK_EVERY))
    winner = _challenge(grove, first + change)
    return (winner or grove).replace(watch=watch.after_challenge(n_rows, winner is not None))
