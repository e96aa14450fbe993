"""Read, summarize and convert the traces that ML profilers write."""

TYPE_CHECKING = False  # importing typing would double the time that `import profkit` takes
if TYPE_CHECKING:
    from profkit.errors import ProfkitError as ProfkitError
    from profkit.library import Trace as Trace
    from profkit.library import load as load
    from profkit.model.node import Node as Node
    from profkit.model.table import Table as Table

__version__ = "0.1.0"

_HOMES = {
    "Node": "profkit.model.node",
    "ProfkitError": "profkit.errors",
    "Table": "profkit.model.table",
    "Trace": "profkit.library",
    "load": "profkit.library",
}


def __getattr__(name: str) -> object:
    """Import on first use, so that a recorded program does not pay for NumPy."""
    if name not in _HOMES:
        raise AttributeError(f"module 'profkit' has no attribute {name!r}")
    from importlib import import_module

    value = globals()[name] = getattr(import_module(_HOMES[name]), name)
    return value


def __dir__() -> "list[str]":
    return sorted({*globals(), *_HOMES})
