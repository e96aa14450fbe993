"""Runtime calls by what they do. The names come from CUDA and HIP, so every producer has them."""

import re

import numpy as np

from profkit.model.arrays import Ints, last_not_after, lookup
from profkit.model.kinds import Kind
from profkit.model.trace import Trace

LAUNCH = re.compile(r"Launch(?:Cooperative)?Kernel|GraphLaunch")
SYNC = re.compile(r"Synchronize")
DEVICE_SYNC = re.compile(r"(?:Device|Ctx|Thread)Synchronize")
EVENT_SYNC = re.compile(r"EventSynchronize")
EVENT_RECORD = re.compile(r"EventRecord")
STREAM_WAIT = re.compile(r"StreamWaitEvent")
SYNCHRONOUS_COPY = re.compile(r"Memcpy(?!.*Async)")
ALLOCATE = re.compile(r"^(?:cuda|hip|cuMem)(?:Host)?(?:Malloc|Alloc)(?!Async|FromPool)")
FREE = re.compile(r"^(?:cuda|hip|cuMem)(?:Host)?Free(?!Async)")


def named(trace: Trace, *patterns: re.Pattern[str]) -> Ints:
    """The host rows of the runtime calls that match any pattern."""
    rows = np.flatnonzero(trace.host.is_a(Kind.RUNTIME))
    return rows[
        trace.name_matches(trace.host.name[rows], lambda n: any(p.search(n) for p in patterns))
    ]


def awaited_until(trace: Trace, rows: Ints) -> Ints:
    """A wait is for work issued before it; one for an event, before the thread recorded one."""
    host, records = trace.host, named(trace, EVENT_RECORD)
    thread, start = host.thread[rows], host.start[rows]
    record = last_not_after(host.thread[records], host.start[records], thread, start)
    recorded = lookup(host.start[records], record, trace.span.start)
    return np.where(np.isin(rows, named(trace, EVENT_SYNC)), recorded, start)
