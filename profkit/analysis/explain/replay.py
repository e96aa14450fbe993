"""Run the steps again as a dependency graph, as recorded or with a change."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import Concatenate, NamedTuple, ParamSpec, TypeVar, cast

import numpy as np

from profkit.analysis.explain.blocking import link_blocking_calls
from profkit.analysis.explain.graph import ROOT, Builder, Link, end_node, work_at
from profkit.analysis.explain.pairs import in_ranges
from profkit.analysis.explain.polling import link_polling
from profkit.analysis.explain.scope import scope_of
from profkit.analysis.explain.streams import link_work
from profkit.analysis.explain.threads import link_threads
from profkit.analysis.explain.work import work_of
from profkit.enrich import device_time
from profkit.model import intervals
from profkit.model.arrays import INT_MIN, Floats, Ints, Mask, lookup
from profkit.model.intervals import Intervals
from profkit.model.kinds import Kind, among
from profkit.model.trace import Trace

Arguments = ParamSpec("Arguments")
Fact = TypeVar("Fact")


@dataclass(frozen=True, eq=False)
class Change:
    """Host time and device work that take `factor` times as long, and waits that are gone."""

    factor: float = 0.0
    host: Intervals | None = None  # by thread
    work: Mask | None = None  # over Replay.work
    unblocked: Intervals | None = None  # by thread
    left: Floats | None = None  # over Replay.work: a factor of each one's own, beside `factor`


Remedy = tuple[Change, ...]


class Path(NamedTuple):
    """The critical path, as stretches that fill the counted steps exactly."""

    spans: Intervals  # the group is the thread, or -1
    link: Ints
    work: Ints  # for Link.WORK


def _during(spans: Intervals, times: Intervals) -> Intervals:
    """The parts of `spans` that lie in `times`, whichever groups those have."""
    start, end, _ = intervals.merge(intervals.of(times.start, times.end))
    first, stop = np.searchsorted(end, spans.start, "right"), np.searchsorted(start, spans.end)
    row, at = in_ranges(first, stop)
    start, end = np.maximum(spans.start[row], start[at]), np.minimum(spans.end[row], end[at])
    return intervals.merge(intervals.of(start, end, spans.group[row]))


class Replay:
    def __init__(self, given: Trace) -> None:
        self.given = given
        """The trace before it was cut down to the scope."""
        self.facts: dict[Hashable, object] = {}
        self.scope = scope = scope_of(given)
        self.trace = trace = scope.trace
        self.work = work = work_of(scope)
        origin = int(min(trace.span.start, work.events.start.min(initial=trace.span.start))) - 1
        builder = Builder(work, origin)
        self.held = np.zeros(0, np.int64)
        """The first work, if it had to wait for work that is not in the trace."""
        self.polls = intervals.of(self.held, self.held)
        """When a thread waited for the device without a call."""
        if len(work):
            self.held = link_work(builder, trace, work, origin)
            link_blocking_calls(builder, trace, work)
            self.polls = link_polling(builder, trace, work)
        self.joins = link_threads(builder, scope, work, origin)
        """When the main thread waited for others."""
        self.graph = builder.finish(scope.main, scope.start, scope.end)
        self._ends = self.graph.edges.source.tolist(), self.graph.edges.target.tolist()
        self._by_turn = np.argsort(work.turn, kind="stable")
        self.recorded = intervals.of(scope.times.begin, scope.times.done)
        self._cut_work_ends = 0
        """From the origin, if the first step began by waiting for work that is not replayed."""
        if self.recorded.start[0] > self._steps(self.graph.time).start[0]:
            self._cut_work_ends = int(self.recorded.start[0]) - origin
        self.unchanged_ns = self.step_times()
        self.counted = scope.times.counted
        self.steady = self.counted.copy()
        """On a device a change makes steps overlap, but the first has none to overlap with."""
        self.steady[0] &= not (len(work) and self.counted[1:].any())
        self.count = int(self.counted.sum())
        self.windows = self.recorded.take(self.counted)
        self.step_ns = intervals.length(self.windows) // self.count

    def step_times(self, *changes: Change) -> Ints:
        """How long each step takes with all of these changes."""
        lag = np.where(self._kept(changes), self._lags(changes), INT_MIN)
        time = [0] * len(self.graph.time)
        for earlier, later, delay in zip(*self._ends, lag.tolist(), strict=True):
            if (reached := time[earlier] + delay) > time[later]:
                time[later] = reached
        steps = self._steps(np.array(time, np.int64))
        return steps.end - steps.start

    def savings(self, *changes: Change) -> Ints:
        """In each steady step."""
        saved: Ints = (self.unchanged_ns - self.step_times(*changes))[self.steady]
        return saved

    def saving_ns(self, *changes: Change) -> int:
        return self.mean_saving(self.savings(*changes), changes)

    def ceiling_ns(self, *changes: Change) -> float:
        """Quick to tell, and never below the saving: all the time that the changes take away."""
        if any(change.unblocked is not None for change in changes):
            return self.step_ns
        host = sum(int((c.host.end - c.host.start).sum()) for c in changes if c.host is not None)
        duration = self.work.events.duration
        work = sum(int(duration[c.work].sum()) for c in changes if c.work is not None)
        return (host + work) / int(self.steady.sum())

    def mean_saving(self, savings: Ints, changes: tuple[Change, ...]) -> int:
        mean = min(int(savings.sum()) // len(savings), self.step_ns)
        # Work can move from the step that leads in to the next, but speed never costs time.
        return mean if any(change.factor > 1 for change in changes) else max(mean, 0)

    def host_spans(self, rows: Ints | Mask) -> Intervals:
        host = self.trace.host
        return intervals.of(host.start[rows], host.end[rows], host.thread[rows])

    def on_all_threads(self, spans: Intervals) -> Intervals:
        """These times by thread. Threads other than the main one count only while they run."""
        return _during(self._running, spans)

    @cached_property
    def _running(self) -> Intervals:
        time, thread, (source, target, _, link), *_ = self.graph
        own = intervals.of(time[source], time[target], thread[source]).take(link == Link.HOST)
        main = intervals.of(*np.array([[time.min()], [time.max()], [self.scope.main]]))
        return intervals.union(own, main, self.host_spans(self.trace.host.is_a(Kind.RUNTIME)))

    def with_helpers(self, spans: Intervals) -> Intervals:
        """These times, and what other threads did while the main one waited for them there."""
        return intervals.union(spans, self.on_all_threads(intervals.intersect(spans, self.joins)))

    def host_path(self, within: Intervals) -> Intervals:
        """The host's part of the critical path at these times, by thread."""
        return _during(self.path.spans.take(self.path.link == Link.HOST), within)

    def in_steps(self, time: Ints) -> Mask:
        """Which host times lie in a counted step."""
        steps = intervals.of(self.scope.start, np.maximum(self.scope.end, self.scope.start + 1))
        return intervals.covered(steps.take(self.counted), time, time + 1) > 0

    @cached_property
    def counted_work(self) -> Mask:
        times = self.scope.times
        return lookup(times.counted, times.of_work[self.work.rows], False)

    @property
    def device(self) -> int:
        """The busiest one."""
        return int(self.scope.times.device[0])

    def on_device(self, spans: Intervals) -> Intervals:
        """That device's part of some intervals from `device_time`, on the host's clock."""
        start, end, _ = spans.take(spans.group == self.device)
        return intervals.of(start + self.work.clock_shift, end + self.work.clock_shift)

    @cached_property
    def generation(self) -> int | None:
        """The major version of the devices' architecture."""
        stated = (one.get("compute_major") for one in self.trace.info.device_properties)
        return min((major for major in stated if isinstance(major, int)), default=None)

    @cached_property
    def idle(self) -> Intervals:
        """When, in the counted steps, that device did nothing."""
        windows = intervals.of(self.windows.start, self.windows.end)
        if not len(self.work):
            return windows
        whole = self.trace.whole
        not_idle = intervals.join(device_time.busy(whole), device_time.unrecorded(whole))
        return intervals.subtract(windows, self.on_device(not_idle))

    @cached_property
    def path(self) -> Path:
        time, thread, (source, target, lag, link), *_ = self.graph
        # Of the edges into a node, the one with the least room to spare held it up.
        order = np.lexsort((link, time[source] + lag - time[target], target))
        latest = np.full(len(time), -1)
        latest[target[order]] = order
        edge_into, source_of, times = latest.tolist(), source.tolist(), time.tolist()
        stretches = []
        last_nodes = self._step_ends(time)[self.counted]
        for node, begin, now in zip(last_nodes.tolist(), *self.windows[:2], strict=True):
            while now > begin:
                edge = edge_into[node]
                node = source_of[edge] if edge >= 0 else ROOT
                if (since := max(times[node], begin)) < now:
                    stretches.append((since, now, edge))
                    now = since
        start, end, edges = np.array(sorted(stretches), np.int64).reshape(-1, 3).T
        links = lookup(link, edges, Link.UNEXPLAINED)
        on_thread = np.where(links == Link.HOST, thread[source[edges]], -1)
        return Path(intervals.of(start, end, on_thread), links, work_at(source[edges]))

    def _lags(self, changes: tuple[Change, ...]) -> Ints:
        """Where changes overlap, the one that saves most holds."""
        source, _, lag, link = self.graph.edges
        lag, on_host, on_device = lag.copy(), link == Link.HOST, link == Link.WORK
        ordered = sorted(changes, key=lambda change: change.factor)
        before = np.zeros(1, np.int64)
        factor = np.full(len(self.work), np.inf)
        for count, change in enumerate(ordered, 1):
            if change.host is not None:
                covered = _host_time_of(self, *(c for c in ordered[:count] if c.host is not None))
                lag[on_host] -= np.rint((covered - before) * (1 - change.factor)).astype(np.int64)
                before = covered
            if change.work is not None:
                own = change.factor * (1 if change.left is None else change.left[change.work])
                factor[change.work] = np.minimum(factor[change.work], own)
        factor[np.isinf(factor)] = 1
        lag[on_device] = np.rint(lag[on_device] * factor[work_at(source[on_device])])
        return lag

    def _kept(self, changes: tuple[Change, ...]) -> Mask:
        time, thread, (_, target, _, link), *_ = self.graph
        kept = np.ones(len(link), bool)
        waits = np.flatnonzero(among(link, (Link.SYNC, Link.JOIN)))
        resumed = intervals.of(time[target[waits]] - 1, time[target[waits]], thread[target[waits]])
        for change in changes:
            if change.unblocked is not None:
                kept[waits[intervals.covered_in_group(change.unblocked, resumed) > 0]] = False
        return kept

    def _last_nodes(self, time: Ints, nodes: Ints, issued_by: Ints) -> Ints:
        """Each host node, or the end of the work issued by then if that comes later."""
        ends = end_node(self._by_turn)
        is_record = time[ends] == np.maximum.accumulate(time[ends])
        latest = ends[np.maximum.accumulate(np.where(is_record, np.arange(len(ends)), 0))]
        issued = np.searchsorted(self.work.turn[self._by_turn], issued_by, "right") - 1
        work = lookup(latest, issued, ROOT)
        return np.where(time[work] > time[nodes], work, nodes)

    def _step_ends(self, time: Ints) -> Ints:
        return self._last_nodes(time, self.graph.step_ends, self.scope.times.steps.end)

    def _steps(self, time: Ints) -> Intervals:
        """A step lasts until its work is done, from when all earlier work was."""
        graph, scope = self.graph, self.scope
        end = time[self._step_ends(time)]
        start = time[self._last_nodes(time, graph.step_starts, scope.start - 1)]
        start[1:] = np.maximum(start[1:], np.maximum.accumulate(end)[:-1])
        start = np.maximum(start, time[ROOT] + self._cut_work_ends)
        return intervals.of(start, np.maximum(start, end))


def kept(
    compute: Callable[Concatenate[Replay, Arguments], Fact],
) -> Callable[Concatenate[Replay, Arguments], Fact]:
    """Keep the result with the replay, for the other causes that need it."""

    @wraps(compute)
    def known(replay: Replay, /, *args: Arguments.args, **named: Arguments.kwargs) -> Fact:
        if (key := (compute, args, *named.items())) not in replay.facts:
            replay.facts[key] = compute(replay, *args, **named)
        return cast(Fact, replay.facts[key])

    return known


@kept
def _host_time_of(replay: Replay, *changes: Change) -> Ints:
    """How much of each of the host's edges these changes cover together."""
    time, thread, (source, target, _, link), *_ = replay.graph
    edges = intervals.of(time[source], time[target], thread[source]).take(link == Link.HOST)
    spans = intervals.join(*(change.host for change in changes if change.host is not None))
    return intervals.covered_in_group(spans, edges)
