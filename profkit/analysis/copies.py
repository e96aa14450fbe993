"""Copies by direction, and fills."""

import numpy as np

from profkit.analysis.views import Request
from profkit.model.arrays import objects
from profkit.model.groups import Groups, percent, ratio
from profkit.model.kinds import Kind, Repair, Role
from profkit.model.table import Table, measured
from profkit.model.trace import Trace


def copies(trace: Trace, request: Request) -> Table:
    events = trace.device.take(trace.device.is_a(Kind.COPY, Kind.FILL))
    groups = Groups(events.kind, events.name, events.role)
    size = trace.detail_numbers(events.details, "bytes")
    sized, timed = np.isfinite(size), events.repair != Repair.UNTIMED
    size = np.where(sized, size, 0)
    total = groups.sum(events.duration)
    directions = objects(role.name.lower().replace("_", " ") if role else None for role in Role)
    direction = np.where(events.is_a(Kind.FILL), "fill", directions[events.role])
    columns = {
        "name": trace.text(events.name[groups.example]),
        "direction": direction[groups.example],
        "calls": groups.sizes,
        "total_ns": total,
        "total_pct": percent(total),
        **groups.spread("", events.duration, timed),
        "moved_bytes": measured(groups.sum(size), groups.sum(sized) > 0),
        "bandwidth_gbps": ratio(groups.sum(size, timed), groups.sum(events.duration, sized)),
    }
    shown = ["name", "calls", "total_ns", "moved_bytes", "bandwidth_gbps", "mean_ns", "total_pct"]
    notes = [] if len(events) else ["The trace has no copies or fills."]
    if unsized := np.count_nonzero(~sized):
        notes.append(f"{unsized:,} of these have no size: bytes and bandwidth leave them out.")
    table = Table("copies", "Copies and fills", columns, [*shown, "direction", "max_ns"], notes)
    return table.ranked("total_ns")
