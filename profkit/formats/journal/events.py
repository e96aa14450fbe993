"""Journals' records as the tables of a Trace, not yet nested and on the journal's clock."""

import heapq
import re
from collections.abc import Sequence

import numpy as np

from profkit.agent import journal
from profkit.formats.chrome.pairs import pair
from profkit.formats.journal import code
from profkit.formats.journal.log import LAYER_CALL, LAYER_END, SAMPLE, Log
from profkit.model.arrays import (
    Interner,
    Ints,
    Mask,
    append,
    find,
    lookup,
    run_starts,
    running_max,
    sort_order,
    stable_order,
)
from profkit.model.events import HostEvents, MemoryEvents
from profkit.model.kinds import Kind, Repair, Role
from profkit.model.trace import Thread, Trace

_STAGES = {
    Role.DATALOADER: re.compile(r"(?i)data|load"),
    Role.FORWARD: re.compile(r"(?i)forward"),
    Role.BACKWARD: re.compile(r"(?i)backward"),
    Role.OPTIMIZATION: re.compile(r"(?i)optimi[sz]"),
}
_FIRST_LANE_TID = 2**30  # This is above any system's thread ids.
_PUSHED = 2**journal.OPERATION_BITS * 2**26  # No label has this number.
_LEFT_OUT = -1


def tables(logs: Sequence[Log], forward_spans: bool) -> Trace:
    """With `forward_spans`, the first journal's model calls become the forward stage."""
    names, threads = Interner[str](), dict[tuple[int, int], Thread]()
    names.numbers([""])
    trace = Trace()
    parts = [_Part(log, trace, names, threads, forward_spans and log is logs[0]) for log in logs]
    trace.host = HostEvents.join([part.host() for part in parts])
    trace.frames = HostEvents.join([part.frames() for part in parts] + [parts[0].noted()])
    trace.timers = HostEvents.join([part.timers() for part in parts])
    trace.memory = MemoryEvents.join([part.memory() for part in parts])
    trace.names, trace.threads = list(names), list(threads.values())
    return trace


def thread_of(trace: Trace, log: Log, track: int) -> int:
    key = next((log.process["pid"], tid) for own, tid, _ in log.facts["thread"] if own == track)
    return [thread[:2] for thread in trace.threads].index(key)


def _meaning(name: str, kind: str, forward_spans: bool) -> tuple[int, int]:
    if kind == journal.MODEL_KIND:
        return Kind.STAGE if forward_spans else _LEFT_OUT, Role.FORWARD
    if kind in (journal.LAYER_KIND, journal.SAMPLE_KIND):
        return Kind.FRAME, Role.NONE
    if kind == "stage":
        roles = (role for role, pattern in _STAGES.items() if pattern.search(name))
        return Kind.STAGE, max(roles, default=Role.NONE)
    return Kind[kind.upper()], Role.COLLECTIVE if kind == "communication" else Role.NONE


