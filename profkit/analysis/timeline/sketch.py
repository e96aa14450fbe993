"""The typical step in outline: what the host does, and when the device is idle."""

import numpy as np

from profkit.analysis.timeline.choice import typical
from profkit.analysis.timeline.lanes import device_states, stage_spans
from profkit.enrich.step_times import step_times
from profkit.enrich.steps import steps_of
from profkit.enrich.vocabulary import Call, is_call
from profkit.model import intervals
from profkit.model.arrays import Ints
from profkit.model.intervals import Intervals
from profkit.model.kinds import STAGES, Kind
from profkit.model.timeline import NOWHERE, Evidence, Sketch
from profkit.model.trace import Trace


def sketch(trace: Trace, path: Evidence) -> Sketch | None:
    times, host = step_times(trace), trace.host
    position = typical(times, path)
    begin, done = int(times.begin[position]), int(times.done[position])
    if done <= begin:
        return None
    step, thread = intervals.of(np.array([begin]), np.array([done])), times.steps.thread[position]

    def within(start: Ints, end: Ints) -> Intervals:
        start, end, group = intervals.intersect(intervals.of(start, end), step)
        return Intervals(start - begin, end - begin, group)

    rows = np.flatnonzero((host.start < done) & (host.end > begin))
    rows = rows[trace.process_of[host.thread[rows]] == trace.process_of[thread]]
    calls = rows[host.kind[rows] == Kind.RUNTIME]
    waits = calls[is_call(trace, calls, Call.SYNC)]
    rows = rows[trace.is_operator[rows] | (host.kind[rows] == Kind.RUNTIME)]
    waiting = within(host.start[waits], host.end[waits])
    spans = stage_spans(trace, int(thread))
    stages = {role.name.title(): within(*spans.take(spans.group == role)[:2]) for role in STAGES}
    device, busy, idle = None, NOWHERE, NOWHERE
    if trace.has_device_work:
        number = int(times.device[position])
        device, (busy, _, idle) = f"gpu:{number}", device_states(trace, number, step)
    title = f"Step {times.steps.number[position]}" if len(steps_of(trace)) else "The whole trace"
    return Sketch(
        title + ", a typical one" * int(times.counted.sum() > 1),
        done - begin,
        {name: spans for name, spans in stages.items() if len(spans.start)},
        intervals.subtract(within(host.start[rows], host.end[rows]), waiting),
        waiting,
        device,
        within(*busy[:2]),
        within(*idle[:2]),
    )
