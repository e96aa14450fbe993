"""Host and device time by name: of operators, ranges and runtime calls."""

from dataclasses import replace

import numpy as np

from profkit.analysis import keys
from profkit.analysis.views import Request
from profkit.enrich.step_times import active
from profkit.enrich.vocabulary import TensorCores, tensor_cores
from profkit.model import intervals, tree
from profkit.model.arrays import MISSING, Array, Ints, lookup, sum_by
from profkit.model.groups import Groups, percent
from profkit.model.kinds import Kind
from profkit.model.table import Table, measured
from profkit.model.trace import Trace

_SIDES = ("cpu", "gpu", "device")


class _Calls:
    """Some host events, grouped by name and by whatever else was asked for."""

    def __init__(self, trace: Trace, rows: Ints, request: Request) -> None:
        self.trace, self.rows = trace, rows
        makers = {
            "shape": lambda: keys.by_shape(trace, rows),
            "thread": lambda: keys.by_thread(trace, rows),
            "stack": lambda: keys.by_stack(trace, rows),
            "step": lambda: keys.by_step(trace, trace.host.start[rows], trace.host.thread[rows]),
            "phase": lambda: keys.by_phase(trace, trace.host.start[rows], trace.host.thread[rows]),
        }
        self.keys = {name: makers[name]() for name in request.group_by}
        self.groups = Groups(trace.host.name[rows], *(key.number for key in self.keys.values()))
        self.outermost = tree.outermost(rows, self.groups.of_row, trace.stop)
        self.group_of = np.full(len(trace.host) + 1, -1, np.int32)  # for any host row, or -1
        self.group_of[rows] = self.groups.of_row

    def sum(self, of_host: Ints) -> Ints:
        return sum_by(self.group_of[:-1], of_host, len(self.groups))

    def table(self, name: str, title: str) -> Table:
        trace, rows, groups = self.trace, self.rows, self.groups
        columns: dict[str, Array] = {"name": trace.text(trace.host.name[rows[groups.example]])}
        columns |= {name: key.shown(groups.example) for name, key in self.keys.items()}
        columns["calls"] = groups.sizes
        own = self.sum(trace.uncovered_ns(trace.host.parent))  # It is large to keep.
        columns |= self._side("cpu", trace.host.duration[rows], own)
        if trace.has_device_work:
            owner = self.group_of[trace.device.owner]
            for side, time in (("gpu", trace.kernel_ns), ("device", trace.work_ns)):
                own = sum_by(owner, time, len(groups))
                columns |= self._side(side, trace.launched_ns(time)[rows], own)
        else:
            host_keys = [key.removeprefix("cpu") for key in columns if key.startswith("cpu")]
            nothing = np.full(len(groups), MISSING)
            columns |= {side + key: nothing for side in _SIDES[1:] for key in host_keys}
        notes = [key.note for key in self.keys.values() if key.note]
        return Table(name, title, columns, ["name", *self.keys, "calls"], notes)

    def _side(self, side: str, total: Ints, own: Ints) -> dict[str, Array]:
        return {
            f"{side}_total_ns": self.groups.sum(total, self.outermost),
            f"{side}_self_ns": own,
            **self.groups.spread(f"{side}_", total),
        }


def _with_shares(table: Table, *measures: str) -> Table:
    for side in _SIDES:
        for measure in measures:
            table.columns[f"{side}_{measure}_pct"] = percent(table.columns[f"{side}_{measure}_ns"])
    return table