class _Part:
    """One journal's share of each table."""

    def __init__(
        self,
        log: Log,
        trace: Trace,
        names: Interner[str],
        threads: dict[tuple[int, int], Thread],
        forward_spans: bool,
    ) -> None:
        self._log, self._warnings, self._names, self._threads = log, trace.warnings, names, threads
        labels = log.facts["label"]
        self._label_numbers = np.array([label[0] for label in labels], np.int64)
        self._label_names = names.numbers(
            "" if kind == journal.LAYER_KIND else name for _, name, kind in labels
        )
        meanings = [_meaning(name, kind, forward_spans) for _, name, kind in labels]
        self._kinds, self._roles = np.array(meanings, np.int8).reshape(-1, 2).T

        tasks = log.rows(journal.TASK)
        self._thread = np.zeros(int(log.track.max(initial=0)) + 1, np.int32)
        self._is_task = np.zeros(len(self._thread), bool)
        for track, tid, name in log.facts["thread"]:
            if track < len(self._thread):
                self._thread[track] = self._add_thread(tid, name)
        self._thread[log.track[tasks]] = self._thread[log.value[tasks]]
        self._is_task[log.track[tasks]] = True
        if log.disk_filled:
            self._warnings.add("events_lost", "the disk filled up: later spans are missing")

    def _add_thread(self, tid: int, name: str) -> int:
        pid = self._log.process["pid"]
        process = "data loader" if self._log.facts["loader_worker"] else ""
        self._threads.setdefault((pid, tid), Thread(pid, tid, name, process))
        return list(self._threads).index((pid, tid))

    def _events(self, rows: Ints, **more: object) -> HostEvents:
        log = self._log
        label = find(self._label_numbers, log.number[rows])
        given = {"kind": self._kinds[label], "role": self._roles[label], "end": log.value[rows]}
        return HostEvents.of(
            start=log.value[rows],
            name=self._label_names[label],
            thread=self._thread[log.track[rows]],
            **given | more,
        )

    def _closed(self, rows: Ints, end: Ints, outer_end: Ints, **more: object) -> HostEvents:
        """`end` and `outer_end` are records. Without either, a slice lasts to the journal's end."""
        log, events = self._log, self._events(rows, **more)
        events.end = lookup(log.value, np.where(end >= 0, end, outer_end), log.end)
        events.repair[end < 0] = Repair.OPEN
        if muted := log.last("muted"):  # An end that came after this was not written.
            events.repair[(outer_end < 0) & (events.start < muted)] = Repair.NONE
        return events

    def host(self) -> HostEvents:
        log = self._log
        rows = log.rows(journal.ENTER, journal.POP)
        operation = log.operation[rows]
        is_begin = (operation == journal.ENTER) | (operation == journal.PUSH)
        key = np.where(operation >= journal.PUSH, np.int32(_PUSHED), log.number[rows])
        end, outer_end = (lookup(rows, at, -1) for at in _pair(log, rows, is_begin, key))
        # A `with` block may have begun before the recording did, and so may a forked child's push.
        if not log.facts["forked"] and not log.facts["muted"]:
            pops = np.count_nonzero(operation == journal.POP)
            stray = pops - np.count_nonzero((operation == journal.PUSH) & (end >= 0))
            self._warnings.add("unmatched_end", "a pop has no push and was left out", int(stray))

        rows, marks = rows[is_begin], log.rows(journal.MARK)
        spans = self._closed(rows, end[is_begin], outer_end[is_begin])
        events = HostEvents.join([spans, self._events(marks, kind=Kind.MARK)])
        self._give_tasks_lanes(events, log.track[append(rows, marks)])
        left_out = events.kind == _LEFT_OUT
        return events.take(~left_out) if left_out.any() else events

    def _give_tasks_lanes(self, events: HostEvents, track: Ints) -> None:
        """Tasks whose spans overlap would seem to nest, so each gets a row of its own."""
        rows = np.flatnonzero(self._is_task[track])
        if not len(rows):
            return
        rows = rows[sort_order(track[rows], events.start[rows])]
        reach = running_max(track[rows], events.end[rows])
        is_top = run_starts(track[rows]) | (events.start[rows] >= np.roll(reach, 1))
        tops = events.take(rows[is_top])
        for thread in np.unique(tops.thread[tops.duration > 0]).tolist():
            here = np.flatnonzero((tops.thread == thread) & (tops.duration > 0))
            here = here[np.argsort(tops.start[here])]
            lanes = _lanes(tops.start[here], tops.end[here])
            owner, first = list(self._threads.values())[thread], len(self._threads)
            for lane in range(int(lanes.max()) + 1):
                tid = _FIRST_LANE_TID + first + lane
                name = f"{owner.name} tasks {lane + 1}"
                self._threads[self._log.process["pid"], tid] = owner._replace(tid=tid, name=name)
            tops.thread[here] = np.where(lanes < 0, thread, first + lanes)
        events.thread[rows] = tops.thread[np.cumsum(is_top) - 1]

    def frames(self) -> HostEvents:
        log = self._log
        rows = log.rows(journal.CALL, journal.RETURN)
        is_call = log.operation[rows] == journal.CALL
        end = lookup(rows, _pair(log, rows, is_call, np.ones(len(rows), np.int32))[0], -1)[is_call]
        frames = self._closed(rows[is_call], end, end, kind=Kind.FRAME)
        frames.repair[:] = Repair.NONE  # Some call is always running when a recording stops.
        return frames

    def noted(self) -> HostEvents:
        """Calls of layers and sampled lines, as the frames that `enrich/frames.py` describes."""
        log = self._log
        rows = log.rows(LAYER_CALL, LAYER_END)
        is_call = log.operation[rows] == LAYER_CALL
        end = lookup(rows, _pair(log, rows, is_call, log.number[rows])[0], -1)[is_call]
        calls = self._closed(rows[is_call], end, end)
        calls.repair[:] = Repair.NONE
        samples = self._events(log.rows(SAMPLE))
        return code.frames(log, self._names, calls, log.number[rows[is_call]], samples)

    def timers(self) -> HostEvents:
        log = self._log
        rows = log.rows(journal.TIMER_START, journal.TIMER_CANCEL)
        name = self._events(rows).name
        rows, name = rows[stable_order(name)], np.sort(name)
        is_start = log.operation[rows] == journal.TIMER_START
        ended = ~np.roll(is_start | run_starts(name), -1)
        end = np.where(ended, np.roll(rows, -1), -1)
        kept = is_start & (lookup(log.operation, end, 0) != journal.TIMER_CANCEL)
        return self._closed(rows[kept], end[kept], end[kept], kind=Kind.TIMER)

    def memory(self) -> MemoryEvents:
        """A sample becomes a rise to the peak since the last one, and a fall to its own level."""
        log = self._log
        rows = log.rows(journal.LEVEL)
        rows = rows[rows + 1 < len(log.operation)]
        edge = np.repeat(rows + 1, 2)
        level = np.stack([log.value[rows - 1], log.value[rows]], 1).ravel()
        change = np.diff(level, prepend=0)
        memory = MemoryEvents.of(
            start=log.value[edge] - 1,  # What was seen at an edge happened before it.
            name=self._names["host"] if len(rows) else 0,
            thread=self._thread[log.track[edge]],
            change=change,
            allocated=level,
        )
        return memory.take(change != 0)


