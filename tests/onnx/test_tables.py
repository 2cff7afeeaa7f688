"""The graph's table is the one that `Schema.encode` gives."""

import numpy as np
import onnxruntime
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from sklearn_bcs._tables import Schema, read_table
from sklearn_bcs.onnx._graph import DOUBLE, INT64, GraphBuilder, Tensor
from sklearn_bcs.onnx._inputs import read_column, suggest_inputs
from sklearn_bcs.onnx._tables import codes, encode

CELLS = {
    "id": st.integers(2**60, 2**60 + 5),
    "text": st.sampled_from(["a", "é", "007", "b c"]),
    "code": st.sampled_from([0.0, 1.0, 0.1, -2.5, 7.0]),
    "number": st.floats(-1e9, 1e9),
    "time": st.datetimes(pd.Timestamp("1950"), pd.Timestamp("2100")),
}
DTYPES = {"id": "Int64", "text": object, "code": float, "number": float, "time": "datetime64[us]"}


def frames(missing):
    row = st.tuples(*(st.one_of(cells, missing) for cells in CELLS.values()))
    return st.lists(row, min_size=1, max_size=20).map(
        lambda rows: pd.DataFrame(rows, columns=list(CELLS), dtype=object).astype(DTYPES)
    )


@given(frames(st.nothing()), frames(st.none()))
def test_a_graph_encodes_as_the_schema_does(train, fresh):
    table = read_table(train)
    schema, _ = Schema.declare(table.header, ids=[0], categorical=[2]).learn(table)
    inputs = suggest_inputs(train, table, [])
    inputs[0] = inputs[0]._replace(dtype=INT64)
    g = GraphBuilder.avoiding(list(CELLS))
    outputs = [Tensor(encode(g, schema, inputs), DOUBLE, 5)]
    outputs += [Tensor(codes(g, schema, inputs, j), INT64, 1) for j in range(3)]
    session = onnxruntime.InferenceSession(g.model(inputs, outputs).SerializeToString())
    feed = {t.name: read_column(t, read_table(fresh), j)[:, None] for j, t in enumerate(inputs)}
    matrix, *found_codes = session.run(None, feed)
    expected = schema.encode(read_table(fresh))
    np.testing.assert_array_equal(matrix, expected)
    np.testing.assert_array_equal(np.hstack(found_codes), np.nan_to_num(expected[:, :3]))
