"""Allocations paired with their frees, and those alive at the peak."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from profkit.analysis import keys
from profkit.analysis.memory import (
    NOT_RECORDED,
    allocated_level,
    nearest_to,
    nobody,
    owner_of,
    pair,
    peak_rows,
    range_of,
    rows_by_place,
    time_column,
)
from profkit.analysis.views import Request
from profkit.model.arrays import Array, Ints, lookup, objects, sum_by
from profkit.model.groups import Groups, percent
from profkit.model.kinds import Role
from profkit.model.pools import EARLIER
from profkit.model.table import Table, measured
from profkit.model.trace import Trace

if TYPE_CHECKING:
    from profkit.enrich.code import Code

_NO_ADDRESSES = "The file has no addresses, so allocations cannot be paired with their frees."
_PURPOSES = {
    Role.PARAMETERS: "weights",
    Role.FORWARD: "forward",
    Role.BACKWARD: "backward",
    Role.OPTIMIZATION: "optimizer",
}


def _code(trace: Trace) -> "Code":
    from profkit.enrich.code import code_of  # It is slow to import, and most traces have no memory.

    return code_of(trace)


def _notes(trace: Trace) -> list[str]:
    if not len(trace.memory):
        return [NOT_RECORDED]
    return [_NO_ADDRESSES] if (trace.memory.address == -1).all() else []


def _caller(trace: Trace, rows: Ints) -> keys.Key:
    """What the program called. The innermost operator is nearly always an `empty`."""
    if len(rows) and not trace.is_snapshot:
        rows = nearest_to(trace, rows, trace.is_top_operator)
    return keys.host_names(trace, rows, nobody(trace))


def row_at(trace: Trace, place: str, time: int) -> int:
    """The last memory event of a place that is not after `time`."""
    rows = rows_by_place(trace)[place]
    return int(rows[max(int(np.searchsorted(trace.memory.start[rows], time, "right")) - 1, 0)])


def at_peak(trace: Trace, request: Request) -> Table:
    moments = peak_rows(trace)
    if trace.is_snapshot:  # The whole knows who owns what a part starts with.
        times = {place: int(trace.memory.start[row]) for place, row in moments.items()}
        trace = trace.whole
        moments = {place: row_at(trace, place, time) for place, time in times.items()}
    return alive_at(trace, moments, "at_peak", "Alive at the peak", "peak_pct")


def alive_at(trace: Trace, moments: dict[str, int], name: str, title: str, share: str) -> Table:
    """Who holds the memory of some places, each after one of its memory events."""
    events, level, blocks = trace.memory, allocated_level(trace), pair(trace)
    moment_of = np.full(len(trace.names), -1)  # by the place's name
    for row in moments.values():
        moment_of[events.name[row]] = row
    held = events.take(
        blocks.allocation[blocks.alive_at(moment_of[events.name[blocks.allocation]])]
    )

    caller = _caller(trace, held.parent)
    details = (_in_snapshot if trace.is_snapshot else _in_program)(trace, held.parent)
    groups = Groups(held.name, caller.number, *(key.number for key in details.values()))
    place, sizes = held.name[groups.example], groups.sum(held.change)
    unknown = np.full(len(groups), None)
    columns: dict[str, Array] = {
        "place": trace.text(place),
        "name": caller.shown(groups.example),
        **dict.fromkeys(("range", "layer", "line", "purpose", "library"), unknown),
        **{key: values.shown(groups.example) for key, values in details.items()},
        "allocations": groups.sizes,
        "held_bytes": sizes,
        share: percent(sizes, level[moment_of[place]]),
    }
    if len(held) and not trace.is_snapshot:
        columns["layer"] = _layers(groups, _code(trace).layer_names(held.parent))
    shown = ["name", "held_bytes", share, "line", "layer", "purpose", "library", "range"]
    shown += ["allocations"]
    shown.insert(3 if len(moments) > 1 else -2, "place")
    table = Table(name, title, columns, shown, _notes(trace), bar=share).ranked("held_bytes")
    known, remainders = sum_by(place, sizes, len(trace.names)), []
    for text, row in moments.items():
        top = int(level[row])
        rest = top - int(known[events.name[row]])
        if rest and (events.address[rows_by_place(trace)[text]] != -1).any():
            label = EARLIER if rest > 0 else "(freed, but not recorded)"
            part = 100 * rest / top if top else np.nan
            remainders.append({"place": text, "name": label, "held_bytes": rest, share: part})
    return table.with_remainder(*remainders)


def _in_snapshot(trace: Trace, marks: Ints) -> dict[str, keys.Key]:
    library, role = (lookup(column, marks, 0) for column in (trace.host.category, trace.host.role))
    return {
        "purpose": keys.by_text(role, lambda number: _PURPOSES.get(Role(number))),
        "library": keys.by_text(library, lambda number: trace.names[number] or None),
    }


def _in_program(trace: Trace, rows: Ints) -> dict[str, keys.Key]:
    found = {"range": keys.host_names(trace, range_of(trace, rows))}
    if len(rows):
        code = _code(trace)
        found["line"] = keys.Key(
            lookup(code.line, rows, -1) + 1, objects([None, *code.line_labels])
        )
    return found


def _layers(groups: Groups, names: Array) -> Array:
    """One line runs in many layers, and a row for each would hide how much the line holds."""
    by_group: list[set[str]] = [set() for _ in range(len(groups))]
    for group, name in set(zip(groups.of_row.tolist(), names, strict=True)):
        by_group[group].add(name or "")
    return objects(map(_shared_name, by_group))


def _shared_name(layers: Iterable[str]) -> str | None:
    """`encoder.*.mlp` for `encoder.0.mlp.up` and `encoder.1.mlp.down`."""
    shared: list[str] = []
    for parts in map(set, zip(*(name.split(".") for name in layers), strict=False)):
        alike = parts if len(parts) == 1 else {re.sub(r"\d+", "*", part) for part in parts}
        if len(alike) > 1:
            break
        shared += alike
    return ".".join(shared) or None


def allocations(trace: Trace, request: Request) -> Table:
    events, (allocation, release) = trace.memory, pair(trace)
    parent, every = events.parent[allocation], np.arange(len(allocation))
    freed = lookup(events.change, release, 0) < 0
    freer = keys.host_names(trace, lookup(owner_of(trace), release, -1), "(no operator)")
    name, is_seen = _caller(trace, parent), events.role[allocation] != Role.IMPLIED
    lifetime = events.start[release] - events.start[allocation]
    addresses, position = np.unique(events.address[allocation], return_inverse=True)
    columns: dict[str, Array] = {
        "place": trace.text(events.name[allocation]),
        "name": name.shown(every),
        "range": keys.host_names(trace, range_of(trace, parent)).shown(every),
        "size_bytes": events.change[allocation],
        "time_ns": measured(time_column(trace, allocation), is_seen),
        "lifetime_ns": measured(lifetime, freed & is_seen & trace.has_times),
        "freed_by": np.where(freed & (not trace.is_snapshot), freer.shown(every), objects([None])),
        "address": objects(hex(address % 2**64) for address in addresses.tolist())[position],
    }
    shown = ["name", "size_bytes", "place", "time_ns", "lifetime_ns", "freed_by", "range"]
    return Table("allocations", "Allocations", columns, shown, _notes(trace)).sort("size_bytes")