def _pair(log: Log, rows: Ints, is_begin: Mask, key: Ints) -> tuple[Ints, Ints]:
    """For each begin, its end and the end of what is around it, as positions in `rows`."""
    # Where every end closes the latest begin, the two are neighbours among those of their depth.
    order = stable_order(log.track[rows])
    begins, track = is_begin[order], log.track[rows[order]]
    depth = np.cumsum(np.where(begins, np.int8(1), np.int8(-1)), dtype=np.int32) - begins
    order = order[sort_order(track, depth)]
    begin, following = order[:-1], order[1:]
    paired = is_begin[begin] & (log.track[rows[begin]] == log.track[rows[following]])
    paired &= ~is_begin[following]
    begin, following = begin[paired], following[paired]
    if np.array_equal(key[begin], key[following]):
        end = np.full(len(rows), -1)
        end[begin] = following
        return end, np.full(len(rows), -1)
    return pair(log.track[rows], log.value[rows], is_begin, _by_name(log, key))[:2]


def _by_name(log: Log, key: Ints) -> Ints:
    """A label that fell out of the recorder's cache comes back under a new number."""
    labels = log.facts["label"]
    same = Interner[tuple[str, str]]().numbers((name, kind) for _, name, kind in labels) + 1
    return lookup(same, find(np.array([label[0] for label in labels]), key), _PUSHED)


def _lanes(start: Ints, end: Ints) -> Ints:
    """A lane for each of the sorted intervals, or -1 for one that overlaps no other."""
    after_all = start >= append(0, np.maximum.accumulate(end)[:-1])
    shared = np.flatnonzero(~(after_all & append(after_all[1:], True)))
    lanes = np.full(len(start), -1)
    busy: list[tuple[int, int]] = []
    for row, since, until in zip(shared, start[shared].tolist(), end[shared].tolist(), strict=True):
        lanes[row] = lane = heapq.heappop(busy)[1] if busy and busy[0][0] <= since else len(busy)
        heapq.heappush(busy, (until, lane))
    return lanes
