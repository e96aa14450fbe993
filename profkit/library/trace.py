"""One recording, as `profkit.load` returns it."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from profkit.analysis import summarize
from profkit.analysis.diff.reduce import reduce
from profkit.analysis.diff.report import Listing, against_base
from profkit.analysis.explain import explain
from profkit.analysis.views import VIEWS, Request
from profkit.enrich.selection import select
from profkit.formats import files
from profkit.formats.files import StrPath
from profkit.library.costs import Cost, Program, cost
from profkit.library.notices import warn
from profkit.library.tables import Report, Table
from profkit.model import trace as model
from profkit.model.limits import Gates
from profkit.model.node import DeviceEvent, Node, Walker
from profkit.model.notices import Notice
from profkit.model.selection import Bounds, Selection

_FROM_EXPLAIN = ("findings", "breakdown", "idle", "critical_path")


class Trace:
    """A recording. Each table is also an attribute, such as `trace.operators`."""

    def __init__(self, events: model.Trace) -> None:
        self._events = self._uncut = events
        self._parts: list[Selection] = []  # how `_events` was cut from `_uncut`
        self._walker = Walker(events)

    def __repr__(self) -> str:
        return f"<Trace: {' '.join(summarize.headline(self._events))}>"

    def __getattr__(self, name: str) -> Table:
        if name in _FROM_EXPLAIN:
            return self._explained[name]
        if name not in VIEWS:
            raise AttributeError(f"'Trace' object has no attribute {name!r}")
        return self.table(name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *VIEWS, *_FROM_EXPLAIN})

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

    def select(
        self,
        *,
        steps: Bounds | None = None,
        window_ns: Bounds | None = None,
        step_name: str | None = None,
        phase: str | None = None,
    ) -> "Trace":
        """The trace as `--steps`, `--window`, `--step-name` and `--phase` choose it."""
        selection = Selection(steps, window_ns, step_name, phase)
        part = Trace(select(self._events, selection))
        part._uncut, part._parts = self._uncut, [*self._parts, selection]
        return part

    def cost(self, *, program: Program | None = None, run: str | None = None) -> Cost:
        """As `profkit.cost` of this trace alone."""
        return cost(self, program=program, run=run)

    def explain(self, *what_ifs: str) -> Report:
        """The tables of `profkit explain`, with answers to questions such as "gemm=2x"."""
        return Report(explain(self._events, what_ifs))

    @cached_property
    def _explained(self) -> Report:
        return self.explain()

    def diff(self, new: "Trace") -> Report:
        """The tables of `profkit diff`, with this trace as the base."""
        if not isinstance(new, Trace):
            raise TypeError(f"diff takes one loaded Trace, not a {type(new).__name__}")
        base_runs, new_runs = [reduce(self._events)], [reduce(new._events)]
        return Report(against_base(base_runs, new_runs, Gates(), Listing()).report)

    def save(self, path: StrPath, format: str | None = None, *, force: bool = False) -> None:
        """Write the trace whole or not at all, as `format` or else the suffix says.

        A file that holds something else is replaced only with `force`.
        """
        warn(path, files.write(self._events, path, format, replace=force))


def _several(words: str | Sequence[str]) -> tuple[str, ...]:
    return (words,) if isinstance(words, str) else tuple(words)
