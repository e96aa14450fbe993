"""Allocations paired with their frees, and those alive at the peak."""

from typing import NamedTuple

import numpy as np

from profkit.analysis import keys
from profkit.analysis.memory import (
    NOT_RECORDED,
    allocated_level,
    nearest_to,
    owner_of,
    range_of,
    rows_by_place,
)
from profkit.analysis.views import Request
from profkit.model.arrays import Array, Ints, lookup, objects, run_starts, sort_order
from profkit.model.groups import Groups, percent
from profkit.model.kinds import Role
from profkit.model.table import Table, measured
from profkit.model.trace import Trace

_NO_ADDRESSES = "The file has no addresses, so allocations cannot be paired with their frees."


class Blocks(NamedTuple):
    """Rows of `trace.memory`, in time order."""

    allocation: Ints
    release: Ints  # its free, or the address's next use if that was missed; -1 if it lives on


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


def _notes(trace: Trace) -> list[str]:
    if not len(trace.memory):
        return [NOT_RECORDED]
    return [_NO_ADDRESSES] if (trace.memory.address == -1).all() else []


def _outermost_operator(trace: Trace, rows: Ints) -> Ints:
    """What the program called. The innermost is nearly always an `empty`."""
    return nearest_to(trace, rows, trace.is_top_operator)


def at_peak(trace: Trace, request: Request) -> Table:
    events, level, blocks = trace.memory, allocated_level(trace), pair(trace)
    places = rows_by_place(trace)
    peak_of = np.zeros(len(trace.names), np.int64)  # by the place's name
    for rows in places.values():
        peak_of[events.name[rows[0]]] = rows[np.argmax(level[rows])]
    peak = peak_of[events.name[blocks.allocation]]
    alive = (blocks.allocation <= peak) & ((blocks.release > peak) | (blocks.release < 0))
    held = events.take(blocks.allocation[alive])

    parent = held.parent
    name = keys.host_names(trace, _outermost_operator(trace, parent), "(no operator)")
    within = keys.host_names(trace, range_of(trace, parent))
    groups = Groups(held.name, name.number, within.number)
    place, sizes = held.name[groups.example], groups.sum(held.change)
    columns: dict[str, Array] = {
        "place": trace.text(place),
        "name": name.shown(groups.example),
        "range": within.shown(groups.example),
        "allocations": groups.sizes,
        "held_bytes": sizes,
        "peak_pct": percent(sizes, level[peak_of[place]]),
    }
    shown = ["name", "held_bytes", "peak_pct", "place", "range", "allocations"]
    table = Table("at_peak", "Alive at the peak", columns, shown, _notes(trace), bar="peak_pct")
    table = table.ranked("held_bytes")
    for text, rows in places.items():
        top = int(level[rows].max())
        rest = top - int(sizes[columns["place"] == text].sum())
        if rest and (events.address[rows] != -1).any():
            label = "(from before the trace)" if rest > 0 else "(freed, but not recorded)"
            share = 100 * rest / top if top else np.nan
            row = {"place": text, "name": label, "held_bytes": rest, "peak_pct": share}
            table = table.with_remainder(row)
    return table


def allocations(trace: Trace, request: Request) -> Table:
    events, (allocation, release) = trace.memory, pair(trace)
    parent, every = events.parent[allocation], np.arange(len(allocation))
    freed = lookup(events.change, release, 0) < 0
    freer = keys.host_names(trace, lookup(owner_of(trace), release, -1), "(no operator)")
    name = keys.host_names(trace, _outermost_operator(trace, parent), "(no operator)")
    addresses, position = np.unique(events.address[allocation], return_inverse=True)
    columns: dict[str, Array] = {
        "place": trace.text(events.name[allocation]),
        "name": name.shown(every),
        "range": keys.host_names(trace, range_of(trace, parent)).shown(every),
        "size_bytes": events.change[allocation],
        "time_ns": events.start[allocation] - trace.origin,
        "lifetime_ns": measured(events.start[release] - events.start[allocation], freed),
        "freed_by": np.where(freed, freer.shown(every), objects([None])),
        "address": objects(hex(address % 2**64) for address in addresses.tolist())[position],
    }
    shown = ["name", "size_bytes", "place", "time_ns", "lifetime_ns", "freed_by", "range"]
    return Table("allocations", "Allocations", columns, shown, _notes(trace)).sort("size_bytes")
