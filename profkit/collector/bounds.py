"""Where each step starts and ends, given the moments at which the journal says that one ended."""

from typing import NamedTuple

import numpy as np

from profkit.collector import dispatch, phases, saved
from profkit.collector.segments import Clock, Segment
from profkit.formats.journal import steps
from profkit.formats.journal.log import Log
from profkit.model.arrays import Ints, Mask
from profkit.model.events import HostEvents
from profkit.model.kinds import Kind, Role
from profkit.model.trace import Trace


class Bounds(NamedTuple):
    start: Ints
    end: Ints
    done: Ints  # when its work was, which on a device may be much later
    segments: list[Segment]  # with no slice that the steps could not nest with


def of_steps(log: Log, own: Trace, thread: int, found: list[Segment], clock: Clock) -> Bounds:
    """`thread` is that of `own` on which the steps lie."""

    def is_here(trace: Trace) -> Mask:
        here = np.array([one[:2] == own.threads[thread][:2] for one in trace.threads], bool)
        return here[trace.host.thread]

    returns = clock(log.value[log.step_rows])
    done = np.max([returns, *(dispatch.when_done(one.trace, returns) for one in found)], axis=0)
    on_host = not any(one.trace.has_device_work for one in found)
    found = [
        one._replace(trace=dispatch.with_waits_split(one.trace, is_here(one.trace), done))
        if on_host and one.framework == saved.JAX
        else one
        for one in found
    ]
    traces = (own, *(one.trace for one in found))
    others = HostEvents.join([one.host.take(is_here(one)) for one in traces])
    theirs = (dispatch.calls_jitted(one)[is_here(one)] for one in traces[1:])
    is_call = np.concatenate([np.zeros(is_here(own).sum(), bool), *theirs])
    ends = dispatch.clear_of(others, is_call, done, returns) if on_host else returns
    first = _first_start(log, others, int(ends[0]), clock)
    start, end = steps.place(first, ends, others.start, others.end)
    role, begins = phases.phases_of(log)
    if (is_prefill := role == Role.PREFILL).any():
        wider = start[is_prefill], end[is_prefill]
        start[is_prefill] = phases.outside_of(clock(begins[is_prefill]), *wider, others)
    return Bounds(start, end, done, found)


def _first_start(log: Log, others: HostEvents, first_end: int, clock: Clock) -> int:
    """Setting up is no part of a step, so step 0 starts with its data or its model."""
    loads = others.start[(others.role == Role.DATALOADER) & (others.start < first_end)]
    if (called := log.last("first_model_call")) and clock.at(called) < first_end:
        loads = loads[loads < clock.at(called)]
        return int(loads.max()) if len(loads) else clock.at(called)
    work = loads if len(loads) else others.start[~others.is_a(Kind.MARK)]
    work = work[work < first_end]
    return int(work.min()) if len(work) else clock.at(log.process["start"])
