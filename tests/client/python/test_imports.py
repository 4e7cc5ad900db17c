"""The package's modules can be read from the bottom up."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import clserve


def imported_siblings(path):
    """Includes imports inside functions and those for type checking only."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            yield from [node.module] if node.module else [name.name for name in node.names]


def test_no_modules_import_each_other_in_a_circle():
    paths = Path(clserve.__file__).parent.glob("*.py")
    graph = {path.stem: set(imported_siblings(path)) for path in paths}
    order = list(TopologicalSorter(graph).static_order())
    assert order.index("_wire") < order.index("_client") < order.index("__init__")
