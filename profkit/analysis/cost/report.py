"""From the samples of all runs to the tables of `profkit cost`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from profkit.analysis.arrange import arrange
from profkit.analysis.cost import VIEWS, match
from profkit.analysis.cost.figures import OverRuns
from profkit.analysis.cost.meter import MEMORY_KEYS, Columns
from profkit.analysis.cost.runs import START, STOP
from profkit.analysis.cost.samples import Samples
from profkit.analysis.views import Request
from profkit.enrich.names import in_prose
from profkit.model.arrays import MISSING, Ints, find, lookup, objects, sum_by
from profkit.model.groups import Groups, percent
from profkit.model.notices import Notices
from profkit.model.table import Report, Table, is_missing, measured
from profkit.model.units import counted, time_text

HOT_SPOTS = 50  # as many as libnd4j's graph profile lists
_HOT_SPOTS_SHOWN = 10  # so that the default report fits a screen
_TIMES = ("cpu_ns", "gpu_ns", "device_ns", "elapsed_ns")
_SOURCES = {
    "marks": f"from {START} to {STOP}",
    "steps": "a step",
    "file": "a whole trace",
    "window": "the chosen part of a trace, which holds no whole run",
}


class Costs:
    """Every table, by its name in VIEWS, with what must be said about them."""

    def __init__(self, samples: Samples) -> None:
        program = samples.program
        self._samples, self._program = samples, program.lines if program else None
        self._texts = objects(samples.texts)
        self._calls, self._runs = calls, _ = samples.table("calls"), samples.table("runs")
        if program is None:
            self._index = match.by_runs(calls["run"], calls["name"])
        else:
            self._index = match.by_program(calls["run"], calls["name"], [*samples.texts], program)
        self.warnings = Notices(samples.warnings)
        self._on_device = bool((self._runs["device_ns"] != MISSING).any())
        ops, timers = self._ops(), self._timers()
        hot = ops.where(~is_missing(ops.columns["cost_ns"])).sort("cost_ns")
        shown = [key for key in hot.shown[3:] if key not in MEMORY_KEYS[:-1]]
        shown = ["index", "name", "cost_ns", "cost_pct", *shown, "range"]
        self.tables = {
            "whole": self._whole(ops, timers),
            "memory": self._memory(),
            "hot": replace(hot, name="hot", title="Hot spots", shown=shown, notes=[], limit=None),
            "ops": ops,
            "unlisted": self._unlisted(),
            "timers": timers,
            "runs": self._each_run(),
        }
        self._warn_of_unmeasured(ops)

    def report(
        self, views: Sequence[str], request: Request, earlier: Notices, for_people: bool
    ) -> Report:
        """The named tables. By default that is all of them, but people are spared repetitions.

        `earlier` holds the warnings of the traces themselves.
        """
        names = list(dict.fromkeys(views or VIEWS))
        if for_people and not views:
            names.remove("runs")
            if len(self.tables["hot"]) <= _HOT_SPOTS_SHOWN:
                names.remove("hot")
        tables = {name: replace(self.tables[name]) for name in names}
        by_row = [name for name in names if views or name not in ("whole", "runs")]
        tables |= zip(by_row, arrange([tables[name] for name in by_row], request), strict=True)
        if "hot" in tables and request.top is None:
            tables["hot"] = tables["hot"].top(HOT_SPOTS)
            tables["hot"].limit = None if views else _HOT_SPOTS_SHOWN
        for table in tables.values():
            if views and not len(table) and not table.notes:
                table.notes = ["There is none."]
        if views:  # chosen views have no headline, so its notes go under the first table
            tables[names[0]].notes = [*tables[names[0]].notes, *self._samples.notes]
        headline = [] if views else self._headline()
        return Report(list(tables.values()), headline, Notices([*earlier, *self.warnings]))

    def _headline(self) -> list[str]:
        samples, ops = self._samples, self.tables["ops"]
        sources = (_SOURCES.get(s, f"a {samples.run_name!r} range") for s in samples.sources)
        files = f" in {samples.files:,} traces" if samples.files > 1 else ""
        medians = " Figures are medians." if samples.runs > 1 else ""
        lines = [
            f"{counted(samples.runs, 'run')} of {counted(len(ops), 'operator')}{files}. "
            f"A run is {', or '.join(sources)}.{medians}",
            *samples.notes,
        ]
        count = ops.columns["runs"]
        if some := int(((count > 0) & (count < samples.runs)).sum()):
            lines.append(f"The runs differ: {counted(some, 'operator')} ran only in some of them.")
        absent = {"device work": self._on_device, "memory": len(self.tables["memory"])}
        if missing := [what for what, present in absent.items() if not present]:
            lines.append(f"Not recorded: {', '.join(missing)}.")
        return lines

    def _ops(self) -> Table:
        calls, index, program = self._calls, self._index, self._program
        count = int(index.max(initial=-1)) + 1 if program is None else len(program)
        over, is_first = OverRuns(index, count), self._runs["first"][calls["run"]]
        example = find(index, np.arange(count))
        event, within = (self._texts[lookup(calls[k], example, 0)] for k in ("name", "range"))
        cost = over.spread("cost_ns", calls["cost_ns"], is_first)
        columns: Columns = {
            "index": np.arange(count),
            "name": event if program is None else objects(program),
            "runs": over.sizes(calls["cost_ns"]),
            "cost_ns": cost["cost_ns"],
            "cost_pct": percent(cost["cost_ns"]),
            **cost,
            **over.medians(calls, *_TIMES),
            **{k.replace("_ns", "_first_ns"): over.median(calls[k], is_first) for k in _TIMES},
            **over.medians(calls, *MEMORY_KEYS, "start_ns"),
            "event": event,
            "range": within,
        }
        runs = self._samples.runs
        shown = ["index", "name", "cost_ns", *["runs"] * bool((columns["runs"] != runs).any())]
        shown += ["cpu_ns", "gpu_ns", "elapsed_ns"] * self._on_device
        shown += ["first_ns", "spread_pct"] * (runs > 1)
        shown += ["total_bytes", *MEMORY_KEYS[:-1], *["max_ns", "min_ns"] * (runs > 1)]
        notes = [] if count else ["No operator ran." if program is None else "It is empty."]
        if count and self._on_device:
            notes.append("Cost is host and device time together, with their overlap counted once.")
        return Table("ops", "Program", columns, shown, notes)

    def _whole(self, ops: Table, timers: Table) -> Table:
        samples, runs = self._samples, dict(self._runs)
        nothing_ran = not (len(self._index) or len(timers) or self._on_device)
        if not len(ops) and (self._program is not None or (nothing_ran and self._by_marks)):
            costs = [key for key in runs if key.endswith(("_ns", "_bytes"))]
            runs |= {key: np.where(runs[key] == MISSING, MISSING, 0) for key in costs}
        over, setups = OverRuns(np.zeros(samples.runs, int), 1), np.array(samples.setup_ns, int)
        columns: Columns = {
            "runs": np.array([samples.runs]),
            **over.spread("whole_ns", runs["whole_ns"], runs["first"]),
            "setup_ns": OverRuns(np.zeros_like(setups), 1).median(setups),
            "execution_ns": runs["whole_ns"].sum(keepdims=True),
            **over.medians(runs, *_TIMES, "gpu_outside_ns"),
            "outside_ns": over.median(runs["whole_ns"] - runs["cpu_ns"]),
            **over.medians(runs, *MEMORY_KEYS, "peak_bytes"),
            "operators": np.array([len(ops)]),
            "order_varies": objects([self._check_order()]),
        }
        many = samples.runs > 1
        shown = ["runs", "whole_ns", *["first_ns", "spread_pct"] * many, "setup_ns"]
        shown += [*["execution_ns"] * many, "cpu_ns", "gpu_ns", *["elapsed_ns"] * self._on_device]
        shown += ["outside_ns", *["max_ns", "min_ns"] * many]
        notes = []
        if (outside := int(columns["gpu_outside_ns"][0])) > 0:
            notes.append(f"{time_text(outside)} of the GPU time was launched by no operator.")
        return Table("whole", "Whole run", columns, shown, notes)

    @property
    def _by_marks(self) -> bool:
        return list(self._samples.sources) == ["marks"]

    def _check_order(self) -> bool:
        listed = self._index >= 0
        index, run = self._index[listed], self._calls["run"][listed]
        backwards = np.flatnonzero((run[1:] == run[:-1]) & (index[1:] < index[:-1]))
        if count := len(np.unique(run[backwards])):
            message = (
                f"the order of operators varies: it is not the one shown in {count:,} of "
                f"{counted(self._samples.runs, 'run')}, so two of one name may have changed places"
            )
            self.warnings.add("order_varies", message)
        return bool(count)

    def _warn_of_unmeasured(self, ops: Table) -> None:
        names, never = ops.columns["name"], np.flatnonzero(ops.columns["runs"] == 0)
        if not len(never):
            return
        message = f"an operator was not measured, first {names[never[0]]!r} at index {never[0]}"
        if len(never) == len(ops) and len(others := self.tables["unlisted"]):
            ran = ", ".join(repr(in_prose(name)) for name in others["name"][:3])
            message = f"nothing in the program ran: the trace has operators such as {ran}"
            never = never[:1]
        self.warnings.add("not_measured", message, len(never))

    def _memory(self) -> Table:
        places = self._samples.table("places")
        groups, keys = Groups(places["place"]), (*MEMORY_KEYS, "peak_bytes")
        columns = {"place": self._texts[places["place"][groups.example]]}
        columns |= OverRuns(groups.of_row, len(groups)).medians(places, *keys)
        table = Table("memory", "Memory allocated in a run", columns, limit=None)
        return replace(table.sort("place", descending=False), sorted_by=None)

    def _by_run(self, groups: Groups, run: Ints, values: Ints) -> tuple[Ints, Ints]:
        """In how many runs each group has values, and the median of their sum in a run."""
        cells = Groups(groups.of_row, run)
        sums = measured(cells.sum(values), run[cells.example] >= 0)
        over = OverRuns(groups.of_row[cells.example], len(groups))
        return over.sizes(sums), over.median(sums)

    def _unlisted(self) -> Table:
        rows = (self._index < 0) & (self._calls["cost_ns"] != MISSING)
        name, run, cost = (self._calls[key][rows] for key in ("name", "run", "cost_ns"))
        groups = Groups(name)
        runs, per_run = self._by_run(groups, run, cost)
        columns = {"name": self._texts[name[groups.example]], "calls": groups.sizes}
        columns |= {"runs": runs, "per_run_ns": per_run}
        return Table("unlisted", "Not in the program", columns, limit=5).ranked("per_run_ns")

    def _timers(self) -> Table:
        calls = self._samples.table("timers")
        groups = Groups(calls["kind"], calls["name"])
        own = np.where(calls["nested"], 0, calls["time_ns"])
        runs, per_run = self._by_run(groups, calls["run"], own)
        over = OverRuns(groups.of_row, len(groups))
        least, most, median = over.extremes_and_median(calls["time_ns"])
        columns = {key: self._texts[calls[key][groups.example]] for key in ("name", "kind")}
        columns |= {"calls": groups.sizes, "runs": runs, "per_run_ns": per_run}
        columns |= {"total_ns": sum_by(groups.of_row, own, len(groups))}
        columns |= {"median_ns": median, "min_ns": least, "max_ns": most}
        shown = ["name", "total_ns", "per_run_ns", "calls", "median_ns", "kind", "max_ns", "min_ns"]
        return Table("timers", "Timers", columns, shown, limit=10).ranked("total_ns")

    def _each_run(self) -> Table:
        runs = self._runs
        columns = {"index": np.arange(self._samples.runs), "file": self._texts[runs["file"]]}
        columns |= {key: column for key, column in runs.items() if key not in ("file", "first")}
        shown = ["index", *["file"] * (self._samples.files > 1), "step", "operators", "whole_ns"]
        shown += ["cpu_ns", "gpu_ns", "total_bytes", "peak_bytes"]
        return Table("runs", "Runs", columns, shown)
