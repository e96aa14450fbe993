"""Changes to the calls of the work model, which are kernels or, on a CPU, the host's own time."""

import numpy as np

from profkit.analysis.explain.examples import Example, host_example, work_example
from profkit.analysis.explain.overhead import time_in_calls
from profkit.analysis.explain.owners import owners
from profkit.analysis.explain.replay import Change, Remedy, Replay
from profkit.enrich.launches import LONGEST_DISPATCH_NS, PAUSE_NS
from profkit.enrich.vocabulary import Call, calls_to
from profkit.enrich.work import work_of
from profkit.model.arrays import Floats, Ints, Mask, append, run_starts
from profkit.model.intervals import Intervals


def is_counted(replay: Replay, calls: Ints) -> Mask:
    """Where kernels were launched but not recorded, the host's time says nothing of the work."""
    trace = replay.trace
    is_timed = bool(len(replay.work)) or not len(calls_to(trace, Call.LAUNCH))
    return replay.in_steps(trace.host.start[work_of(trace).calls.host[calls]]) & is_timed


def work_in(replay: Replay, calls: Ints) -> Mask:
    """Over Replay.work."""
    return np.isin(work_of(replay.trace).of_device[replay.work.rows], calls)


def shortened(replay: Replay, calls: Ints, left: Floats | float) -> Remedy:
    """Each call keeps a share of its time."""
    work, left = work_of(replay.trace), np.minimum(left, 1)
    if not len(replay.work):
        spans = replay.host_spans(work.calls.host[calls])
        saved = ((work.calls.time_ns - time_in_calls(replay))[calls] * (1 - left)).astype(np.int64)
        return (Change(host=spans._replace(start=spans.end - saved)),)
    by_call = np.ones(len(work.calls.host))
    by_call[calls] = left
    by_work = append(by_call, 1)[work.of_device[replay.work.rows]]
    return (Change(1, work=by_work < 1, left=by_work),)


def fewer_launches(replay: Replay, calls: Ints, group: Ints) -> Remedy:
    """The host makes only the first call of each group."""
    trace, found = replay.trace, work_of(replay.trace).calls
    rows = found.host[calls]
    if not len(replay.work):
        # Between the calls it dispatches, and frees what only passed from one to the next.
        start, end, thread = replay.host_spans(rows)
        is_inside = ~run_starts(group)[1:]
        is_inside &= start[1:] - end[:-1] < np.maximum(found.time_ns[calls[:-1]], PAUSE_NS)
        is_inside &= start[1:] > end[:-1]
        return (Change(host=Intervals(end[:-1], start[1:], thread[1:]).take(is_inside)),)
    # The operator that the program called goes too, unless it does other work as well.
    whole = owners(trace)[rows]
    rows = np.where(trace.device_total_ns[whole] == trace.device_total_ns[rows], whole, rows)
    spans = replay.host_spans(rows[~run_starts(group)])
    return (Change(host=spans.take(spans.end - spans.start < LONGEST_DISPATCH_NS)),)


def call_example(replay: Replay, calls: Ints) -> Example:
    found = work_of(replay.trace).calls
    if len(replay.work) and (launched := work_in(replay, calls)).any():
        return work_example(replay, launched)
    return host_example(replay, found.host[calls], found.time_ns[calls])
