"""What device work waited for: its launch, its stream, and work on other streams."""

import numpy as np

from profkit.analysis.explain.graph import ROOT, Builder, Link, end_node, start_node
from profkit.analysis.explain.pairs import earliest_within
from profkit.analysis.explain.work import Work
from profkit.enrich.device_time import behind_cut_work
from profkit.enrich.launches import LONGEST_DISPATCH_NS, PAUSE_NS, SLACK_NS
from profkit.enrich.vocabulary import Call, calls_to
from profkit.model.arrays import Ints, Mask, append, find, last_not_after, lookup, pack, run_starts
from profkit.model.kinds import Kind
from profkit.model.trace import Trace

# What a GPU usually takes to start a kernel, and between two, for a trace that shows neither.
_USUAL_LATENCY_NS, _USUAL_GAP_NS = 5_000, 1_000
_NEVER = 2**62

Pairs = tuple[Ints, Ints]
"""Work that is waited for, and the work that waits."""


def link_work(builder: Builder, trace: Trace, work: Work, origin: int) -> Ints:
    """Add the edges into device work. Returns what was held up by work that was not recorded."""
    events, every = work.events, np.arange(len(work))
    builder.link(start_node(every), end_node(every), events.duration, Link.WORK)

    since_issue = np.where(work.thread >= 0, events.start - work.issue, _NEVER)
    since_previous = events.start - np.roll(events.end, 1)
    # Some builds report several queues as one stream, so work that overlaps much is unrelated.
    follows = ~run_starts(events.stream) & (since_previous >= -SLACK_NS)
    since_previous[~follows] = _NEVER
    queued = since_previous < since_issue
    latency = _usual(since_issue[~queued & ~work.blocks], _USUAL_LATENCY_NS)
    gap = _usual(since_previous[queued], _USUAL_GAP_NS)

    pairs = [(every[follows] - 1, every[follows]), *_event_waits(trace, work)]
    delay = np.minimum(since_issue - latency, _least_delay(work, pairs) - gap)
    pairs.append(_released_by(work, np.flatnonzero(delay > SLACK_NS // 2), delay))
    source, target = map(np.concatenate, zip(*pairs, strict=True))
    since_device = _least_delay(work, pairs)

    # The last thing that it waited for keeps the recorded delay. The others get the usual one.
    by_host = (work.thread >= 0) & (since_issue - latency < since_device - gap)
    held = np.isin(work.rows, behind_cut_work(trace))
    anchored = held | (work.thread < 0) & (since_device == _NEVER)
    builder.link(
        ROOT, start_node(every[anchored]), events.start[anchored] - origin, Link.UNEXPLAINED
    )

    def link(source: Ints, target: Ints, lag: Ints, usual: int, last: Mask, kind: Link) -> None:
        # A copy that blocks its caller is first staged on the host.
        odd = last & (lag > np.where(work.blocks[target], LONGEST_DISPATCH_NS, PAUSE_NS))
        lag = np.where(last, lag, np.minimum(lag, usual))
        builder.link(source, start_node(target), lag, np.where(odd, Link.UNEXPLAINED, kind))

    issued = every[work.thread >= 0]
    moments = builder.moments(work.thread[issued], work.issue[issued])
    link(moments, issued, since_issue[issued], latency, (by_host & ~held)[issued], Link.LAUNCH)
    lag = events.start[target] - events.end[source]
    last = ~by_host[target] & (lag == since_device[target])
    link(end_node(source), target, lag, gap, last, Link.STREAM)
    return np.flatnonzero(held)


def _usual(delays: Ints, default: int) -> int:
    delays = delays[delays < PAUSE_NS]
    return max(int(np.median(delays)), 0) if len(delays) else default


def _least_delay(work: Work, pairs: list[Pairs]) -> Ints:
    least = np.full(len(work), _NEVER)
    for source, target in pairs:
        np.minimum.at(least, target, work.events.start[target] - work.events.end[source])
    return least


def _possible(work: Work, source: Ints, target: Ints) -> Pairs:
    """The pairs that the recording does not contradict."""
    events = work.events
    kept = (
        (source >= 0)
        & (target >= 0)
        & (events.end[source] <= events.start[target] + SLACK_NS)
        & (events.start[source] < events.start[target])
        & (work.turn[source] <= work.turn[target])
    )
    return source[kept], target[kept]


def recorded_waits(trace: Trace, work: Work) -> tuple[Ints, Ints]:
    """The device's records of waits for an event, and the work before each event, or -1."""
    device, host = trace.device, trace.host
    rows = np.flatnonzero(device.is_a(Kind.WAIT) & (device.launch >= 0))
    if not len(rows):
        return rows, rows
    on_stream, on_call = (
        np.nan_to_num(trace.detail_numbers(device.details[rows], key), nan=-1).astype(np.int64)
        for key in ("waits_on_stream", "waits_on_correlation")
    )
    record = np.where(on_call >= 0, find(host.correlation, on_call), -1)
    rows, on_stream, record = rows[record >= 0], on_stream[record >= 0], record[record >= 0]
    known = {(stream.device, stream.id): n for n, stream in enumerate(trace.streams)}
    named = zip(trace.device_number[rows].tolist(), on_stream.tolist(), strict=True)
    stream = np.array([known.get(one, -1) for one in named], np.int64)
    return rows, work.last_issued(stream, host.start[record])


def _event_waits(trace: Trace, work: Work) -> list[Pairs]:
    host, device, events = trace.host, trace.device, work.events
    if events.stream[0] == events.stream[-1]:
        return []
    waits = calls_to(trace, Call.STREAM_WAIT)
    rows, source = recorded_waits(trace, work)
    on_stream = np.isin(device.launch[rows], waits)
    rows, source = rows[on_stream], source[on_stream]
    after = -host.start[device.launch[rows]] - 1
    target = last_not_after(events.stream[::-1], -work.turn[::-1], device.stream[rows], after)
    pairs = [_possible(work, source, np.where(target >= 0, len(work) - 1 - target, -1))]

    # With no record, the thread's next launch waited, for whatever other streams had been given.
    # A collective always waits so for its input.
    waits = np.setdiff1d(waits, device.launch[rows])
    target = last_not_after(work.thread, -work.issue, host.thread[waits], -host.start[waits] - 1)
    collectives = np.flatnonzero(work.is_collective)
    time = append(host.start[waits][target >= 0], work.turn[collectives])
    target = append(target[target >= 0], collectives)
    on_device = pack(
        np.concatenate([work.device[target], work.device, work.device]),
        np.concatenate([time, work.turn, np.minimum(work.next_turn, trace.span.end + 1)]),
    )
    source, asked = earliest_within(*np.split(on_device, [len(time), len(time) + len(work)]))
    other = events.stream[source] != events.stream[target[asked]]
    source, waiting = _possible(work, source[other], target[asked[other]])
    new = run_starts(source, events.stream[waiting])  # stream order implies the repeats
    return [*pairs, (source[new], waiting[new])]


def _released_by(work: Work, late: Ints, delay: Ints) -> Pairs:
    """Work that started late, just as other work ended, waited for that work."""
    events = work.events
    source = last_not_after(work.device, events.end, work.device[late], events.start[late])
    since = events.start[late] - lookup(events.end, source, 0)
    return _possible(work, np.where(since < np.minimum(delay[late], PAUSE_NS), source, -1), late)
