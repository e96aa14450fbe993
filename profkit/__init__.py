"""Record, read, summarize and convert the traces that ML profilers write."""

TYPE_CHECKING = False  # Importing typing would double the time that `import profkit` takes.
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
    from profkit.agent.version import __version__ as __version__
    from profkit.errors import ProfkitError as ProfkitError
    from profkit.library.commands import convert as convert
    from profkit.library.commands import diff as diff
    from profkit.library.commands import explain as explain
    from profkit.library.commands import save_baseline as save_baseline
    from profkit.library.commands import summarize as summarize
    from profkit.library.costs import Cost as Cost
    from profkit.library.costs import cost as cost
    from profkit.library.loading import load as load
    from profkit.library.ranks import Job as Job
    from profkit.library.tables import Report as Report
    from profkit.library.tables import Table as Table
    from profkit.library.trace import Trace as Trace
    from profkit.model.node import Node as Node
    from profkit.model.verdict import Verdict as Verdict

_EXPORTS = {
    "agent.entry": "record",
    "agent.spans": "cancel_timer mark pop push span start_timer step stop_timer",
    "agent.version": "__version__",
    "errors": "ProfkitError",
    "library.commands": "convert diff explain save_baseline summarize",
    "library.costs": "Cost cost",
    "library.loading": "load",
    "library.ranks": "Job",
    "library.tables": "Report Table",
    "library.trace": "Trace",
    "model.node": "Node",
    "model.verdict": "Verdict",
}
_HOMES = {name: f"profkit.{module}" for module, names in _EXPORTS.items() for name in names.split()}


def _import_on_first_use(name: str) -> object:
    """Nothing is imported sooner, so that a recorded program does not pay for NumPy."""
    if name not in _HOMES:
        raise AttributeError(f"module 'profkit' has no attribute {name!r}")
    from importlib import import_module

    value = globals()[name] = getattr(import_module(_HOMES[name]), name)
    return value


if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.
    __getattr__ = _import_on_first_use


def __dir__() -> "list[str]":
    return sorted({*globals(), *_HOMES})
