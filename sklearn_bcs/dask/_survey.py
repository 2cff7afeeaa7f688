"""One pass over the data, for a uniform sample and rows of each category and class."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from dask import delayed

from .._core import Array
from .._tables import TEXT, key_of, read_table
from ._graph import tree_reduce
from ._rows import KEY, POSITION

# A column with more values than this is a row id or free text: its rare values teach nothing.
_MOST_EXAMPLES = 50_000
# Rows kept of each value, so that a model can tell what goes with a rare one; fewer if that would
# be more than the limit above.
_EXAMPLES_OF_A_VALUE = 10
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
    categorical : list of str
        The joined frame's columns of which every value must be seen.
    targets : list of str
        The same, without any limit on their number of values.
    user : str, or None
        The column of users or series, if whole ones are sampled.
    user_name : str or int
        That column as the user knows it.
    run_length : int
        Without users, how many consecutive rows are sampled together.
    """

    n_rows: int
    seed: int
    categorical: list[str]
    targets: list[str]
    user: str | None = None
    user_name: str | int = ""
    run_length: int = 1


class Survey(NamedTuple):
    """What is known of some partitions."""

    n_rows: int
    sample: pd.DataFrame  # the rows with the smallest keys
    examples: pd.DataFrame  # the first rows with each category and class, or number in a column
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


def _smallest_keys(rows: pd.DataFrame, sampling: Sampling) -> pd.DataFrame:
    """Users or runs, by key, until the sample is full. A user gives their last rows first."""
    if len(rows) <= sampling.n_rows:
        return rows
    positions = rows[POSITION].to_numpy()
    order = np.lexsort((-positions, rows[KEY].to_numpy()))
    keys = rows[KEY].to_numpy()[order]
    rank_in_user = np.arange(len(keys)) - np.searchsorted(keys, keys)
    is_recent = rank_in_user < max(sampling.n_rows // _FEWEST_USERS, sampling.run_length)
    keys = keys[is_recent]
    n_before_user = np.searchsorted(keys, keys)
    chosen = order[is_recent][n_before_user < sampling.n_rows]
    if len(chosen) < sampling.n_rows:
        earlier = order[~is_recent]
        filling = _random_runs(positions[earlier], sampling.n_rows - len(chosen), sampling)
        chosen = np.append(chosen, earlier[filling])
    return rows.iloc[np.sort(chosen)]


def _examples(rows: pd.DataFrame, sampling: Sampling) -> pd.DataFrame:
    if not len(rows):
        return rows
    chosen = [rows.notna().to_numpy().argmax(axis=0)]  # no column with a value may look empty
    for column in sampling.categorical + sampling.targets:
        values = rows.groupby(column, dropna=False, observed=True, sort=False)
        n_each = np.clip(_MOST_EXAMPLES // values.ngroups, 1, _EXAMPLES_OF_A_VALUE)
        firsts = np.flatnonzero(values.cumcount().to_numpy() < n_each)
        chosen.append(firsts if column in sampling.targets else firsts[:_MOST_EXAMPLES])
    return rows.iloc[np.unique(np.concatenate(chosen))]


def _survey_partition(rows: pd.DataFrame, sampling: Sampling) -> Survey:
    counts = pd.Series(dtype=np.int64)
    if sampling.user is not None and len(rows):
        ids, positions = _user_ids(rows, sampling)
        counts = pd.Series(np.bincount(positions), pd.Index(ids, dtype=object))
        counts = counts[ids != ""].nlargest(_N_LARGEST_USERS)
    return Survey(len(rows), _smallest_keys(rows, sampling), _examples(rows, sampling), counts)


def _stack(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Frames one after another. An empty one is left out, since its types may be guesses."""
    frames = [frame for frame in frames if len(frame)] or frames[:1]
    # pandas would turn categories that differ between frames into plain numbers, or round them.
    differing = [
        column
        for column in frames[0].select_dtypes("category")
        if any(frame[column].dtype != frames[0][column].dtype for frame in frames)
    ]
    exact = [frame.astype(dict.fromkeys(differing, object)) for frame in frames]
    return pd.concat(exact, ignore_index=True).astype(dict.fromkeys(differing, "category"))


def _merge(surveys: list[Survey], sampling: Sampling) -> Survey:
    counts = pd.concat([survey.largest_users for survey in surveys])
    return Survey(
        n_rows=sum(survey.n_rows for survey in surveys),
        sample=_smallest_keys(_stack([survey.sample for survey in surveys]), sampling),
        examples=_examples(_stack([survey.examples for survey in surveys]), sampling),
        largest_users=counts.groupby(level=0).sum().nlargest(_N_LARGEST_USERS),
    )


def take_survey(partitions: list[Any], sampling: Sampling) -> Any:
    """The delayed `Survey` of joined partitions that have their keys."""
    surveys = [delayed(_survey_partition)(rows, sampling) for rows in partitions]
    return tree_reduce(_merge, surveys, sampling)


def sample_with_examples(survey: Survey, sampling: Sampling) -> tuple[pd.DataFrame, Array]:
    """The sample, then rows for each value that it lacks; and which rows are those examples."""
    sample = survey.sample
    examples = survey.examples
    lacking = (examples.notna() & ~sample.notna().any()).to_numpy().any(axis=1)
    for column in sampling.categorical + sampling.targets:
        lacking |= ~examples[column].isin(sample[column]).to_numpy()
    rows = _stack([sample, examples[lacking]])
    is_example = np.arange(len(rows)) >= len(sample)
    order = np.argsort(rows[POSITION].to_numpy())
    return rows.iloc[order], is_example[order]
