"""The library's front door: `profkit.load` and what it returns. See docs/library.md."""

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence

from profkit.analysis import summarize
from profkit.analysis.cost.report import Costs
from profkit.analysis.cost.samples import Part, Samples
from profkit.analysis.selection import Bounds, select
from profkit.analysis.views import VIEWS, Request
from profkit.formats import files
from profkit.formats.files import StrPath
from profkit.formats.keep import Keep
from profkit.formats.program import read_program
from profkit.model import trace as model
from profkit.model.node import DeviceEvent, Node, Walker
from profkit.model.notices import Notice, Notices
from profkit.model.table import Report, Row
from profkit.model.units import counted
from profkit.notebook import Table

Program = StrPath | Iterable[str]


def load(path: StrPath) -> "Trace":
    """Read a trace in any format. Raises ProfkitError if the file cannot be read."""
    return Trace(files.read(path, Keep.EVERYTHING))


class Trace:
    """A recording. Each `summarize` view is also an attribute, such as `trace.operators`."""

    def __init__(self, events: model.Trace) -> None:
        self._events = self._uncut = events
        self._parts: list[Part] = []  # how `_events` was cut from `_uncut`
        self._walker = Walker(events)

    def __repr__(self) -> str:
        return f"<Trace: {' '.join(summarize.headline(self._events))}>"

    def __getattr__(self, name: str) -> Table:
        if name not in VIEWS:
            raise AttributeError(f"'Trace' object has no attribute {name!r}")
        return self.table(name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *VIEWS})

    @property
    def metadata(self) -> model.Info:
        return self._events.info

    @property
    def warnings(self) -> list[Notice]:
        """What was repaired, dropped or doubtful."""
        return list(self._events.warnings)

    @property
    def roots(self) -> list[Node]:
        """The top-level host events, thread by thread in time order."""
        return self._walker.roots()

    def walk(self) -> Iterator[Node]:
        """Every host event, parents first."""
        return self._walker.walk(0, len(self._events.host))

    @property
    def device_events(self) -> list[DeviceEvent]:
        """Every device event in time order, also those whose launch was not recorded."""
        return list(map(self._walker.device_event, range(len(self._events.device))))

    def table(
        self,
        view: str,
        *,
        group_by: str | Sequence[str] = (),
        filter: str | None = None,
        kind: str | Sequence[str] = (),
        sort: str | None = None,
        reverse: bool = False,
        top: int | None = None,
    ) -> Table:
        """One view of `profkit summarize`, with the options of the same names."""
        request = Request(_several(group_by), filter, _several(kind), sort, reverse, top)
        return Table(summarize.summarize(self._events, [view], request).tables[0])

    def select(self, *, steps: Bounds | None = None, window_ns: Bounds | None = None) -> "Trace":
        """A part of the trace, as `--steps` and `--window` choose it."""
        part = Trace(select(self._events, steps, window_ns))
        part._uncut, part._parts = self._uncut, [*self._parts, (steps, window_ns)]
        return part

    def cost(self, *, program: Program | None = None, run: str | None = None) -> "Cost":
        """As `profkit.cost` of this trace alone."""
        return cost(self, program=program, run=run)

    def save(self, path: StrPath, format: str | None = None) -> None:
        """Write the trace whole or not at all, as `format` or else the suffix says."""
        for notice in files.write(self._events, path, format):
            warnings.warn(f"{path}: {notice.message}", stacklevel=2)


def _several(words: str | Sequence[str]) -> tuple[str, ...]:
    return (words,) if isinstance(words, str) else tuple(words)


def cost(
    trace: Trace | StrPath,
    *more: Trace | StrPath,
    program: Program | None = None,
    run: str | None = None,
) -> "Cost":
    """The cost of each operator over all runs of some traces or files. See docs/cost.md.

    `program` is a file or a list of operator types, and `run` names the range that is one run.
    """
    listed = read_program(program) if isinstance(program, str | os.PathLike) else program
    samples, notices = Samples(run, listed), Notices()
    for one in (trace, *more):
        if isinstance(one, Trace):
            events = one._uncut
            samples.add(events, None, one._parts)
        else:
            events = files.read(one, Keep.TIMES)
            samples.add(events, os.path.basename(one))
        notices.extend(events.warnings)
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
