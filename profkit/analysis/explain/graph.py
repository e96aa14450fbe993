"""Moments on threads and streams, and what each had to wait for."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from profkit.analysis.explain.work import Work
from profkit.model import intervals
from profkit.model.arrays import Ints, Mask, append, inverse, run_starts
from profkit.model.groups import Groups
from profkit.model.intervals import Intervals

ROOT = 0


class Link(IntEnum):
    """Why one moment comes after another. Of two that are equally late, the last is blamed."""

    WAITING = 0  # a thread that does nothing until something else has happened
    QUEUE_FULL = 1
    SYNC = 2
    JOIN = 3  # the main thread waits for another
    LAUNCH = 4
    STREAM = 5
    UNEXPLAINED = 6
    HOST = 7
    WORK = 8


class Edges(NamedTuple):
    source: Ints
    target: Ints  # comes at least `lag` after its source
    lag: Ints
    link: Ints


class Graph(NamedTuple):
    time: Ints  # of each node, as recorded
    thread: Ints  # -1 on a device
    edges: Edges  # each after all edges that lead to its source
    step_starts: Ints  # nodes
    step_ends: Ints


def start_node(work: Ints) -> Ints:
    return 2 * work + 1


def end_node(work: Ints) -> Ints:
    return 2 * work + 2


def work_at(node: Ints) -> Ints:
    return (node - 1) // 2


class Builder:
    """Collects edges. Only the host moments that an edge names become nodes."""

    def __init__(self, work: Work, origin: int) -> None:
        self._work, self._origin = work, origin
        self._count = self._first_moment = 2 * len(work) + 1
        self._moments: list[tuple[Ints, Ints]] = []
        self._edges: list[Edges] = []
        self._waits = [intervals.of(np.zeros(0, np.int64), np.zeros(0, np.int64))]

    def moments(self, thread: Ints | int, time: Ints) -> Ints:
        self._moments.append((np.broadcast_to(thread, len(time)), time))
        self._count += len(time)
        return np.arange(self._count - len(time), self._count)

    def link(self, source: Ints | int, target: Ints, lag: Ints | int, link: Ints | Link) -> None:
        columns = (source, target, lag, link)
        self._edges.append(Edges(*(np.broadcast_to(c, len(target)) for c in columns)))

    def wait(self, thread: Ints | int, start: Ints, end: Ints) -> Ints:
        """Mark time in which a thread did nothing of its own. Returns the moments it resumed."""
        self._waits.append(intervals.of(start, end, np.broadcast_to(thread, len(start))))
        self.moments(thread, start)
        return self.moments(thread, end)

    def finish(self, main: int, step_start: Ints, step_end: Ints) -> Graph:
        steps = self.moments(main, step_start), self.moments(main, step_end)
        threads = np.unique(np.concatenate([thread for thread, _ in self._moments]))
        self.link(ROOT, self.moments(threads, np.full(len(threads), self._origin)), 0, Link.WAITING)
        thread, time = map(np.concatenate, zip(*self._moments, strict=True))
        same = Groups(thread, time)
        node = append(np.arange(self._first_moment), self._first_moment + same.of_row)
        edges = [e._replace(source=node[e.source], target=node[e.target]) for e in self._edges]
        thread, time = thread[same.example], time[same.example]
        waits = intervals.union(*self._waits)
        edges.append(self._host_order(thread, time, waits))

        events = self._work.events
        on_device = np.column_stack([events.start, events.end]).ravel()
        return Graph(
            np.concatenate([[self._origin], on_device, time]),
            append(np.full(self._first_moment, -1), thread),
            self._in_order(edges, time, thread == main),
            node[steps[0]],
            node[steps[1]],
        )

    def _host_order(self, thread: Ints, time: Ints, waits: Intervals) -> Edges:
        after = np.flatnonzero(~run_starts(thread))
        stretches = intervals.of(time[after - 1], time[after], thread[after])
        waiting: Mask = intervals.covered_in_group(waits, stretches) > 0
        lag = np.where(waiting, 0, stretches.end - stretches.start)
        after += self._first_moment
        return Edges(after - 1, after, lag, np.where(waiting, Link.WAITING, Link.HOST))

    def _in_order(self, parts: list[Edges], host_time: Ints, on_main: Mask) -> Edges:
        """Device work takes its place by when it was issued, so no device clock is trusted."""
        work, edges = self._work, Edges(*map(np.concatenate, zip(*parts, strict=True)))
        turn = np.concatenate([[-(2**63)], np.repeat(work.turn, 2), host_time])
        tie = np.concatenate([[0], np.repeat(work.events.start, 2), on_main])
        on_device = np.arange(len(turn)) < self._first_moment
        place = inverse(np.lexsort((tie, on_device, turn)), len(turn))
        kept = np.flatnonzero(place[edges.source] < place[edges.target])
        kept = kept[np.lexsort((edges.link[kept], place[edges.target[kept]]))]
        return Edges(*(column[kept] for column in edges))
