"""Time and memory, for each outermost operator and each run of one trace."""

import numpy as np

from profkit.analysis.cost.runs import Runs
from profkit.analysis.memory import allocated_level, pair, rows_by_place
from profkit.enrich.launches import launches
from profkit.model import intervals, tree
from profkit.model.arrays import MISSING, Array, Ints, append, inverse, lookup, sum_by
from profkit.model.kinds import Kind, Repair, Role
from profkit.model.table import measured
from profkit.model.trace import Trace

Columns = dict[str, Array]

MEMORY_KEYS = ("temporary_bytes", "activations_bytes", "objects_bytes", "total_bytes")
_TEMPORARY, _ACTIVATIONS, _OBJECTS, _UNKNOWN = range(4)


class Meter:
    """Charges the device work and memory of one trace to operators and runs."""

    def __init__(self, trace: Trace, runs: Runs, rows: Ints, run: Ints) -> None:
        self._trace, self._runs, self._run = trace, runs, run
        host = trace.host
        self._ops = host.take(rows)
        self._popped = self._ops.repair != Repair.OPEN
        is_call = np.zeros(len(host), bool)
        is_call[rows] = self._popped
        self._call_of = inverse(rows, len(host))[append(tree.nearest(host.parent, is_call), -1)]

        launched, thread, _ = launches(trace)
        work = trace.is_work
        self._work_call = np.where(work, self._call_of[trace.charged_to], -1)
        self._work_run = np.where(work, self._run_of(self._work_call, thread, launched), -1)

        memory = trace.memory
        self._memory_call = self._call_of[memory.parent]
        self._memory_run = self._run_of(self._memory_call, memory.thread, memory.start)
        self._allocated = np.where(memory.role == Role.RESERVE, 0, np.maximum(memory.change, 0))
        self._life = self._lives()

    def _run_of(self, call: Ints, thread: Ints, time: Ints) -> Ints:
        by_time = self._runs.at(thread, time, time)
        return np.where(call >= 0, lookup(self._run, call, -1), by_time)

    def _lives(self) -> Ints:
        """For each memory event that allocates, how long its block lives."""
        allocation, release = pair(self._trace)
        call, freed = self._memory_call[allocation], release >= 0
        time = self._trace.memory.start[release]
        # A coarse clock can stamp a free inside an operator with the time at which that ends.
        in_call = (self._memory_call[release] == call) | (time < lookup(self._ops.end, call, 0))
        in_run = self._memory_run[release] == self._memory_run[allocation]
        in_run |= time < lookup(self._runs.end, self._memory_run[allocation], MISSING)
        life = np.full(len(self._allocated), _UNKNOWN, np.int8)
        life[allocation] = np.select(
            [freed & in_call & (call >= 0), freed & in_run], [_TEMPORARY, _ACTIVATIONS], _OBJECTS
        )
        return life

    def _bytes(self, owner: Ints, count: int) -> Columns:
        if not len(self._allocated):
            return dict.fromkeys(MEMORY_KEYS, np.full(count, MISSING))
        sums = sum_by(np.where(owner < 0, -1, 4 * owner + self._life), self._allocated, 4 * count)
        *known, unknown = by_life = sums.reshape(count, 4).T
        paired = (unknown == 0) & (self._life != _UNKNOWN).any()  # which takes addresses
        columns = [*(measured(column, paired) for column in known), by_life.sum(axis=0)]
        return dict(zip(MEMORY_KEYS, columns, strict=True))

    def _device_times(self, owner: Ints, start: Ints, end: Ints) -> Columns:
        trace, device = self._trace, self._trace.device
        over = append(end, 0)
        np.maximum.at(over, np.where(device.is_a(Kind.KERNEL), owner, -1), device.end)
        return {
            "gpu_ns": measured(sum_by(owner, trace.kernel_ns, len(end)), trace.has_device_work),
            "device_ns": measured(sum_by(owner, trace.work_ns, len(end)), trace.has_device_work),
            "elapsed_ns": over[:-1] - start,
        }

    def calls(self) -> Columns:
        trace, ops, owner = self._trace, self._ops, self._work_call
        cost = ops.duration
        if (owner >= 0).any():
            work = intervals.of(trace.device.start, trace.device.end, owner).take(owner >= 0)
            host = intervals.of(ops.start, ops.end, np.arange(len(ops)))
            cost = intervals.total(intervals.union(host, work), len(ops))
        figures = {"cost_ns": cost, "cpu_ns": ops.duration}
        figures |= self._device_times(owner, ops.start, ops.end)
        figures |= self._bytes(self._memory_call, len(ops))
        if not self._popped.all():
            figures = {key: measured(column, self._popped) for key, column in figures.items()}
        is_range = trace.host.is_a(Kind.RANGE, Kind.STAGE)
        within = lookup(tree.nearest(trace.host.parent, is_range), ops.parent, -1)
        return {
            "run": self._run,
            "name": ops.name,
            "range": lookup(trace.host.name, within, -1),
            "start_ns": ops.start - self._runs.start[self._run],
            **figures,
        }

    def runs(self) -> Columns:
        runs, ops, count = self._runs, self._ops, len(self._runs)
        end = np.minimum(ops.end, runs.end[self._run])
        busy = intervals.of(ops.start, end, self._run).take(self._popped)
        device = self._device_times(self._work_run, runs.start, runs.end)
        unowned = sum_by(self._work_run, self._trace.kernel_ns * (self._work_call < 0), count)
        return {
            "step": runs.step,
            "first": np.arange(count) == 0,
            "operators": np.bincount(self._run, minlength=count),
            "whole_ns": runs.end - runs.start,
            "cpu_ns": intervals.total(busy, count),
            **device,
            "gpu_outside_ns": measured(unowned, self._trace.has_device_work),
            **self._bytes(self._memory_run, count),
            "peak_bytes": self._peaks().max(axis=0, initial=MISSING),
        }

    def _peaks(self) -> Ints:
        """The most bytes in use, by place and run."""
        trace, runs, memory = self._trace, self._runs, self._trace.memory
        level, places = allocated_level(trace), rows_by_place(trace)
        before = np.maximum(level - np.where(memory.role == Role.RESERVE, 0, memory.change), 0)
        peaks = np.zeros((len(places), len(runs) + 1), np.int64)
        for peak, rows in zip(peaks, places.values(), strict=True):
            at_start = append(before[rows[0]], level[rows])
            peak[:-1] = at_start[np.searchsorted(memory.start[rows], runs.start)]
            np.maximum.at(peak, self._memory_run[rows], level[rows])
        return peaks[:, :-1]

    def places(self) -> Columns:
        memory, count, run = self._trace.memory, len(self._runs), self._memory_run
        names = np.array([memory.name[r[0]] for r in rows_by_place(self._trace).values()], int)
        place = inverse(names, len(self._trace.names))[memory.name].astype(np.int64)
        return {
            "run": np.tile(np.arange(count), len(names)),
            "place": np.repeat(names, count),
            **self._bytes(np.where(run < 0, -1, place * count + run), len(names) * count),
            "peak_bytes": self._peaks().ravel(),
        }
