"""One pass over the data, for a uniform sample and rows of each category and class."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from dask import delayed

from .._core import Array
from .._tables import CODES, TEXT, key_of, read_table
from .._tables.kinds import infer_kind
from ._graph import tree_reduce
from ._rows import KEY, POSITION

# Rows kept of each category and class, so that a model can tell what goes with a rare one.
_EXAMPLES_OF_A_VALUE = 10
_MOST_EXAMPLES_SHARE = 0.25  # of the sample, for all columns together
# The sample has at least this many users, if the data has, so that none of them speaks for all.
_FEWEST_USERS = 20
# Where users are too few to fill the sample, it is filled with runs of their earlier rows: enough
# runs to cover every season, each long enough that most rows have their true past.
_N_FILLING_RUNS = 100
_N_LARGEST_USERS = 8  # counted in each partition, to find one that no task could hold


@dataclass(frozen=True)
class Sampling:
    """How rows are sampled.

    Attributes
    ----------
    n_rows : int
        The sample's size.
    seed : int
    features : dict
        The joined frame's columns whose categories should all be seen, if they hold any, and the
        user's name for each.
    categorical : list of str
        Those that were declared to hold categories.
    targets : list of str
        The columns of classes, every one of which must be seen.
    user : str, or None
        The column of users or series, if whole ones are sampled.
    user_name : str or int
        That column as the user knows it.
    run_length : int
        Without users, how many consecutive rows are sampled together.
    """

    n_rows: int
    seed: int
    features: dict[str, str | int]
    categorical: list[str]
    targets: list[str]
    user: str | None = None
    user_name: str | int = ""
    run_length: int = 1


class Survey(NamedTuple):
    """What is known of some partitions."""

    n_rows: int
    sample: pd.DataFrame  # the rows with the smallest keys
    examples: pd.DataFrame  # some rows with each category and class, or number in a column
    largest_users: pd.Series  # at least this many rows, by the user's id

    @property
    def is_complete(self) -> bool:
        """Whether the sample is all of the data."""
        return len(self.sample) == self.n_rows

    @property
    def n_keys(self) -> int:
        """About how many users there are, from how far the sample's keys reach."""
        keys = self.sample[KEY]
        share = (int(keys.max()) + 2**63 + 1) / 2**64
        return int(min(keys.nunique() / share, self.n_rows))


def _user_ids(rows: pd.DataFrame, sampling: Sampling) -> tuple[Array, Array]:
    """The distinct ids as text, the same whatever a partition's type; and each row's among them."""
    distinct, positions = read_table(rows[[sampling.user]]).column(0).levels()
    ids = [key_of(cell, TEXT, sampling.user_name) or "" for cell in distinct]
    return np.array(ids, dtype=object), positions


def _mixed(keys: Array, seed: int) -> Array:
    # pandas takes no seed for integers, so the seed goes in between two rounds of its hash.
    mixed = pd.util.hash_array(pd.util.hash_array(keys) ^ np.uint64(seed))
    return np.asarray(mixed.view(np.int64))


