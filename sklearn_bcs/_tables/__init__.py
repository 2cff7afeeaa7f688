"""The one reader: an array or any data frame, to named and typed columns.

`read_features` gives a `Table`, whatever the container. A `Schema` learns what each column holds,
and turns a table into a float64 matrix. Labels and weights, which go with the rows, are here too.
"""

from .cells import CODES, EMPTY, NUMERIC, TEXT, TIME, is_missing, key_of
from .columns import Column, factorize
from .labels import encode_labels, read_labels, read_targets
from .rows import check_same_length, follow_rows, match_by_index, read_weights
from .schema import UNSEEN, Schema
from .table import Table, is_frame, read_features, read_table
from .vocabulary import Vocabulary

__all__ = [
    "CODES",
    "EMPTY",
    "NUMERIC",
    "TEXT",
    "TIME",
    "UNSEEN",
    "Column",
    "Schema",
    "Table",
    "Vocabulary",
    "check_same_length",
    "encode_labels",
    "factorize",
    "follow_rows",
    "is_frame",
    "is_missing",
    "key_of",
    "match_by_index",
    "read_features",
    "read_labels",
    "read_table",
    "read_targets",
    "read_weights",
]
