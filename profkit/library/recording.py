"""The commands as methods, which a Trace and a Job both have."""

from typing import Unpack

from profkit.library import commands
from profkit.library.arguments import Comparison, Explanation, HasSource, StrPath, Summary, Traces
from profkit.library.costs import Cost, Program, cost
from profkit.library.tables import Report, Table


class Recording(HasSource):
    def table(self, view: str, **options: Unpack[Summary]) -> Table:
        """One view of `profkit summarize`, with the options of the same names."""
        return commands.summarize(self, view, **options)[view]

    def explain(self, *what_ifs: str, **options: Unpack[Explanation]) -> Report:
        """The tables of `profkit explain`, with answers to questions such as "gemm=2x"."""
        return commands.explain(self, *what_ifs, **options)

    def diff(self, new: Traces, **options: Unpack[Comparison]) -> Report:
        """The tables and the verdict of `profkit diff`, with this as the base."""
        return commands.diff(self, new, **options)

    def cost(self, *, program: Program | None = None, run: str | None = None) -> Cost:
        """The tables of `profkit cost`."""
        return cost(self, program=program, run=run)

    def save(self, path: StrPath, format: str | None = None, *, force: bool = False) -> None:
        """Write it as `profkit convert` does, in `format` or else as the suffix says."""
        commands.convert(self, path, to=format, force=force)
