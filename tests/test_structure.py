"""Data flows one way: each part of the package imports only from those before it."""

import ast
from pathlib import Path

import stanreg

LAYERS = [
    *("utils", "linalg", "datasets", "data", "formula", "design", "distributions", "exact"),
    *("cmdstan", "models", "diagnostics", "inference", "analysis", "selection", "serialization"),
    *("plotting", "reporting", "api", "testing", "cli"),
]
SOLE_IMPORTERS = {
    "formulaic": "formula/formulaic_adapter.py",
    "cmdstanpy": "cmdstan/chains.py",
    "matplotlib": "plotting/canvas.py",
    "dask": "data/partitions.py",
}


def iterate_imports():
    root = Path(stanreg.__file__).parent
    for path in set(root.rglob("*.py")) - set(root.glob("__*__.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from (
                    (path.relative_to(root), (start + n.name).split(".")) for n in node.names
                )


def test_imports_run_one_way():
    for path, (package, *inside) in iterate_imports():
        if package == "stanreg" and inside:
            own = path.parts[0].removesuffix(".py")
            assert LAYERS.index(inside[0]) <= LAYERS.index(own), (path, inside)


def test_heavy_libraries_are_imported_by_one_module():
    found = {
        (name, path.as_posix()) for path, (name, *_) in iterate_imports() if name in SOLE_IMPORTERS
    }
    assert found == set(SOLE_IMPORTERS.items())
