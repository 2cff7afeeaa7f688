"""The Bayesian Interchange Format."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import product

from .._core import Array, free_name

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
    """Names such as upto_2p5 and over_2p5."""
    numbers = [f"{edge:.6g}".replace("-", "m").replace(".", "p").replace("+", "") for edge in edges]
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
