"""Allocations and frees by operator, and the peak at each place."""

from typing import NamedTuple

import numpy as np

from profkit.analysis import keys
from profkit.analysis.views import Request
from profkit.enrich.derived import derived
from profkit.enrich.device_time import working_devices
from profkit.enrich.steps import steps_of
from profkit.model import tree
from profkit.model.arrays import (
    MISSING,
    Array,
    Ints,
    Mask,
    append,
    lookup,
    run_starts,
    runs,
    sort_order,
    stable_order,
)
from profkit.model.groups import Groups
from profkit.model.kinds import Kind, Role, among
from profkit.model.table import Table, Trend, measured
from profkit.model.trace import Trace

NOT_RECORDED = (
    "Memory was not recorded. PyTorch and Paddle need profile_memory=True. "
    "`profkit record` has none for JAX or ONNX Runtime."
)
_UNCOUNTED = (Role.RESERVE, Role.IMPLIED)
_STRETCHES = 40  # the width of a sparkline


@derived
def rows_by_place(trace: Trace) -> dict[str, Ints]:
    """The memory events of each place, in time order."""
    name = trace.memory.name
    order = stable_order(name)
    return dict(sorted((trace.names[name[order[r.start]]], order[r]) for r in runs(name[order])))


@derived
def allocated_level(trace: Trace) -> Ints:
    """The bytes in use after each memory event. Old files have no total, so it is summed."""
    memory, level = trace.memory, trace.memory.allocated.copy()
    for rows in rows_by_place(trace).values():
        if (level[rows] < 0).any():
            summed = np.cumsum(np.where(memory.role[rows] == Role.RESERVE, 0, memory.change[rows]))
            level[rows] = summed - min(int(summed.min()), 0)  # what is freed was there before
    return level


@derived
def peak_rows(trace: Trace) -> dict[str, int]:
    """The memory event at which each place first reaches its peak."""
    level, peaks = allocated_level(trace), {}
    for place, rows in rows_by_place(trace).items():
        peak = int(np.argmax(level[rows]))
        if not peak and trace.is_snapshot:  # The blocks that it starts with come one by one.
            later = np.flatnonzero((level[rows] != level[rows[0]])[1:])
            is_there = trace.memory.role[rows[1 : later[0] + 1 if len(later) else None]]
            peak = int(np.flatnonzero(append(True, is_there == Role.IMPLIED))[-1])
        peaks[place] = int(rows[peak])
    return peaks


def time_column(trace: Trace, rows: Ints) -> Ints:
    """The times of memory events, as users see them."""
    return measured(trace.memory.start[rows] - trace.origin, trace.has_times)


def peak_levels(trace: Trace) -> dict[str, int]:
    level = allocated_level(trace)
    return {place: int(level[rows].max()) for place, rows in rows_by_place(trace).items()}


def device_places(trace: Trace) -> dict[int, str]:
    """The place of each working device. ROCm numbers one GPU differently in the two."""
    numbers = working_devices(trace).tolist()
    places = [place for place in rows_by_place(trace) if place.startswith("gpu:")]
    if len(places) == len(numbers):
        return dict(zip(numbers, sorted(places, key=lambda p: (len(p), p)), strict=True))
    return {number: f"gpu:{number}" for number in numbers}


def range_of(trace: Trace, rows: Ints) -> Ints:
    """The nearest user range, stage or step around each host row."""
    is_range = trace.host.is_a(Kind.RANGE, Kind.STAGE, Kind.STEP)
    is_range &= ~trace.is_operator | trace.is_snapshot
    return nearest_to(trace, rows, is_range)


def nearest_to(trace: Trace, rows: Ints, wanted: Mask) -> Ints:
    """Most traces have no memory events, and then the tree is not searched."""
    return lookup(tree.nearest(trace.host.parent, wanted), rows, -1) if len(rows) else rows


def owner_of(trace: Trace) -> Ints:
    """The host row charged with each memory event: the nearest operator, else range.

    In a snapshot it is the mark of the user's line.
    """
    parent = trace.memory.parent
    if trace.is_snapshot:
        return parent
    operator = lookup(trace.operator_of, parent, -1)
    return np.where(operator >= 0, operator, parent)


def nobody(trace: Trace) -> str:
    """The name for memory events that have no owner."""
    return "(no line)" if trace.is_snapshot else "(no operator)"


class Blocks(NamedTuple):
    """Rows of `trace.memory`, in time order."""

    allocation: Ints
    release: Ints  # its free, or the address's next use if that was missed; -1 if it lives on

    def alive_at(self, row: Ints | int) -> Mask:
        return (self.allocation <= row) & ((self.release > row) | (self.release < 0))


@derived
def pair(trace: Trace) -> Blocks:
    events = trace.memory
    rows = np.flatnonzero(
        (events.role != Role.RESERVE) & (events.address != -1) & (events.change != 0)
    )
    rows = rows[sort_order(events.name[rows], events.address[rows])]
    is_last = np.roll(run_starts(events.name[rows], events.address[rows]), -1)
    following = np.where(is_last, -1, np.roll(rows, -1))
    allocates = np.flatnonzero(events.change[rows] > 0)
    allocates = allocates[np.argsort(rows[allocates])]
    return Blocks(rows[allocates], following[allocates])


def _reserved_change(trace: Trace) -> Ints:
    """From the pool's own events where there are any, else from the moves of its level."""
    memory, change = trace.memory, np.full(len(trace.memory), MISSING)
    for rows in rows_by_place(trace).values():
        reserves, level = memory.role[rows] == Role.RESERVE, memory.reserved[rows]
        if reserves.any():
            change[rows] = np.where(reserves, memory.change[rows], 0)
        elif (level >= 0).all():
            change[rows] = np.diff(level, prepend=level[0])
    return change


