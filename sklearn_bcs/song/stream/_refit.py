"""Learning the experts of a stream again, when they have fallen behind it."""

import numpy as np

from ..._core import Steps
from .._classes import Classes
from .._experts import Experts, points_of
from .._grove import Grove
from .._holdout import folds, in_spells
from .._input import n_categories
from .._memory import Memory
from .._rows import Rows, canonical, draw
from .._training import Task, train
from ..tree._forest import joined, leaves_under, plant, within_budget
from ._trials import MOST_WAITING

# Of a class's rows between fits. Those fits are most of a young stream's time.
_GROWTH = 4
_WELL_KNOWN = 2048  # rows, after which more of a class would change little
_NEW_SHARE = 0.25  # of the rows, or else _WELL_KNOWN, must have come since the last fit
_YOUNG_SHARE = 1 / 16  # of the rows, or else _WELL_KNOWN, may be of young classes
_FEWEST_ROWS = 16  # that call for a fit: of a class, or outside the known range


def is_due(grove: Grove) -> bool:
    """Whether the metric and the additive model should be learned again."""
    classes = grove.experts.classes
    n_known = classes.fitted.sum()
    n_new = grove.n_rows - grove.n_fitted
    if grove.young is not None:
        n_young = (classes.counts - classes.fitted) @ grove.young
        if n_young >= min(max(_YOUNG_SHARE * n_known, _FEWEST_ROWS), _WELL_KNOWN):
            return True
    has_rivals = np.count_nonzero(classes.counts) > 1
    if has_rivals and classes.is_one_alone():  # the additive model learns nothing from its rows
        return bool(n_new >= 2 * _YOUNG_SHARE * n_known)
    if n_new < min(_NEW_SHARE * n_known, _WELL_KNOWN):
        return False
    has_grown = classes.counts >= _GROWTH * classes.fitted + _FEWEST_ROWS
    have_all_grown = n_known * _GROWTH <= n_new < _WELL_KNOWN  # though each class may have few rows
    is_outgrown = have_all_grown or (has_grown & (classes.fitted < _WELL_KNOWN)).any()
    return bool(is_outgrown or grove.n_unlike >= _FEWEST_ROWS)


def task_of(grove: Grove, rows: Rows, classes: Classes) -> Task:
    """To learn rows again, with the grove's settings."""
    seed = grove.seed, grove.n_rows
    return Task(rows, classes, n_categories(grove.schema), grove.settings, seed)


def adopt(grove: Grove, experts: Experts, memory: Memory) -> Grove:
    """With new experts, and the log as they read it."""
    log = memory.log.copy(0, memory.size, 0)
    log = log._replace(points=points_of(log.values, experts.bins, experts.metric))
    memory = memory._replace(log=log)
    return grove.replace(experts=experts, memory=memory, n_fitted=grove.n_rows, n_unlike=0)


def _replanted(grove: Grove, new: Experts) -> Steps[Experts]:
    """New experts with the old trees' leaves, carried over to their metric."""
    old = grove.experts
    categories = n_categories(grove.schema)
    padding = (0, 0), (0, grove.n_columns - len(old.bins.places))  # for a late column of times
    trees = []
    for t, root in enumerate(old.forest.roots):
        leaves, _ = leaves_under(old.forest, t, root)
        features = old.metric.to_features(leaves.points / old.forest.stretch[t])
        values = old.metric.features.to_values(features, old.bins, categories)
        yield
        values = np.pad(values, padding, constant_values=np.nan)
        # A column that was empty has been read as numbers, even if it holds categories by now.
        values[:, list(categories)] = np.rint(values[:, list(categories)])
        leaves = leaves._replace(points=points_of(values, new.bins, new.metric))
        trees.append(plant(leaves, new.forest.stretch[t], grove.settings.max_children))
        yield
    budget = grove.settings.budget(new.metric.width)
    forest = within_budget(joined(trees), budget, old.classes.counts)
    return new._replace(forest=forest, voting=new.voting._replace(rates=old.voting.rates))


def refit(grove: Grove) -> Steps[Grove]:
    """Learn from the rows at hand. If they are not all, the trees keep their leaves."""
    memory = grove.memory
    rows = memory.before(memory.size, grove.n_rows)
    classes = grove.experts.classes
    if not memory.is_complete and (classes.counts * ~classes.are_arriving()).any():
        # Or else whatever sets the latest rows apart would pass for a sign of the latest classes.
        rows = rows.take(draw(rows.labels, rows.keys, len(memory.sample.labels), classes.counts))
    if grove.settings.delay > MOST_WAITING and grove.settings.may_forget and grove.young is None:
        rows = rows._replace(groups=in_spells(rows))
    rows = canonical(rows, grove.seed)
    yield
    experts, _ = yield from train(task_of(grove, rows, classes), folds(rows)[:1])
    if not memory.is_complete:
        experts = yield from _replanted(grove, experts)
    yield
    if grove.young is not None:  # what trials said of a choice among other classes is void
        grove = adopt(grove, experts, memory).replace(stale=None)
        grove.memory.log.losses[:] = np.nan
        return grove
    if grove.experts.blend.is_tried:  # on rows that were more like the next than any held out
        experts = experts._replace(blend=grove.experts.blend)
    return adopt(grove, experts, memory)
