"""The steps of a trace on the host: what marks them, their numbers and their phases."""

import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from profkit.enrich.derived import derived
from profkit.errors import ProfkitError
from profkit.model import tree
from profkit.model.arrays import (
    INT_MIN,
    Ints,
    Mask,
    append,
    find,
    last_not_after,
    lookup,
    run_starts,
    sort_order,
)
from profkit.model.kinds import ITERATIONS, LEAF_KINDS, PHASES, Kind, Repair, Role, among
from profkit.model.trace import Trace, unnumbered

_LAST_NUMBER = re.compile(r"(?<!\d)\d{1,15}$")


@dataclass(frozen=True, eq=False)
class Steps:
    """Steps in order of start. Work belongs to a step if it was launched from `start` to `end`."""

    row: Ints  # of the host event that marks it, or -1
    number: Ints
    start: Ints
    end: Ints
    thread: Ints
    phase: Ints  # one of PHASES, or Role.NONE
    finished: Mask  # the trace holds its end
    lane_of: Ints
    """The lane of each thread, and last that of no thread. Steps in one lane never overlap."""

    @classmethod
    def between(cls, trace: Trace, start: Ints, end: Ints, thread: int) -> Self:
        """Steps that no event marks."""
        number = np.arange(len(start))
        zero, lane_of = np.zeros_like(number), np.zeros_like(trace.process_of)
        return cls(zero - 1, number, start, end, zero + thread, zero, zero == 0, lane_of)

    def __len__(self) -> int:
        return len(self.start)

    def take(self, which: Ints | Mask) -> Self:
        keys = ("row", "number", "start", "end", "thread", "phase", "finished")
        return replace(self, **{key: getattr(self, key)[which] for key in keys})

    @property
    def lane(self) -> Ints:
        return self.lane_of[self.thread]

    @property
    def overlap(self) -> bool:
        """Whether several processes or threads were each in a step at once."""
        return bool(self.lane_of.max() > 0)

    def last_begun(self, time: Ints, thread: Ints | None = None) -> Ints:
        """The position of the last step that had begun at each time, in the thread's lane."""
        found = np.searchsorted(self.start, time, "right") - 1
        if thread is None or not self.overlap:
            return found
        lane = self.lane_of[thread]
        return np.where(lane >= 0, last_not_after(self.lane, self.start, lane, time), found)

    def at(self, time: Ints, thread: Ints | None = None) -> Ints:
        """The position of the step that was running at each time, or -1."""
        found = self.last_begun(time, thread)
        return np.where(time < lookup(self.end, found, 0), found, -1)


def lanes(trace: Trace, thread: Ints, start: Ints, end: Ints) -> Ints:
    """A lane for each thread, so that none of the given spans overlaps another in its lane.

    All threads share one if they can, else each process does, else each thread has its own.
    A thread with no spans follows its process. If that has none either, its lane is -1.
    """
    for lane in (np.zeros_like(trace.process_of), trace.process_of):
        order = sort_order(lane[thread], start)
        earlier, later = order[:-1], order[1:]
        same_lane = lane[thread[earlier]] == lane[thread[later]]
        if not (same_lane & (end[earlier] - tree.ROUNDING_NS > start[later])).any():
            return np.where(np.isin(lane, lane[thread]), lane, -1)
    lane = lookup(thread, find(trace.process_of[thread], trace.process_of), -1)
    lane[thread] = thread
    return lane


@derived
def steps_of(trace: Trace) -> Steps:
    """The steps that the trace marks. A part of a trace keeps the numbers that the whole has."""
    if not trace.part:
        return _marked(trace)
    whole = steps_of(trace.part.whole)
    row = find(trace.part.host_rows, whole.row)
    start, end = (
        np.clip(time, *(trace.window or (INT_MIN, None))) for time in (whole.start, whole.end)
    )
    finished = whole.finished & (start == whole.start) & (end == whole.end)
    return replace(whole, row=row, start=start, end=end, finished=finished).take(row >= 0)