def with_keys(rows: pd.DataFrame, sampling: Sampling) -> pd.DataFrame:
    """A joined partition with its `KEY` column."""
    keys = (rows[POSITION].to_numpy() // sampling.run_length).astype(np.uint64)
    if sampling.user is not None and len(rows):
        ids, positions = _user_ids(rows, sampling)
        has_user = (ids != "")[positions]  # the others belong together no more than any two rows
        keys = np.where(has_user, pd.util.hash_array(ids)[positions], keys)
    return rows.assign(**{KEY: _mixed(keys, sampling.seed)})


def _random_runs(positions: Array, n_wanted: int, sampling: Sampling) -> Array:
    """The indices of `n_wanted` of these positions, in runs that every partition ranks alike."""
    runs = positions // max(sampling.n_rows // _N_FILLING_RUNS, 1)
    return np.lexsort((positions, _mixed(runs, sampling.seed)))[:n_wanted]


def _by_key(rows: pd.DataFrame) -> Array:
    """The order in which rows are drawn. A user gives their last rows first."""
    return np.lexsort((-rows[POSITION].to_numpy(), rows[KEY].to_numpy()))


def _smallest_keys(rows: pd.DataFrame, sampling: Sampling) -> pd.DataFrame:
    """Users or runs, by key, until the sample is full."""
    if len(rows) <= sampling.n_rows:
        return rows
    positions = rows[POSITION].to_numpy()
    order = _by_key(rows)
    keys = rows[KEY].to_numpy()[order]
    rank_in_user = np.arange(len(keys)) - np.searchsorted(keys, keys)
    is_recent = rank_in_user < max(sampling.n_rows // _FEWEST_USERS, sampling.run_length)
    chosen = order[is_recent][: sampling.n_rows]
    if len(chosen) < sampling.n_rows:
        earlier = order[~is_recent]
        filling = _random_runs(positions[earlier], sampling.n_rows - len(chosen), sampling)
        chosen = np.append(chosen, earlier[filling])
    return rows.iloc[np.sort(chosen)]


def _discrete_columns(rows: pd.DataFrame, sampling: Sampling) -> dict[str, Array]:
    """Each row's level, in the targets and in the columns that are read as categories."""
    table = read_table(rows)
    levels = {}
    for label in [*sampling.features, *sampling.targets]:
        column = table.column(rows.columns.get_loc(label))
        is_declared = label in sampling.categorical or label in sampling.targets
        if is_declared or infer_kind(column, sampling.features[label], CODES) in (CODES, TEXT):
            levels[label] = column.levels()[1]
    return levels


def _examples(rows: pd.DataFrame, sampling: Sampling) -> pd.DataFrame:
    """The first rows that would be drawn of each value, so those of a row id add nothing."""
    if not len(rows):
        return rows
    order = _by_key(rows)
    # How many rows a column would take, to give each of its values as many as up to this one.
    costs = np.full(len(rows), np.inf)
    costs[rows.notna().to_numpy()[order].argmax(axis=0)] = 0  # no column with a value looks empty
    for label, levels in _discrete_columns(rows, sampling).items():
        ranks = pd.Series(levels[order]).groupby(levels[order]).cumcount().to_numpy()
        wanted = (ranks + (label not in sampling.targets)) * (levels.max() + 1)
        costs = np.minimum(costs, np.where(ranks < _EXAMPLES_OF_A_VALUE, wanted, np.inf))
    n_affordable = max(int(_MOST_EXAMPLES_SHARE * sampling.n_rows), np.sum(costs == 0))
    cheapest = np.argsort(costs, kind="stable")[:n_affordable]
    return rows.iloc[np.sort(order[cheapest[np.isfinite(costs[cheapest])]])]


def _survey_partition(rows: pd.DataFrame, sampling: Sampling) -> Survey:
    counts = pd.Series(dtype=np.int64)
    if sampling.user is not None and len(rows):
        ids, positions = _user_ids(rows, sampling)
        counts = pd.Series(np.bincount(positions), pd.Index(ids, dtype=object))
        counts = counts[ids != ""].nlargest(_N_LARGEST_USERS)
    return Survey(len(rows), _smallest_keys(rows, sampling), _examples(rows, sampling), counts)


def _stack(*frames: pd.DataFrame) -> pd.DataFrame:
    """Frames one after another. An empty one is left out, since its types may be guesses."""
    return pd.concat([frame for frame in frames if len(frame)] or frames[:1], ignore_index=True)


def _merge(first: Survey, second: Survey, sampling: Sampling) -> Survey:
    counts = pd.concat([first.largest_users, second.largest_users])
    return Survey(
        n_rows=first.n_rows + second.n_rows,
        sample=_smallest_keys(_stack(first.sample, second.sample), sampling),
        examples=_examples(_stack(first.examples, second.examples), sampling),
        largest_users=counts.groupby(level=0).sum().nlargest(_N_LARGEST_USERS),
    )


def take_survey(partitions: list[Any], sampling: Sampling) -> Any:
    """The delayed `Survey` of joined partitions that have their keys."""
    surveys = [delayed(_survey_partition)(rows, sampling) for rows in partitions]
    return tree_reduce(_merge, surveys, sampling)


def _lacking(examples: pd.DataFrame, drawn: pd.DataFrame, sampling: Sampling) -> pd.DataFrame:
    """The examples with a value that no drawn row has."""
    is_new = (examples.notna() & ~drawn.notna().any()).to_numpy().any(axis=1)
    for levels in _discrete_columns(_stack(examples, drawn), sampling).values():
        is_new |= ~np.isin(levels[: len(examples)], levels[len(examples) :])
    return examples[is_new]


def sample_with_examples(survey: Survey, sampling: Sampling) -> tuple[pd.DataFrame, Array]:
    """The sample, with examples of the values that it lacks in place of its last rows drawn.

    Also returns which rows are those examples.
    """

    def leaving_room(n_examples: int) -> pd.DataFrame:
        n_drawn = max(sampling.n_rows - n_examples, sampling.n_rows // 2)
        return _smallest_keys(survey.sample, replace(sampling, n_rows=n_drawn))

    drawn = survey.sample
    examples = _lacking(survey.examples, drawn, sampling)
    while len(drawn) > len(fewer := leaving_room(len(examples))):  # which may lack more values
        drawn = fewer
        examples = _lacking(survey.examples, drawn, sampling)
    rows = _stack(drawn, examples)
    is_example = np.arange(len(rows)) >= len(drawn)
    order = np.argsort(rows[POSITION].to_numpy())
    return rows.iloc[order], is_example[order]
