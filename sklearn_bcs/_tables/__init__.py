"""The one reader: an array or any data frame, to named and typed columns.

`read_features` gives a `Table`, whatever the container. A `Schema` learns what each column holds,
and turns a table into a float64 matrix. Labels and weights, which go with the rows, are here too.
"""

from .binning import Binning, find_states, quantile_edges
from .cells import CODES, EMPTY, NUMERIC, TEXT, TIME, is_missing, key_of
from .codes import suspected_codes
from .columns import Column, factorize
from .hashing import hash_rows, repeats_by_chance
from .labels import encode_labels, read_labels, read_targets
from .rows import check_same_length, follow_rows, match_by_index, read_weights
from .schema import UNSEEN, Schema
from .table import Table, is_frame, read_features, read_table
from .times import hour_and_weekday
from .vocabulary import Vocabulary

__all__ = [
    "CODES",
    "EMPTY",
    "NUMERIC",
    "TEXT",
    "TIME",
    "UNSEEN",
    "Binning",
    "Column",
    "Schema",
    "Table",
    "Vocabulary",
    "check_same_length",
    "encode_labels",
    "factorize",
    "find_states",
    "follow_rows",
    "hash_rows",
    "hour_and_weekday",
    "is_frame",
    "is_missing",
    "key_of",
    "match_by_index",
    "quantile_edges",
    "read_features",
    "read_labels",
    "read_table",
    "read_targets",
    "read_weights",
    "repeats_by_chance",
    "suspected_codes",
]