def _marked(trace: Trace) -> Steps:
    host = trace.host
    is_iteration = among(host.role, ITERATIONS)
    rows = _outermost(trace, host.is_a(Kind.STEP) & ~is_iteration)
    iterations = _outermost(trace, is_iteration)
    # One step around all that a server did says less than the server's own annotations.
    if len(rows) < 2 and (own := iterations[host.kind[iterations] == Kind.STEP]).size > len(rows):
        return _of_server(trace, own)
    start, end, thread = host.start[rows], host.end[rows], host.thread[rows]
    finished, lane_of = host.repair[rows] != Repair.OPEN, lanes(trace, thread, start, end)
    phase = np.zeros(len(rows), np.int8)
    steps = Steps(rows, _numbers(trace, rows), start, end, thread, phase, finished, lane_of)

    around = steps.at(host.start[iterations], host.thread[iterations])
    is_alone = (around >= 0) & (np.bincount(around + 1)[around + 1] == 1)
    phase[around[is_alone]] = _phases(trace, iterations[is_alone])
    return steps


def _outermost(trace: Trace, which: Mask) -> Ints:
    rows = trace.outermost(np.flatnonzero(which))
    return rows[np.argsort(trace.host.start[rows], kind="stable")]


def _phases(trace: Trace, rows: Ints) -> Ints:
    return np.where(among(trace.host.role[rows], PHASES), trace.host.role[rows], Role.NONE)


def _numbers(trace: Trace, rows: Ints) -> Ints:
    """The number that ends each step's name, or positions from 0 if the names do not count."""
    names = trace.text(trace.host.name[rows])
    numbers = [int(ending[0]) for ending in map(_LAST_NUMBER.search, names) if ending]
    repeats = len(set(names)) == 1 and len(set(trace.host.thread[rows].tolist())) < len(rows)
    return np.array(
        numbers if len(numbers) == len(rows) and not repeats else range(len(rows)), np.int64
    )


def _of_server(trace: Trace, rows: Ints) -> Steps:
    """A server annotates only the model's call, but its iteration lasts until the next one."""
    host = trace.host
    start, thread = host.start[rows], host.thread[rows]
    # Each process is an engine of its own, even if its annotations never meet another's.
    process = trace.process_of[thread]
    lane_of = np.where(np.isin(trace.process_of, process), trace.process_of, -1)
    if process.min() == process.max():
        lane_of = lanes(trace, thread, start, host.end[rows])
    order = sort_order(lane_of[thread], start)
    is_first = run_starts(lane_of[thread[order]])

    # The last iteration ends with the thread's last operator or launch.
    work = append(np.flatnonzero(host.is_a(Kind.OPERATOR)), trace.device.launch[trace.is_work])
    last_work = np.full(len(trace.threads), INT_MIN)
    np.maximum.at(last_work, host.thread[work[work >= 0]], host.end[work[work >= 0]])

    number, end, finished = np.empty_like(order), np.empty_like(start), np.empty(len(rows), bool)
    position = np.arange(len(rows))
    number[order] = position - np.maximum.accumulate(np.where(is_first, position, 0))
    finished[order], end[order] = ~np.roll(is_first, -1), np.roll(start[order], -1)
    end = np.where(finished, end, np.maximum(host.end[rows], last_work[thread]))
    return Steps(rows, number, start, end, thread, _phases(trace, rows), finished, lane_of)


def ranges_named(trace: Trace, name: str) -> Mask:
    """The host events with this name, or with it and a number. A `*` stands for any text."""
    host, pattern = trace.host, re.compile(".*".join(map(re.escape, name.split("*"))), re.DOTALL)
    found = trace.name_matches(host.name, name.__eq__) & ~host.is_a(Kind.MARK)
    if not found.any():
        found = ~host.is_a(*LEAF_KINDS) & trace.name_matches(
            host.name, lambda text: unnumbered(text) == name or pattern.fullmatch(text)
        )
    if not found.any():
        raise ProfkitError(f"no range is called {name!r}; `summarize --view ranges` lists them")
    return found


def with_steps_named(trace: Trace, name: str) -> Trace:
    """The same trace, in which the ranges of this name are the steps and no others are."""
    host = trace.host
    kind = np.where(host.is_a(Kind.STEP), np.int8(Kind.RANGE), host.kind)
    kind[ranges_named(trace, name)] = Kind.STEP
    return replace(trace, host=replace(host, kind=kind), part=None)
