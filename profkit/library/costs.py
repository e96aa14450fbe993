"""The cost of each operator, from Python. See docs/cost.md."""

import os
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from profkit.analysis.cost.report import Costs
from profkit.analysis.cost.samples import Samples
from profkit.analysis.views import Request
from profkit.formats import files
from profkit.formats.files import StrPath
from profkit.formats.folders import traces_in
from profkit.formats.keep import Keep
from profkit.formats.program import read_program
from profkit.library.notices import warn
from profkit.library.tables import Table
from profkit.model.notices import Notices
from profkit.model.table import Report, Row
from profkit.model.units import counted

if TYPE_CHECKING:
    from profkit.library.trace import Trace

Program = StrPath | Iterable[str]


def cost(
    trace: "Trace | StrPath",
    *more: "Trace | StrPath",
    program: Program | None = None,
    run: str | None = None,
) -> "Cost":
    """The cost of each operator over all runs of some traces, files or folders.

    `program` is a file or a list of operator types, and `run` names the range that is one run.
    """
    listed = read_program(program) if isinstance(program, str | os.PathLike) else program
    samples, notices = Samples(run, listed), Notices()
    for one in (trace, *more):
        if isinstance(one, str | os.PathLike):
            for path in traces_in(os.fspath(one)):
                events = files.read(path, Keep.TIMES)
                samples.add(events, os.path.basename(path))
                notices.extend(events.warnings)
                warn(path, events.warnings)
        elif hasattr(one, "_uncut"):
            samples.add(one._uncut, None, one._parts)
            notices.extend(one._uncut.warnings)
        else:
            raise TypeError(f"cost takes Traces, files and folders, not a {type(one).__name__}")
    return Cost(Costs(samples).report((), Request(), notices, for_people=False))


class Cost:
    """The tables of `profkit cost`. `cost[index]` is one operator's row; None is not measured."""

    def __init__(self, report: Report) -> None:
        tables = {table.name: Table(table) for table in report.tables}
        self.whole: Row = tables["whole"][0]
        self.ops, self.hot, self.unlisted = tables["ops"], tables["hot"], tables["unlisted"]
        self.memory, self.timers, self.runs = tables["memory"], tables["timers"], tables["runs"]
        self.warnings = list(report.warnings)

    def __repr__(self) -> str:
        return f"<Cost: {counted(self.whole['runs'], 'run')} of {counted(len(self), 'operator')}>"

    def __len__(self) -> int:
        return len(self.ops)

    def __iter__(self) -> Iterator[Row]:
        return iter(self.ops)

    def __getitem__(self, index: int) -> Row:
        if not -len(self) <= index < len(self):
            raise IndexError(f"no index {index}: the program has {counted(len(self), 'operator')}")
        row: Row = self.ops[int(index)]
        return row

    def time_ns(self, index: int | None = None) -> int | None:
        """The median elapsed time of one operator, or with no index the length of a run."""
        time: int | None = self.whole["whole_ns"] if index is None else self[index]["elapsed_ns"]
        return time

    def memory_bytes(self, index: int | None = None) -> int | None:
        """The median bytes allocated by one operator, or with no index in a run."""
        size: int | None = (self.whole if index is None else self[index])["total_bytes"]
        return size
