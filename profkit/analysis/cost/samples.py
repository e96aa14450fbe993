"""What each run of each trace measured. Traces are added one at a time, and none is kept."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from profkit.analysis.cost import runs as finding
from profkit.analysis.cost.match import Program
from profkit.analysis.cost.meter import Columns, Meter
from profkit.analysis.cost.runs import Runs, Source
from profkit.analysis.cost.timers import find_timers
from profkit.enrich.selection import select
from profkit.enrich.step_times import step_times
from profkit.errors import ProfkitError
from profkit.model import tree
from profkit.model.arrays import Interner, Ints, sum_by
from profkit.model.kinds import Kind
from profkit.model.notices import Notices
from profkit.model.selection import Selection
from profkit.model.trace import Trace, Window


def _common_window(trace: Trace, parts: Sequence[Selection]) -> Window | None:
    cuts = [cut for one in parts for cut in (Selection(one.steps), Selection(window=one.window))]
    windows = [window for cut in cuts if (window := select(trace, cut).window)]
    if not windows:
        return None
    common = Window(max(w.start for w in windows), min(w.end for w in windows))
    if common.end < common.start:
        raise ProfkitError("the window is outside the chosen steps")
    return common


class Samples:
    """Four tables: `calls` of outermost operators, `runs`, `places` (by run) and `timers`."""

    def __init__(self, run_name: str | None = None, program: Iterable[str] | None = None) -> None:
        self.run_name, self.program = run_name, None if program is None else Program(program)
        self.texts = Interner[str | None]({None: 0})
        """Every `name`, `range`, `place` and `file` is a number in here."""
        self.sources: dict[Source, None] = {}
        self.setup_ns: list[int] = []
        self.files = self.runs = 0
        self.notes: dict[str, None] = {}
        self.warnings = Notices()
        self._parts: defaultdict[str, list[Columns]] = defaultdict(list)

    def table(self, name: str) -> Columns:
        parts = self._parts[name]
        return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}

    def add(self, trace: Trace, file: str | None = None, parts: Sequence[Selection] = ()) -> None:
        """Measure the runs that lie wholly in all `parts`. Cutting first would hide which do."""
        for one in parts:
            trace = select(trace, one._replace(steps=None, window=None))
        window = _common_window(trace, parts)
        found = finding.find_runs(trace, self.run_name, self.warnings)
        if setup := int(found.start[0]) - trace.span.start:  # else it was not recorded
            self.setup_ns.append(setup)
        runs = self._chosen(trace, found, window)
        rows, run = self._operators(trace, runs)
        if runs.source == "file":
            self._suggest_runs(trace)
        if runs.source == "steps" and (phase := step_times(trace).phase):
            self.notes[f"These are the server's {phase} steps. --phase chooses others."] = None
        meter, number = Meter(trace, runs, rows, run), self.texts.numbers([*trace.names, None])

        calls = meter.calls()
        calls |= {key: number[calls[key]] for key in ("name", "range")}
        places = meter.places()
        places["place"] = number[places["place"]]
        timers = find_timers(trace, runs, rows, window, self.texts)
        whole = meter.runs() | {"file": np.full(len(runs), self.texts[file])}
        for name, part in (("calls", calls), ("places", places), ("timers", timers)):
            part["run"] = np.where(part["run"] < 0, -1, part["run"] + self.runs)
            self._parts[name].append(part)
        self._parts["runs"].append(whole)
        self.sources[runs.source] = None
        self.files, self.runs = self.files + 1, self.runs + len(runs)

    def _operators(self, trace: Trace, runs: Runs) -> tuple[Ints, Ints]:
        """Where every slice counts as an operator, a program says which only hold operators."""
        is_operator, program = trace.is_operator, self.program
        if program and Kind.OPERATOR not in trace.operator_kinds:
            listed = trace.name_matches(trace.host.name, lambda name: program.kind_of(name) >= 0)
            rows = np.flatnonzero(listed & is_operator)
            holds = tree.holds(trace.stop, rows)
            is_operator = is_operator & (listed | ~holds)
        return finding.outermost_operators(trace, runs, is_operator)

    def _chosen(self, trace: Trace, runs: Runs, window: Window | None) -> Runs:
        """Partial runs would pull the medians down, so they count only where there is no other."""
        keep = np.ones(len(runs), bool)
        if window:
            keep = (window.start <= runs.start) & (runs.end <= window.end)
            if not keep.any():
                span = Window(max(window.start, trace.span.start), min(window.end, trace.span.end))
                return finding.one_run(trace, "window", span, runs.borders)
        if len(runs) > 1 or not runs.finished[0]:
            calls = np.bincount(self._operators(trace, runs)[1], minlength=len(runs))
            short = finding.cut_short(trace, runs, calls) & keep
            others = (keep & ~short).any()
            fate = "was left out" if others else "counts all the same: its figures are too low"
            message = f"a run is not whole in the trace, and {fate}"
            self.warnings.add("partial_run", message, short.sum())
            keep &= ~(short & others)
            if keep[-1] and keep[:-1].any() and finding.has_empty_tail(trace, runs):
                keep[-1] = False
                self.notes["The last step is nearly empty, and was left out."] = None
        return runs.take(keep)

    def _suggest_runs(self, trace: Trace) -> None:
        """Name a range that repeats and fills most of a trace which has no runs of its own."""
        host, span = trace.host, trace.span
        is_range = host.is_a(Kind.RANGE, Kind.INTERNAL, Kind.STAGE)
        is_range &= ~trace.is_operator | (trace.stop > np.arange(1, len(host) + 1))
        rows = np.flatnonzero(is_range & (host.parent < 0))
        time = sum_by(host.name[rows], host.duration[rows], len(trace.names))
        name = int(np.argmax(time))
        count = np.count_nonzero(host.name[rows] == name)
        if count > 1 and 2 * time[name] > span.end - span.start:
            advice = f"--run {trace.names[name]!r} makes a run of each such range."
            self.notes[advice] = None
