"""A user's network in the Bayesian Interchange Format."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from math import prod

import numpy as np

from .._core import Array, check_limit, free_name
from ._fitted import Fitted
from ._inspection import edges_of, variable_names
from ._users import without_private_categories
from .network._coding import Batch
from .network._learning import Population
from .network._terms import Models
from .per_user._networks import PerUser, conditional_table

MAX_BIF_CELLS = 2_000_000
_RESERVED = {
    "network",
    "variable",
    "probability",
    "property",
    "type",
    "discrete",
    "table",
    "default",
}
_SIGNS = {"<": "lt", ">": "gt", "=": "eq", "+": "plus"}


def _spell(match: re.Match[str]) -> str:
    """A character that BIF lacks: a sign by name, a letter without its accent or by its code."""
    character = match[0]
    plain = unicodedata.normalize("NFKD", character)[0]
    if not character.isalnum():
        return _SIGNS.get(character, "_")
    return plain if plain.isascii() else f"u{ord(character):04x}"


def identifiers(texts: Sequence[str]) -> list[str]:
    """Distinct words that every BIF reader takes as one name, and never as syntax."""
    words: dict[str, None] = {}
    for text in texts:
        word = re.sub(r"[^A-Za-z0-9_]", _spell, text)
        word = re.sub("|".join(sorted(_RESERVED)), lambda match: match[0].capitalize(), word)
        if not re.fullmatch(r"[A-Za-z_]\w*|0|[1-9]\d{0,8}", word):
            word = f"_{word}"
        words[free_name(word, words)] = None
    return list(words)


def bin_names(edges: Array) -> list[str]:
    """Names such as upto_2p5 and over_2p5, with the digits that tell the edges apart."""
    digits = 6
    while len({f"{edge:.{digits}g}" for edge in edges}) < len(set(edges)):
        digits += 1
    texts = (f"{edge:.{digits}g}" for edge in edges)
    numbers = [text.replace("-", "m").replace(".", "p").replace("+", "") for text in texts]
    return [f"upto_{number}" for number in numbers] + [f"over_{numbers[-1]}" if numbers else "any"]


def write_bif(
    names: Sequence[str],
    states: Sequence[Sequence[str]],
    families: dict[int, tuple[list[int], Array]],
) -> str:
    """`families` maps each variable to its parents and its table, with its own states fastest."""
    names = identifiers([name if name[:1].isalpha() else f"_{name}" for name in names])
    states = [identifiers(labels) for labels in states]
    lines = ["network unknown {", "}"]
    for j in families:
        lines += [
            f"variable {names[j]} {{",
            f"  type discrete [ {len(states[j])} ] {{ {', '.join(states[j])} }};",
            "}",
        ]
    for j, (parents, table) in families.items():
        given = " | " + ", ".join(names[k] for k in parents) if parents else ""
        lines.append(f"probability ( {names[j]}{given} ) {{")
        rows = table.reshape(-1, len(states[j])).tolist()
        for case, row in zip(product(*(states[k] for k in parents)), rows, strict=True):
            start = f"({', '.join(case)})" if parents else "table"
            lines.append(f"  {start} {', '.join(map(repr, row))};")
        lines.append("}")
    return "\n".join(lines) + "\n"


def _softmax_table(population: Population, own: Models, family: list[int]) -> Array:
    """A target's local model, tabulated by predicting every case of its parents."""
    network = population.network
    coding = population.coding
    n_states = coding.n_states
    parents = family[:-1]
    n = prod(n_states[parents].tolist())
    states = np.tile(n_states > 0, (n, 1)).astype(np.int32)
    states[:, parents] = np.indices(n_states[parents].tolist()).reshape(-1, n).T + 1
    cases = coding.context(np.zeros((n, len(coding.binning.n_states))), np.zeros(n, np.int32))
    cases = replace(cases, states=states)
    block = network.targets.index(family[-1])
    joint = network.predict(own, cases).reshape(n, *network.blocks[: block + 1], -1).sum(axis=-1)
    earlier = tuple(states[:, network.targets[:block]].T - 1)
    table = joint[(np.arange(n), *earlier)]
    return np.asarray(table / table.sum(axis=1, keepdims=True))


def _table(fitted: Fitted, own: Models, rows: Batch, family: list[int]) -> Array:
    """p(child | parents) in the one model of `own`, whose rows are given. The child is last."""
    population = fitted.population
    targets = population.network.targets
    prior = 1.0
    if isinstance(population.learner, PerUser):
        prior = population.learner.prior
    elif family[-1] in targets:
        return _softmax_table(population, own, family)
    elif set(family) & set(targets):
        raise ValueError(
            'With a required edge from a target to a column, BIF needs method="per_user".'
        )
    table = conditional_table(rows, family, population.coding.n_states, prior)
    return table[(slice(1, None),) * len(family)]


def _state_names(fitted: Fitted) -> list[list[str]]:
    binning = fitted.population.coding.binning
    names = []
    for v, j in enumerate(fitted.layout.sources):
        has_missing = int(binning.missing_states[v] > 0)
        n_values = binning.n_states[v] - has_missing
        if binning.numeric[v]:
            names.append(bin_names(binning.edges[v, : n_values - 1]))
        else:
            keys = fitted.schema.vocabularies[j].keys()[:n_values] if n_values else []
            names.append([*map(str, keys), *["missing"] * has_missing])
    return names + [list(map(str, classes.tolist())) for classes in fitted.targets.classes]


def bif_of(fitted: Fitted, user: int) -> str:
    """A user's own network, as BIF text."""
    population = fitted.population
    alternatives = population.coding.alternatives
    if fitted.history is not None or alternatives.variables.size or alternatives.available.size:
        raise ValueError(
            "BIF has no form for history, a large catalogue, alternatives or availability."
        )
    n_states = population.coding.n_states
    edges = edges_of(fitted, user)
    rows = fitted.log.kept.rows_of(np.array([user])) if user else fitted.log.kept.all_rows()
    if user and fitted.layout.user >= 0:
        fitted = replace(fitted, schema=without_private_categories(fitted.schema, fitted, rows))
    batch = population.coding.batch(rows)
    own = fitted.models.take(np.array([user]))
    own = replace(own, neighbours=np.zeros((1, 1), np.int32), weights=np.ones((1, 1), np.float32))
    varies = n_states > 1  # pyAgrum refuses a variable of one state
    families = {}
    for child in np.flatnonzero(varies).tolist():
        parents = np.flatnonzero(edges[child] & varies).tolist()
        family = [*parents, child]
        n_cells = np.prod(n_states[family], dtype=float)
        advice = 'Use fewer bins, or method="per_user".'
        check_limit("cells in a BIF table", n_cells, MAX_BIF_CELLS, advice)
        table = _table(fitted, own, batch, family)
        families[child] = parents, table
    return write_bif(variable_names(fitted), _state_names(fitted), families)
