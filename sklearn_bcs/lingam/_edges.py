"""A fitted graph as tables, as Graphviz text and as a networkx graph."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import chdtrc

from .._core import Array, free_name
from .._core.results import Table
from ._fitted import FittedLiNGAM
from .search._confidence import DOUBTS

_SHIFT_LEVEL = 0.01  # a context gets an edge to a variable if chance would seldom shift it so far

# Graphviz reads backslashes and entities in a label. A quoted name can escape only its quotes.
_LABEL_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": "\\n"})
_NAME_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})


def summarize(fitted: FittedLiNGAM) -> Table:
    """A row for each edge: the same-time ones in causal order, then each lag's."""
    model = fitted.model
    p = len(model.order)
    by_lag = model.parents.reshape(p, -1, p)[model.order][:, :, model.order]
    lags, causes, effects = np.nonzero(by_lag.transpose(1, 2, 0))
    causes = model.order[causes]
    effects = model.order[effects]
    names = np.array(fitted.names)
    weights = model.weights[effects, lags * p + causes]
    return Table(
        cause=names[causes],
        effect=names[effects],
        lag=lags,
        weight=weights,
        standardized_weight=weights * model.spread[causes] / model.spread[effects],
        standard_error=model.standard_errors[effects, lags * p + causes],
        confidence=np.where(lags == 0, model.confidence[effects, causes], 1.0),
        doubt=np.array(DOUBTS)[np.where(lags == 0, model.doubts[effects, causes], 0)],
    )


def records(summary: Table, rows: Array, fields: list[str]) -> Array:
    """Some rows and fields of a summary, as a structured array."""
    found = np.empty(rows.sum(), dtype=[(name, summary[name].dtype) for name in fields])
    for name in fields:
        found[name] = summary[name][rows]
    return found


def _links(fitted: FittedLiNGAM) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each edge's two nodes and its facts. A lagged cause is a node of its own, as in x[t-1]."""
    summary = summarize(fitted)
    taken = set(fitted.schema.header.names)
    for values in zip(*(column.tolist() for column in summary.values()), strict=True):
        facts = dict(zip(summary, values, strict=True))
        cause = facts.pop("cause")
        effect = facts.pop("effect")
        if facts["lag"]:
            cause = free_name(f"{cause}[t-{facts['lag']}]", taken)
        yield cause, effect, facts


def _context_links(fitted: FittedLiNGAM) -> Iterator[tuple[str, str]]:
    """Each context, with each variable that it shifts by more than the parents explain."""
    model = fitted.model
    context = fitted.context
    direct = np.tile(context.shifts, fitted.lags + 1) @ model.unmixing.T / model.noise
    for j, block in zip(context.columns, context.blocks, strict=True):
        counts = context.counts[block]
        p_values = chdtrc(max(np.count_nonzero(counts) - 1, 1), counts @ direct[block] ** 2)
        for i in np.flatnonzero(p_values < _SHIFT_LEVEL):
            yield fitted.schema.header.names[j], fitted.names[i]


def _contexts(fitted: FittedLiNGAM) -> list[str]:
    return [fitted.schema.header.names[j] for j in fitted.context.columns]


def to_dot(fitted: FittedLiNGAM) -> str:
    """DOT text, in which an undecided edge is dashed and has no arrowhead."""
    links = list(_links(fitted))
    nodes = dict.fromkeys([*fitted.names, *_contexts(fitted), *(cause for cause, _, _ in links)])
    quoted = {name: f'"{name.translate(_NAME_ESCAPES)}"' for name in nodes}
    lines = ["digraph {"]
    lines += [f'  {quoted[name]} [label="{name.translate(_LABEL_ESCAPES)}"];' for name in nodes]
    lines += [f"  {quoted[name]} [shape=box];" for name in _contexts(fitted)]
    lines += [f"  {quoted[cause]} -> {quoted[effect]};" for cause, effect in _context_links(fitted)]
    for cause, effect, facts in links:
        look = f'label="{facts["weight"]:.3g} ({facts["confidence"]:.0%})"'
        if facts["doubt"]:
            look += f', style=dashed, dir=none, tooltip="{facts["doubt"]}"'
        lines.append(f"  {quoted[cause]} -> {quoted[effect]} [{look}];")
    return "\n".join([*lines, "}\n"])


def to_networkx(fitted: FittedLiNGAM) -> Any:
    """A DiGraph with every variable and context, whose edges carry the summary's facts."""
    try:
        import networkx as nx
    except ImportError as error:
        raise ImportError("to_networkx needs networkx: pip install networkx.") from error

    graph = nx.DiGraph()
    graph.add_nodes_from(fitted.names + _contexts(fitted))
    graph.add_edges_from(_context_links(fitted), lag=0, confidence=1.0, doubt="")
    graph.add_edges_from(_links(fitted))
    return graph
