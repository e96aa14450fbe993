"""The last steps of every report: name it, add what a page draws, and write it."""

import os
from collections.abc import Sequence

from profkit.driver.caller import Caller
from profkit.errors import ProfkitError
from profkit.formats.existing import Content
from profkit.model.privacy import anonymous
from profkit.model.table import Report
from profkit.model.trace import Trace
from profkit.render import choose
from profkit.render.bars import AS_ASCII


def chosen_views(views: Sequence[str], caller: Caller, for_csv: str | None) -> tuple[str, ...]:
    """Each view once. CSV has room for one, which is `for_csv` unless another is named."""
    views = tuple(dict.fromkeys(views))
    if caller.format != "csv":
        return views
    if len(views) > 1:
        raise ProfkitError("CSV holds one table, so name only one view")
    return views or ((for_csv,) if for_csv else ())


def check_views(views: Sequence[str], known: Sequence[str]) -> None:
    if unknown := set(views).difference(known):
        raise ProfkitError(f"no view is called {min(unknown)!r}: use one of {', '.join(known)}")


def deliver(
    report: Report, command: str, names: Sequence[str], caller: Caller, trace: Trace | None = None
) -> Report:
    """Finish a report, and write it if there is an output. It may also draw `trace`."""
    report.command = command
    report.subject = ", ".join(os.path.basename(os.path.abspath(name)) for name in names)
    if caller.format == "html" and trace:
        from profkit.analysis.figures import round_out

        round_out(report, trace)
    elif caller.format == "table" and trace and {"findings", "breakdown"} <= report.table_names:
        from profkit.analysis.timeline.sketch import sketch

        report.sketch = sketch(trace, report.critical_path)
    if caller.output is not None:
        _write(report, caller)
    return report


def _write(report: Report, caller: Caller) -> None:
    if caller.format == "csv":  # It has no place for notes.
        for note in report.tables[0].notes:
            caller.say(f"note: {anonymous(note)}")
    encoding = caller.terminal_encoding or "utf-8"
    lines = choose.lines(report, caller.format, caller.unit, bool(caller.terminal_encoding))
    if not encoding.lower().startswith("utf"):
        lines = (line.translate(AS_ASCII) for line in lines)
    # Something else, such as a recorded program, may have written there in the meantime.
    caller.check_output((), Content.TEXT)
    with caller.open_output() as file:
        for line in lines:  # A long table comes many lines at a time.
            file.writelines((line.encode(encoding, "replace"), b"\n"))
