"""The estimator's parameters as learning uses them."""

from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

from .._core import saved_as
from .tree._growth import UNBOUNDED

# The automatic budget: nodes of a tree, fewer for wide points, within these bounds.
_BUDGET_CELLS = 2**19
_BUDGET_BOUNDS = 2**13, 2**15
_ROWS_FOR_A_NODE = 32  # of the budget, in a fit, and within these bounds if it is automatic
_ROW_BOUNDS = 2**17, 2**20
_MARGINS = 0.25, 2.0  # without a bound on the nodes, and with one
_USUAL_DELAY = 600  # rows, for label_delay="auto"; a longer one would hardly change the weights


@saved_as("song.settings")
class Settings(NamedTuple):
    """None stands for "auto". `is_published` is the paper's method: a plain Euclidean vote."""

    n_trees: int
    is_published: bool
    max_children: int
    min_split: int | None
    merge_threshold: float | None
    max_nodes: int | None
    label_delay: int | None
    n_jobs: int | None

    @property
    def may_forget(self) -> bool:
        """Whether rows may be left out or dropped."""
        return self.max_nodes != UNBOUNDED

    @property
    def delay(self) -> int:
        """The rows between a prediction and its label."""
        return _USUAL_DELAY if self.label_delay is None else self.label_delay

    @property
    def asks_window(self) -> bool:
        """Whether the latest rows get a vote of their own."""
        return self.label_delay is not None and self.may_forget

    @property
    def margin(self) -> float:
        """How many times a column's range a value may lie outside it, before it calls for a refit.

        Such rows drag the nodes away from older ones, which an unbounded grove must still find.
        """
        return _MARGINS[self.may_forget]

    def budget(self, width: int) -> int:
        """The most nodes of a tree whose points have this width."""
        fewest, most = _BUDGET_BOUNDS
        return self.max_nodes or min(max(_BUDGET_CELLS // width, fewest), most)

    def most_rows(self, n_columns: int) -> int:
        """The most rows that a fit learns from. More could not show in trees within the budget."""
        fewest, most = _ROW_BOUNDS
        if not self.may_forget:
            return UNBOUNDED
        if self.max_nodes:
            return max(_ROWS_FOR_A_NODE * self.max_nodes, fewest)
        return min(max(_ROWS_FOR_A_NODE * (_BUDGET_CELLS // n_columns), fewest), most)


_PARAMETERS = itemgetter(
    "n_estimators",
    "metric",
    "max_children",
    "min_samples_split",
    "merge_threshold",
    "max_nodes",
    "label_delay",
    "n_jobs",
)


def _bound(most: int | None) -> int:
    return min(int(most or UNBOUNDED), UNBOUNDED)


@lru_cache(maxsize=64)
def _resolve(
    n_trees: int,
    metric: str,
    max_children: int | None,
    min_split: Any,
    threshold: Any,
    max_nodes: Any,
    label_delay: Any,
    n_jobs: int | None,
) -> Settings:
    is_published = metric == "euclidean"
    automatic_split, automatic_budget = (2, UNBOUNDED) if is_published else (None, None)
    return Settings(
        n_trees=int(n_trees),
        is_published=is_published,
        max_children=_bound(max_children),
        min_split=automatic_split if min_split == "auto" else int(min_split),
        merge_threshold=None if threshold == "auto" else float(threshold),
        max_nodes=automatic_budget if max_nodes == "auto" else _bound(max_nodes),
        label_delay=None if label_delay == "auto" else int(label_delay),
        n_jobs=n_jobs,
    )


def settings_of(parameters: dict[str, Any]) -> Settings:
    """The settings for an estimator's attributes."""
    return _resolve(*_PARAMETERS(parameters))
