"""Record, read, summarize and convert the traces that ML profilers write."""

TYPE_CHECKING = False  # importing typing would double the time that `import profkit` takes
if TYPE_CHECKING:
    from profkit.agent.entry import record as record
    from profkit.agent.spans import cancel_timer as cancel_timer
    from profkit.agent.spans import mark as mark
    from profkit.agent.spans import pop as pop
    from profkit.agent.spans import push as push
    from profkit.agent.spans import span as span
    from profkit.agent.spans import start_timer as start_timer
    from profkit.agent.spans import step as step
    from profkit.agent.spans import stop_timer as stop_timer
    from profkit.errors import ProfkitError as ProfkitError
    from profkit.library.costs import Cost as Cost
    from profkit.library.costs import cost as cost
    from profkit.library.job import Job as Job
    from profkit.library.loading import load as load
    from profkit.library.tables import Report as Report
    from profkit.library.tables import Table as Table
    from profkit.library.trace import Trace as Trace
    from profkit.model.node import Node as Node

__version__ = "0.1.0"

_HOMES = {
    "Cost": "profkit.library.costs",
    "Job": "profkit.library.job",
    "Node": "profkit.model.node",
    "ProfkitError": "profkit.errors",
    "Report": "profkit.library.tables",
    "Table": "profkit.library.tables",
    "Trace": "profkit.library.trace",
    "cost": "profkit.library.costs",
    "load": "profkit.library.loading",
    "record": "profkit.agent.entry",
    "cancel_timer": "profkit.agent.spans",
    "mark": "profkit.agent.spans",
    "pop": "profkit.agent.spans",
    "push": "profkit.agent.spans",
    "span": "profkit.agent.spans",
    "start_timer": "profkit.agent.spans",
    "step": "profkit.agent.spans",
    "stop_timer": "profkit.agent.spans",
}


def _import_on_first_use(name: str) -> object:
    """So that a recorded program does not pay for NumPy."""
    if name not in _HOMES:
        raise AttributeError(f"module 'profkit' has no attribute {name!r}")
    from importlib import import_module

    value = globals()[name] = getattr(import_module(_HOMES[name]), name)
    return value


if not TYPE_CHECKING:  # a type checker that saw this would accept any misspelt name
    __getattr__ = _import_on_first_use


def __dir__() -> "list[str]":
    return sorted({*globals(), *_HOMES})
