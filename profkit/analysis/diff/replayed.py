"""What the replay of a few steps says about the time that a step pays for."""

from typing import NamedTuple

import numpy as np

from profkit.analysis.diff.calls import Calls, Collector
from profkit.analysis.explain.graph import Link
from profkit.analysis.explain.replay import Change, Replay
from profkit.enrich.step_times import StepTimes
from profkit.enrich.typical import HABIT
from profkit.enrich.window import cut
from profkit.model import intervals
from profkit.model.arrays import append, find, lookup, median, sum_by
from profkit.model.kinds import Role
from profkit.model.trace import Trace, Window

_MOST_EVENTS = 30_000  # More would take about as long as reading the trace does.


class Replayed(NamedTuple):
    shares: dict[int, float]
    """For each name in those steps, the share of its time that is on the critical path."""
    stalled: float
    """The share of the step that would be saved if the host never waited for the device."""


def replayed(collector: Collector, calls: Calls, times: StepTimes) -> Replayed:
    trace = collector.trace
    if not trace.has_device_work or not len(trace.host):
        return Replayed({}, 0)
    sample = cut(trace, _some_steps(trace, times), by_launch=True)
    sample.phase = Role(times.steps.phase[0])
    replay = Replay(sample)
    part, host, path = replay.trace.part, replay.trace.host, replay.path
    assert part
    host_rows, device_rows = part.host_rows, part.device_rows[replay.work.rows]
    if trace.part:  # They are rows of the whole trace.
        host_rows = find(trace.part.host_rows, host_rows)
        device_rows = find(trace.part.device_rows, device_rows)

    count, on_device = len(collector.names), path.link == Link.WORK
    stretches = path.spans.take(path.link == Link.HOST)
    inside = intervals.covered_in_group(stretches, replay.host_spans(np.arange(len(host))))
    name = lookup(collector.name, collector.charged[host_rows], -1)
    paid = sum_by(name, np.maximum(inside - sum_by(host.parent, inside, len(host)), 0), count)
    paid[collector.untraced] = intervals.length(stretches) - paid.sum()
    name = lookup(calls.name, find(calls.device, device_rows[path.work[on_device]]), -1)
    paid += sum_by(name, (path.spans.end - path.spans.start)[on_device], count)
    is_replayed = replay.in_steps(times.steps.start + (times.steps.end - times.steps.start) // 2)
    spent = sum_by(calls.name, calls.ns * is_replayed[calls.step], count)
    shares = np.clip(paid / np.maximum(spent, 1), 0, 1).round(3)

    whole = replay.on_all_threads(intervals.of(*(np.array([t]) for t in replay.trace.span)))
    stalled = replay.saving_ns(Change(unblocked=whole)) / max(replay.step_ns, 1)
    return Replayed({n: float(shares[n]) for n in np.flatnonzero(spent).tolist()}, stalled)


def _some_steps(trace: Trace, times: StepTimes) -> Window:
    """Those in a row whose times are nearest to the median. Other phases may lie between them."""
    steps, (start, end) = times.steps, trace.span
    share = _MOST_EVENTS / (len(trace.host) + len(trace.device))
    count = min(max(int(share * len(steps)), HABIT), len(steps))
    off = np.cumsum(append(0, np.abs(times.step_ns - median(times.step_ns))))
    first = int(np.argmin(off[count:] - off[:-count]))
    longest = max(share * (end - start), HABIT * median(times.step_ns))
    near = steps.start[first : first + count] - steps.start[first] <= longest
    return Window(int(steps.start[first]), int(steps.end[first + near.sum() - 1]))
