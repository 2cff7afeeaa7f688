"""Imports point one way, as docs/contributing.md says."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import sklearn_bcs

ROOT = Path(sklearn_bcs.__file__).parent
MODULES = {path.relative_to(ROOT).with_suffix("").parts: path for path in ROOT.rglob("*.py")}
LAYERS = {"_core": 0, "_tables": 1, "lingam": 2, "bayesnet": 2, "song": 2}


def imports(module):
    """The package's modules that one imports, anywhere in its text."""
    package = ".".join(["sklearn_bcs", *module[:-1]])
    for node in ast.walk(ast.parse(MODULES[module].read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level:
            source = resolve_name("." * node.level + (node.module or ""), package).split(".")[1:]
            for alias in node.names:
                named = (*source, alias.name)
                meanings = [named, (*named, "__init__"), (*source,), (*source, "__init__")]
                if alias.name != "__version__":
                    yield next(meaning for meaning in meanings if meaning in MODULES)


GRAPH = {module: set(imports(module)) for module in MODULES}


def test_no_modules_import_each_other():
    assert len(list(TopologicalSorter(GRAPH).static_order())) == len(MODULES)


def test_no_subfolders_import_each_other():
    folders = {}
    for module, sources in GRAPH.items():
        others = {source[:2] for source in sources if len(source) > 2} - {module[:2]}
        folders.setdefault(module[:2], set()).update(others)
    assert len(list(TopologicalSorter(folders).static_order())) == len(folders)


def test_a_layer_imports_only_those_below_it():
    for module, sources in GRAPH.items():
        for folder in {source[0] for source in sources} - {module[0]}:
            assert LAYERS[folder] < LAYERS.get(module[0], 3), (module, folder)
