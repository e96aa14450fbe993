"""Long series of operators on the CPU, each so small that calling it is most of its cost."""

from typing import NamedTuple

import numpy as np

from profkit.analysis.explain.causes import Suspect
from profkit.analysis.explain.examples import (
    host_example,
    number,
    time_a_step,
)
from profkit.analysis.explain.overhead import event_cost_ns
from profkit.analysis.explain.owners import owners
from profkit.analysis.explain.program import program_of
from profkit.analysis.explain.replay import Change, Replay, kept
from profkit.enrich.stages import stages_of
from profkit.model import intervals
from profkit.model.arrays import Ints, append, run_starts
from profkit.model.intervals import Intervals
from profkit.model.kinds import Kind, Role
from profkit.model.timeline import NOWHERE

SMALL_NS = 50_000  # from one operator's start to the next; under a profiler most of it is dispatch
_SHORTEST_SERIES = 100  # a model's own views and reshapes come in shorter series than this
_UNINTERRUPTED_SHARE = 0.95  # an interruption now and then does not end a series
_FREE_NS = 1_000  # for the result of one call
_SPEED_UP = 10  # an assumption, which the advice states


class Series(NamedTuple):
    rows: Ints
    spans: Intervals  # from the start of each to that of the next


@kept
def series(replay: Replay) -> Series:
    trace, host = replay.trace, replay.trace.host
    if len(replay.work):  # with a device, this is `launch_bound`
        return Series(np.zeros(0, np.int64), NOWHERE)
    rows = np.flatnonzero(host.is_a(Kind.OPERATOR) & (owners(trace) == np.arange(len(host))))
    calls = intervals.of(host.start[rows], np.roll(host.start[rows], -1), host.thread[rows])
    has_next = ~np.roll(run_starts(calls.group), -1)
    # On a slow machine a call is small too, if recording it took half of its time.
    longest = np.maximum(SMALL_NS, 2 * event_cost_ns(trace) * (trace.stop[rows] - rows))
    small = (calls.end - calls.start <= longest) & has_next
    counts = append(0, np.cumsum(small))
    dense = (
        counts[_SHORTEST_SERIES:] - counts[:-_SHORTEST_SERIES]
        >= _UNINTERRUPTED_SHARE * _SHORTEST_SERIES
    )
    first, every = np.flatnonzero(dense), np.arange(len(rows))
    inside = intervals.covered(intervals.of(first, first + _SHORTEST_SERIES), every, every + 1) > 0
    small &= inside
    # After a loop, Python frees all that it made.
    before = append(0, every - np.maximum.accumulate(np.where(inside, -1, every)))[:-1]
    is_quick = host.duration[rows] <= longest
    small |= has_next & is_quick & (calls.end - calls.start <= before * _FREE_NS)
    return Series(rows[small], calls.take(small))


def find(replay: Replay) -> Suspect | None:
    trace, (rows, spans) = replay.trace, series(replay)
    if not (seen := replay.in_steps(spans.start)).any():
        return None
    duration = (spans.end - spans.start)[seen]
    example = host_example(replay, rows[seen], np.minimum(duration, SMALL_NS))
    stage = stages_of(trace).at(trace, rows[seen], spans.start[seen])
    in_optimizer = 2 * duration[stage == Role.OPTIMIZATION].sum() > duration.sum()
    advice = program_of(trace).advice(
        "The optimizer updates one small tensor at a time."
        if in_optimizer
        else "Replace the Python loop with operators on whole batches, or compile that part.",
        torch="Give it fused=True." * bool(in_optimizer),
    )
    return Suspect(
        f"{number(replay, int(seen.sum()), 'tiny operator')} run one after another and take "
        f"{time_a_step(replay, duration)}. See {example}.",
        f"{advice} The saving assumes that it becomes {_SPEED_UP} times as fast.",
        (Change(1 / _SPEED_UP, spans),),
        example,
        least=(Change(0.5, spans),),
        most=(Change(0, spans),),
    )
