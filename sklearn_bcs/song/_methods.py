"""The default method and the paper's, and the settings that the parameters give them."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

from .._core import Array
from ._experts import Settings
from ._grove import Grove
from ._training import Task, Trained, train, train_as_published
from .stream._update import update, update_as_published
from .tree._growth import UNBOUNDED


class _Method(NamedTuple):
    """How a grove starts and goes on, and what "auto" means. None leaves that to the data."""

    train: Callable[[Task], Iterator[Trained]]
    update: Callable[[Grove, Any, Array, Array], Grove]
    automatic_budget: int | None
    automatic_split: int | None


METHODS = {
    "learned": _Method(train, update, None, None),
    "euclidean": _Method(train_as_published, update_as_published, UNBOUNDED, 2),
}


_SETTING_PARAMETERS = itemgetter(
    "n_estimators",
    "metric",
    "max_children",
    "min_samples_split",
    "merge_threshold",
    "max_nodes",
    "n_jobs",
)


@lru_cache(maxsize=64)
def _settings_of(
    n_trees: int,
    metric: str,
    max_children: int | None,
    min_split: Any,
    threshold: Any,
    max_nodes: Any,
    n_jobs: int | None,
) -> Settings:
    method = METHODS[metric]
    budget = (
        method.automatic_budget
        if max_nodes == "auto"
        else min(int(max_nodes or UNBOUNDED), UNBOUNDED)
    )
    return Settings(
        n_trees=int(n_trees),
        max_children=min(int(max_children or UNBOUNDED), UNBOUNDED),
        min_split=method.automatic_split if min_split == "auto" else int(min_split),
        merge_threshold=None if threshold == "auto" else float(threshold),
        max_nodes=budget,
        n_jobs=n_jobs,
    )


def settings_of(parameters: dict[str, Any]) -> Settings:
    """The settings for an estimator's attributes."""
    return _settings_of(*_SETTING_PARAMETERS(parameters))