def memory(trace: Trace, request: Request) -> Table:
    events = trace.memory
    owner = owner_of(trace)
    if trace.is_snapshot:  # A free counts for the line that made the block.
        allocation, release = pair(trace)
        owner = owner.copy()
        owner[release[release >= 0]] = owner[allocation[release >= 0]]
    name = keys.host_names(trace, owner, nobody(trace))
    extra = {key: keys.BY_TIME[key](trace, events.start, events.thread) for key in request.group_by}
    groups = Groups(events.name, name.number, *(key.number for key in extra.values()))
    used = np.where(among(events.role, _UNCOUNTED), 0, events.change)
    reserved = _reserved_change(trace)
    known = reserved[groups.example] != MISSING
    reserved[reserved == MISSING] = 0

    def flows(change: Ints) -> list[Ints]:
        up, down = change > 0, change < 0
        sizes = [groups.sum(change, up), groups.sum(-change, down), groups.sum(change)]
        return [groups.sum(up), groups.sum(down), *sizes]

    used_keys = ["allocations", "frees", "allocated_bytes", "freed_bytes", "net_bytes"]
    pool_keys = [
        "reservations",
        "releases",
        "reserved_bytes",
        "released_bytes",
        "net_reserved_bytes",
    ]
    columns: dict[str, Array] = {
        "place": trace.text(events.name[groups.example]),
        "name": name.shown(groups.example),
        **{key: value.shown(groups.example) for key, value in extra.items()},
        **dict(zip(used_keys, flows(used), strict=True)),
        **{key: measured(c, known) for key, c in zip(pool_keys, flows(reserved), strict=True)},
    }
    shown = ["name", "place", *extra, "allocated_bytes", "freed_bytes", "net_bytes", "allocations"]
    shown += ["frees", *(["net_reserved_bytes", *pool_keys[:4]] if reserved.any() else [])]
    table = Table("memory", "Memory", columns, shown, [] if len(events) else [NOT_RECORDED])
    return table.ranked("allocated_bytes", "freed_bytes")


def peaks(trace: Trace, request: Request) -> Table:
    events, level, rows = trace.memory, allocated_level(trace), []
    notes = [] if len(events) else [NOT_RECORDED]
    moments = np.array(list(peak_rows(trace).values()), np.int64)
    steps = steps_of(trace).at(events.start[moments], events.thread[moments])
    owners = keys.host_names(trace, owner_of(trace)[moments])

    def largest(values: Ints) -> int | None:
        return int(values.max()) if values.max() >= 0 else None

    for n, (place, at) in enumerate(rows_by_place(trace).items()):
        peak, owner = moments[n], owners.values[owners.number[n]]
        rows.append(
            {
                "place": place,
                "peak_allocated_bytes": level[peak],
                "peak_reserved_bytes": largest(events.reserved[at]),
                "initial_bytes": _initial(trace, level, at[0]),
                "final_bytes": level[at[-1]],
                "peak_time_ns": events.start[peak] - trace.origin if trace.has_times else None,
                "step": steps_of(trace).number[steps[n]] if steps[n] >= 0 else None,
                "name": owner if events.role[peak] != Role.IMPLIED else None,
                "process_peak_allocated_bytes": largest(events.peak_allocated[at]),
                "process_peak_reserved_bytes": largest(events.peak_reserved[at]),
            }
        )
    if (events.allocated < 0).any():
        notes.append("The file has no running totals: these are the least that fit its events.")
    for place, at in rows_by_place(trace).items():
        if 0 <= events.reserved[at].max() < level[at].max():
            notes.append(f"{place} has less reserved than allocated: not every pool reports.")
    for number, place in device_places(trace).items():
        if place != f"gpu:{number}":
            notes.append(f"{place} here is gpu:{number} in the device's own events.")
    names = ["place", "peak_allocated_bytes", "peak_reserved_bytes", "initial_bytes", "final_bytes"]
    names += ["peak_time_ns", "step", "name", "process_peak_allocated_bytes"]
    every = [*names, "process_peak_reserved_bytes"]
    table = Table.of_rows(
        "peaks", "Memory peaks", every, rows, shown=names, notes=notes, limit=None
    )
    table.trends = level_trends(trace) if trace.info.options.get("history", True) else []
    return table


def level_trends(trace: Trace) -> list[Trend]:
    """The most in use at each place in each of some equal stretches of the trace."""
    level, (start, end), trends = allocated_level(trace), trace.span, []
    for place, rows in rows_by_place(trace).items():
        stretch = ((trace.memory.start[rows] - start) / (end - start + 1) * _STRETCHES).astype(int)
        stretch = np.minimum(stretch, _STRETCHES - 1)
        carried = np.searchsorted(stretch, np.arange(_STRETCHES)) - 1
        series = {"in use": (level[rows], _initial(trace, level, rows[0]))}
        if trace.is_snapshot:
            series["reserved"] = trace.memory.reserved[rows], trace.memory.reserved[rows[0]]
        for label, (values, initial) in series.items():
            highest = np.where(carried >= 0, values[carried], initial)
            np.maximum.at(highest, stretch, values)
            trends.append(Trend(f"{place} {label}_bytes", highest))
    return trends


def _initial(trace: Trace, level: Ints, first: int) -> int:
    """The level before a place's first event."""
    change = 0 if trace.memory.role[first] in _UNCOUNTED else trace.memory.change[first]
    return max(int(level[first] - change), 0)
