"""What import-linter does not see: a circle between a package and one of its own modules."""

import ast
from graphlib import TopologicalSorter

from support import ROOT


def imported_by(path, modules):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            inner = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in modules else node.module for name in inner)


def test_no_module_imports_itself_through_others():
    modules = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / "profkit").rglob("*.py")
    }
    graph = {name: set(imported_by(path, modules)) for name, path in modules.items()}
    order = list(TopologicalSorter(graph).static_order())  # A circle raises CycleError.
    assert order.index("profkit.model.trace") < order.index("profkit.driver.sources")