def operators(trace: Trace, request: Request) -> Table:
    host, device = trace.host, trace.device
    calls = _Calls(trace, np.flatnonzero(trace.is_operator), request)
    table, rows, groups = calls.table("operators", "Operators"), calls.rows, calls.groups

    above = np.where(trace.is_operator, lookup(trace.operator_of, host.parent, -1), -1)
    table.columns["cpu_own_ns"] = calls.sum(trace.uncovered_ns(above))
    owner = calls.group_of[lookup(trace.operator_of, device.owner, -1)]
    for side, time in (("gpu", trace.kernel_ns), ("device", trace.work_ns)):
        own = sum_by(owner, time, len(groups))
        table.columns[f"{side}_own_ns"] = measured(own, trace.has_device_work)
    on_tensor_cores = sum_by(
        owner, trace.kernel_ns * (tensor_cores(trace) == TensorCores.YES), len(groups)
    )
    table.columns["tensor_core_pct"] = percent(on_tensor_cores, table.columns["gpu_own_ns"])
    if not len(rows):
        return replace(_with_shares(table, "self", "own"), notes=["The trace has no operators."])
    table = _with_shares(_with_remainders(trace, table, owner), "self", "own")

    # Own time leads, because self time is only the glue where phases or ranges do the work.
    cpu = ["cpu_own_ns", "cpu_own_pct", "cpu_total_ns"]
    gpu = ["gpu_own_ns", "gpu_own_pct", "gpu_total_ns"] if (owner >= 0).any() else []
    table.notes.append("Own time is an operator's total less that of the operators inside it.")
    first, second = (gpu, cpu) if gpu else (cpu, [])
    rest = ["cpu_mean_ns", "cpu_p90_ns", "cpu_max_ns", "cpu_min_ns"]
    rest += ["gpu_mean_ns", "device_total_ns", "tensor_core_pct"] if gpu else []
    table.shown = [*table.shown, *first[:2], *second[:1], first[2], *second[2:], *rest]
    table.shown = [*table.shown, *second[1:2], "cpu_self_ns"]
    table.bar = None if gpu else first[1]
    return table.ranked(first[0], cpu[0])


def _with_remainders(trace: Trace, table: Table, owner: Ints) -> Table:
    host, launched = trace.host, trace.device.launch >= 0
    sides = _SIDES if trace.has_device_work else _SIDES[:1]
    sums = {key: int(c.sum()) for key, c in table.columns.items() if key.endswith("_ns")}
    tops = np.flatnonzero(host.parent < 0)
    traced = intervals.length(intervals.of(host.start[tops], host.end[tops], host.thread[tops]))

    def outside(cpu: int, events: Array) -> dict[str, int]:
        times = cpu, int(trace.kernel_ns[events].sum()), int(trace.work_ns[events].sum())
        return {
            f"{side}_{measure}_ns": time
            for side, time in zip(sides, times, strict=False)
            for measure in ("self", "own", "total")
            if (side, measure) != ("cpu", "total")
        }

    remainders = {
        "(inside operators)": {
            **{f"{s}_self_ns": sums[f"{s}_own_ns"] - sums[f"{s}_self_ns"] for s in sides},
            **{f"{s}_own_ns": 0 for s in sides},
        },
        "(no operator)": outside(max(traced - sums["cpu_own_ns"], 0), (owner < 0) & launched),
        "(launch not recorded)": outside(0, ~launched),
    }
    if traced > trace.span.end - trace.span.start:
        table.notes.append("CPU times are summed over threads, so they exceed the trace's length.")
    for name, times in remainders.items():
        if any(times.values()):
            table = table.with_remainder({"name": name, **times})
    return table


def _by_name(trace: Trace, request: Request, name: str, title: str, *kinds: Kind) -> Table:
    table = _Calls(trace, np.flatnonzero(trace.host.is_a(*kinds)), request).table(name, title)
    table = _with_shares(table, "self")
    start, end = active(trace)
    table.columns["of_steps_pct"] = percent(table.columns["cpu_total_ns"], end - start)
    table.shown = [*table.shown, "cpu_total_ns", "cpu_self_ns", "cpu_self_pct", "cpu_mean_ns"]
    table.shown = [*table.shown, "gpu_total_ns", "cpu_max_ns", "cpu_p90_ns", "of_steps_pct"]
    if not len(table):
        table.notes = [f"The trace has no {title.lower()}."]
    return table.ranked("cpu_total_ns")


def ranges(trace: Trace, request: Request) -> Table:
    return _by_name(trace, request, "ranges", "User ranges", Kind.RANGE)


def internals(trace: Trace, request: Request) -> Table:
    kinds = Kind.INTERNAL, Kind.STAGE, Kind.COMMUNICATION
    return _by_name(trace, request, "internals", "Framework ranges", *kinds)


def runtime(trace: Trace, request: Request) -> Table:
    table = _by_name(trace, request, "runtime", "Runtime calls", Kind.RUNTIME)
    table.shown = [key for key in table.shown if key != "cpu_self_ns"]  # the same as the total
    return table
