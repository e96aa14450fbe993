"""The allocator's pool, the requests that it could not meet, and what is to blame for them."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Literal

from profkit.analysis.blocks import alive_at, row_at
from profkit.analysis.memory import rows_by_place
from profkit.analysis.views import Request
from profkit.model.kinds import Role
from profkit.model.pools import FORWARD_PASS, Moment, Pool
from profkit.model.table import Row, Table
from profkit.model.trace import Trace

Blame = Literal["fragmentation", "limit", "request", "owners"]

FRAGMENTED_SHARE = 0.05
"""Of the pool. Every pool has some gaps, and closing fewer would only put a failure off."""
_DRIVER_RESERVE = 2**28  # The driver can refuse a request that leaves it less than this.
_UNUSED_SHARE = 0.1  # Of the pool. So much is seldom cached at a true peak.
_ONLY_SNAPSHOTS = "Only a memory snapshot has this."
_PARTS = ("reserved_bytes", "allocated_bytes", "fragmented_bytes", "cached_bytes")


def pools(trace: Trace, *moments: Moment) -> list[Pool]:
    """Those in the chosen part of the trace, in order of time."""
    (start, end), places = trace.span, rows_by_place(trace)
    chosen = (one for one in trace.info.pools if one.moment in moments and one.place in places)
    return sorted((one for one in chosen if start <= one.time <= end), key=lambda one: one.time)


def last_failures(trace: Trace) -> dict[str, Pool]:
    return {one.place: one for one in pools(trace, "failure")}


def missed_peaks(trace: Trace) -> dict[str, int]:
    """The pool that a history began with, if it has no whole step and leaves much unused."""
    if not trace.info.options.get("history"):
        return {}
    whole, found = trace.whole, {}
    passes = whole.host.thread[whole.name_matches(whole.host.name, FORWARD_PASS.__eq__)]
    for peak in pools(whole, "peak"):
        events = whole.memory.take(rows_by_place(whole)[peak.place][:1])
        earlier = int(events.reserved[0])
        unused = min(peak.cached_bytes, earlier - peak.allocated_bytes)
        if unused > _UNUSED_SHARE * earlier and (passes == events.thread[0]).sum() < 2:
            found[peak.place] = earlier
    return found


def shortfall(failure: Pool) -> int:
    """How much more memory the request needed than was free, in the pool and outside it."""
    return failure.request_bytes - failure.free_bytes - (failure.device_free_bytes or 0)


def blame(failure: Pool) -> Blame:
    request, outside = failure.request_bytes, failure.device_free_bytes or 0
    if failure.free_bytes >= max(request, FRAGMENTED_SHARE * failure.reserved_bytes):
        return "fragmentation"
    if outside >= request + _DRIVER_RESERVE:
        return "limit"
    is_known = failure.device_free_bytes is not None
    return "request" if is_known and request > failure.reserved_bytes + outside else "owners"


def allocations_after(trace: Trace, failure: Pool) -> int:
    """A program can catch the error and go on, as cuDNN does when it tries out algorithms."""
    memory = trace.whole.memory.take(rows_by_place(trace.whole)[failure.place])
    return int(
        ((memory.start > failure.time) & (memory.change > 0) & (memory.role == Role.NONE)).sum()
    )


def _rows(trace: Trace, found: Iterable[Pool]) -> list[Row]:
    return [
        asdict(one)
        | {
            "time_ns": one.time - trace.origin if trace.has_times else None,
            "reserved_bytes": one.reserved_bytes,
            "fragmented_pct": 100 * one.fragmented_bytes / max(one.reserved_bytes, 1),
            "cached_pct": 100 * one.cached_bytes / max(one.reserved_bytes, 1),
        }
        for one in found
    ]


def pool(trace: Trace, request: Request) -> Table:
    found = [*pools(trace, "peak"), *last_failures(trace).values(), *pools(trace, "end")]
    if not trace.info.options.get("history"):
        found = [one for one in found if one.moment != "peak"]
    rows = _rows(trace, sorted(found, key=lambda one: (len(one.place), one.place, one.time)))
    shown = ["place", "moment", *_PARTS, "fragmented_pct", "largest_free_bytes"]
    every = [*shown, "cached_pct", "padding_bytes", "time_ns", "is_expandable"]
    note = (
        "Fragmented memory is free, but lies beside live blocks and fits only smaller requests. "
        "Cached memory is given back when a request needs it."
    )
    if not rows:
        note = "The pool is known at the peak, a failure and the end. This part has none of them."
    notes = [note if trace.is_snapshot else _ONLY_SNAPSHOTS]
    return Table.of_rows(
        "pool", "The allocator's pool", every, rows, shown=shown, notes=notes, limit=None
    )


def failures(trace: Trace, request: Request) -> Table:
    found = pools(trace, "failure")
    rows = [
        row
        | {
            "name": one.line,
            "blame": blame(one),
            "later_allocations": allocations_after(trace, one),
        }
        for one, row in zip(found, _rows(trace, found), strict=True)
    ]
    shown = ["place", "name", "request_bytes", "device_free_bytes", "blame", *_PARTS]
    every = [*shown, "largest_free_bytes", "time_ns", "later_allocations"]
    notes = [] if rows else ["No request failed." if trace.is_snapshot else _ONLY_SNAPSHOTS]
    if rows and (hidden := failure_count(trace) - len(rows)) > 0:
        notes = [
            f"Only the last failures of each device are listed, and not {hidden:,} earlier ones."
        ]
    return Table.of_rows("failures", "Failed requests", every, rows, shown=shown, notes=notes)


def failure_count(trace: Trace) -> int:
    return int(((trace.memory.change == 0) & (trace.memory.role == Role.NONE)).sum())


def at_failure(trace: Trace, request: Request) -> Table:
    whole, last = trace.whole, last_failures(trace)
    moments = {place: row_at(whole, place, one.time) for place, one in last.items()}
    table = alive_at(whole, moments, "at_failure", "Alive at the failure", "held_pct")
    table.notes = table.notes if last else failures(trace, request).notes
    return table
