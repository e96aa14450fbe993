"""What XLA says only by where its events lie: TPU programs, and the operators of launches.

Until `arrange` is done, the category of device work is the name of its operator.
"""

import re

import numpy as np

from profkit.formats.chrome.dialects.base import Links, text_number
from profkit.model import intervals
from profkit.model.arrays import (
    INT_MIN,
    Interner,
    Ints,
    Mask,
    last_not_after,
    lookup,
    run_starts,
    sort_order,
)
from profkit.model.events import HostEvents, Slices
from profkit.model.kinds import Kind
from profkit.model.trace import Trace

HLO, EAGER, PROGRAM = "HLO op", "eager op", "XLA program"


def arrange(trace: Trace, links: Links) -> None:
    host = trace.host
    hlo, eager, program = (text_number(trace, word) for word in (HLO, EAGER, PROGRAM))
    host.kind[host.is_a(Kind.RANGE, Kind.INTERNAL) & (host.start == host.end)] = Kind.MARK

    # TensorFlow records an eager operator a second time inside, if it is an expensive one.
    twice = _holders(host, host.thread, host.is_a(Kind.OPERATOR))
    twice = twice[host.category[twice] == eager]
    host.kind[twice], host.role[twice] = Kind.INTERNAL, 0
    host.name[twice] = text_number(trace, "EagerExecute")
    _mark_phases(host)
    if not len(trace.device):  # then only this tells the runs of a program apart
        host.correlation[host.category == hlo] = links.host["run"][host.category == hlo]

    if (trace.device.category == hlo).any() or (trace.device.category == program).any():
        _unpack_programs(trace, links, hlo, program)
    _add_operators(trace, hlo, links.host["run"] >= 0)
    trace.device.category[:] = 0


def _holders(events: Slices, track: Ints, among: Mask) -> Ints:
    """The rows that have the next one on their track inside them."""
    rows = np.flatnonzero(among)
    rows = rows[np.lexsort((-events.end[rows], events.start[rows], track[rows]))]
    this, following = rows[:-1], rows[1:]
    inside = (events.end[following] <= events.end[this]) & (events.duration[following] > 0)
    holders: Ints = this[inside & (track[this] == track[following])]
    return holders


def _mark_phases(host: HostEvents) -> None:
    """What the framework does inside an operator is a part of it."""
    rows, ops = np.flatnonzero(host.is_a(Kind.INTERNAL)), host.take(host.is_a(Kind.OPERATOR))
    start, end, thread = intervals.merge(intervals.of(ops.start, ops.end, ops.thread))
    around = last_not_after(thread, start, host.thread[rows], host.start[rows])
    host.kind[rows[host.end[rows] <= lookup(end, around, INT_MIN)]] = Kind.PHASE


def _unpack_programs(trace: Trace, links: Links, hlo: int, program: int) -> None:
    """A TPU's operators are launched with their program. A loop or call only holds others."""
    host, device = trace.host, trace.device
    calls = host.is_a(Kind.RUNTIME) & (host.correlation < 0)
    host.correlation[calls] = links.host["run"][calls]
    is_op, is_program = device.category == hlo, device.category == program
    ops, programs = np.flatnonzero(is_op), np.flatnonzero(is_program)
    chip = np.array([stream.device for stream in trace.streams])[device.stream]
    around = last_not_after(chip[programs], device.start[programs], chip[ops], device.start[ops])
    around = lookup(programs, around, -1)
    around[device.start[ops] >= device.end[around]] = -1
    device.correlation[ops] = lookup(links.device["run"], around, -1)

    texts = Interner[str]()
    texts.numbers(trace.names)
    used, position = np.unique(lookup(device.name, around, 0), return_inverse=True)
    plain = texts.numbers(
        re.sub(r"\(\d+\)$", "", name) for name in map(trace.names.__getitem__, used)
    )
    trace.names, device.category[ops] = list(texts), plain[position]

    is_program[_holders(device, device.stream, is_op)] = True
    trace.device = device.take(~is_program)


def _add_operators(trace: Trace, hlo: int, runs_program: Mask) -> None:
    """Put an operator around each series of launches whose work names the same one."""
    host, device = trace.host, trace.device
    work = np.flatnonzero((device.category > 0) & (device.correlation >= 0))
    calls = np.flatnonzero(host.is_a(Kind.RUNTIME) & (host.correlation >= 0))
    # Recent releases record the operators themselves.
    calls = calls[~np.isin(host.thread[calls], host.thread[host.category == hlo])]
    work = work[sort_order(device.correlation[work], device.category[work])]
    ids, names = device.correlation[work], device.category[work]
    low, high = (np.searchsorted(ids, host.correlation[calls], side) for side in ("left", "right"))
    calls, low, high = (column[low < high] for column in (calls, low, high))
    if not len(calls):
        return
    operator = np.zeros(len(host), np.int32)
    graph = text_number(trace, "command_buffer")  # XLA's word for one launch of many operators
    operator[calls] = np.where(names[low] == names[high - 1], names[low], graph)

    order = sort_order(host.thread, host.start)
    opens = run_starts(host.thread[order], operator[order])
    opens |= (runs_program | (operator == graph))[order]
    first, last = order[opens], order[np.roll(opens, -1)]
    first, last = first[operator[first] > 0], last[operator[first] > 0]
    added = HostEvents.of(
        start=host.start[first],
        end=host.end[last],
        thread=host.thread[first],
        name=operator[first],
        kind=Kind.OPERATOR,
        category=hlo,
    )
    trace.host = HostEvents.join([host, added])
