"""Views by name, and the default report that says where the time and memory went."""

from collections.abc import Sequence
from importlib import import_module

from profkit.analysis.arrange import arrange
from profkit.analysis.snapshot import summary as of_snapshot
from profkit.analysis.steps import in_words, step_trend
from profkit.analysis.views import VIEWS, Request
from profkit.enrich.recorded import remarks
from profkit.enrich.selection import only_chosen_phase
from profkit.enrich.step_times import step_times
from profkit.enrich.steps import steps_of
from profkit.errors import ProfkitError
from profkit.model.table import Report, Table
from profkit.model.trace import Trace
from profkit.model.units import counted, time_text

DEFAULT_VIEWS = {
    "stages": None,
    "devices": None,
    "categories": None,
    "operators": 10,
    "kernels": 6,
    "peaks": None,
    "at_peak": 4,
}
"""With the rows that people see of each."""

_HINT = "--view shows other tables (see --help). `profkit explain` says what to change."


def view(trace: Trace, name: str, request: Request) -> Table:
    """One view with the groupings that apply to it, neither filtered nor shortened."""
    group_by = tuple(key for key in dict.fromkeys(request.group_by) if key in VIEWS[name].group_by)
    module = import_module(f"profkit.analysis.{VIEWS[name].module}")
    trace = only_chosen_phase(trace) if trace.phase else trace
    table: Table = getattr(module, name)(trace, request._replace(group_by=group_by))
    return table


def check(names: Sequence[str], request: Request) -> None:
    """Refuse what none of the views can do, before a long read."""
    for key in request.group_by:
        able = [name for name, spec in VIEWS.items() if key in spec.group_by]
        if not set(able) & set(names or DEFAULT_VIEWS):
            hint = f"these can: {', '.join(able)}" if able else "no view can"
            raise ProfkitError(
                f"{', '.join(names) or 'the report'} cannot be grouped by {key}; {hint}"
            )
    if request.kinds and "events" not in names:
        raise ProfkitError("only the events view can be limited to a kind")


def summarize(trace: Trace, names: Sequence[str], request: Request) -> Report:
    check(names, request)
    limits = of_snapshot.default_views(trace) if trace.is_snapshot else DEFAULT_VIEWS
    default = [name for name in limits if name != "categories" or trace.has_device_work]
    wanted = dict.fromkeys(names or default)
    # Operators need the most scratch memory, so they come before the facts that others keep.
    first = {name: view(trace, name, request) for name in wanted.keys() & {"operators"}}
    tables = [first[name] if name in first else view(trace, name, request) for name in wanted]
    for table in tables:
        if trace.is_snapshot and table.name in of_snapshot.TIMED_VIEWS:
            table.notes = [of_snapshot.NO_TIMES]
    if names:
        return Report(arrange(tables, request), warnings=trace.warnings)
    for table in tables:
        table.limit, table.upright = limits[table.name], False
        if not len(table):
            table.notes = []  # so it is not printed; the headline says what is missing
    return Report(
        arrange(tables, request), headline(trace), trace.warnings, step_trend(trace), _HINT
    )


def headline(trace: Trace) -> list[str]:
    if trace.is_snapshot:
        return of_snapshot.headline(trace)
    info, (start, end) = trace.info, trace.span
    events = len(trace.host) + len(trace.device) + len(trace.memory) + len(trace.frames)
    facts = [f"{info.producer} trace of {time_text(end - start)}", counted(events, "event")]
    facts.append(counted(len(trace.threads), "thread"))
    if info.rank is not None:
        facts.append(f"rank {info.rank}" + (f" of {info.world_size}" if info.world_size else ""))
    lines = [", ".join(facts) + "."]
    if has_steps := len(steps_of(trace)):
        lines += [in_words(step_times(trace)), *remarks(trace)]
    if trace.has_device_work:
        from profkit.analysis.model_flops import model_flops

        lines += model_flops(trace)
    absent = {
        "steps": has_steps,
        "device work": trace.has_device_work,
        "memory": len(trace.memory),
    }
    if missing := [what for what, present in absent.items() if not present]:
        lines.append(f"Not recorded: {', '.join(missing)}.")
    return lines
