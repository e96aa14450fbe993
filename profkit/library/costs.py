"""The cost of each operator, from Python. See docs/cost.md."""

from collections.abc import Iterable, Iterator
from typing import Unpack

from profkit.driver.cost import Costing
from profkit.library import arguments
from profkit.library.arguments import Reading, Rows, StrPath, Traces, Words
from profkit.library.tables import Report
from profkit.model.table import Row
from profkit.model.units import counted

Program = StrPath | Iterable[str]


def cost(
    trace: Traces,
    *more: Traces,
    program: Program | None = None,
    run: str | None = None,
    **options: Unpack[Reading],
) -> "Cost":
    """The cost of each operator over all runs of some traces, files or folders.

    `program` is a file or a list of operator types, and `run` names the range that is one run.
    """
    costing = Costing(program, run, arguments.caller(options, Reading))
    costing.measure([arguments.source(one, options) for one in (trace, *more)])
    return Cost(costing)


class Cost:
    """The tables of `profkit cost`. `cost[index]` is one operator's row; None is not measured."""

    def __init__(self, costing: Costing) -> None:
        self._costing = costing
        report = self.report()
        self.whole: Row = report.whole[0]
        self.ops, self.hot, self.unlisted = report.ops, report.hot, report.unlisted
        self.memory, self.timers, self.runs = report.memory, report.timers, report.runs
        self.warnings = report.warnings

    def report(self, view: Words = (), **options: Unpack[Rows]) -> Report:
        """The report of `profkit cost`, with the options that choose its rows and its format."""
        views, caller = arguments.several(view), arguments.caller(options, Rows)
        return Report(self._costing.report(views, arguments.request(options), caller), caller)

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
