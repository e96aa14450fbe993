"""The steps of a program that generates text: which read a prompt, and which added a token."""

from typing import NamedTuple

import numpy as np

from profkit.agent.options import MODEL
from profkit.formats.journal.log import Log
from profkit.model.arrays import Interner, Ints
from profkit.model.events import HostEvents
from profkit.model.kinds import Kind, Role
from profkit.model.trace import Trace


class Phases(NamedTuple):
    """For each of the journal's steps."""

    role: Ints
    start: Ints  # on the journal's clock; the wait for a request is no part of its prefill


def phases_of(log: Log) -> Phases:
    ends = log.value[log.step_rows]
    role, start = np.zeros(len(ends), np.int8), np.roll(ends, 1)
    start[:1] = log.last("first_model_call") or log.process["start"]
    if log.step_source == MODEL:
        for key, phase in (("token", Role.DECODE), ("prompt", Role.PREFILL)):
            times = np.array(log.facts[key], np.int64)
            step = np.searchsorted(ends, times)
            times, step = times[step < len(ends)], step[step < len(ends)]
            role[step] = phase
        start[step] = times
    return Phases(role, start)


def outside_of(time: Ints, start: Ints, end: Ints, others: HostEvents) -> Ints:
    """Later starts for some steps, but none inside a slice that lies within its step."""
    order = np.argsort(time)
    first = np.searchsorted(time[order], others.start)
    step = order[np.minimum(first, len(order) - 1)]
    holds = (others.start <= time[step]) & (time[step] <= others.end) & (others.end <= end[step])
    time = time.copy()
    np.minimum.at(time, step[holds], others.start[holds] - 1)
    return np.maximum(time, start)


def mark(trace: Trace, role: Ints, start: Ints, thread: int) -> None:
    """A step takes the phase of the mark in it."""
    role, start = role[role != Role.NONE], start[role != Role.NONE] + 1
    names = Interner({name: number for number, name in enumerate(trace.names)})
    name = names.numbers(Role(one).name.lower() for one in role.tolist())
    marks = HostEvents.of(
        start=start, end=start, name=name, kind=Kind.MARK, role=role, thread=thread
    )
    trace.names, trace.host = list(names), HostEvents.join([trace.host, marks])
