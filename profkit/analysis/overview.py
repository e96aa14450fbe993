"""Time by kind of event, as unions over all threads or streams."""

import numpy as np

from profkit.analysis.views import Request
from profkit.model import intervals
from profkit.model.events import Slices
from profkit.model.groups import Groups, percent
from profkit.model.kinds import Kind, Role
from profkit.model.table import Row, Table
from profkit.model.trace import Trace


def _rows(trace: Trace, side: str, events: Slices, by_category: bool) -> list[Row]:
    stage = np.where(events.is_a(Kind.STAGE), events.role, 0)
    groups = Groups(events.kind, stage, *([events.category] if by_category else []))
    time = intervals.total(intervals.of(events.start, events.end, groups.of_row), len(groups))
    rows: list[Row] = [
        {
            "side": side,
            "name": Role(stage[row]).name.lower() if stage[row] else Kind(events.kind[row]).label,
            "category": trace.names[events.category[row]],
            "calls": calls,
            "time_ns": covered,
        }
        for row, calls, covered in zip(groups.example, groups.sizes, time, strict=True)
    ]
    # Collectives are also counted above, as the operators or kernels that they are.
    if len(sends := events.take(events.role == Role.COLLECTIVE)):
        union = intervals.length(intervals.of(sends.start, sends.end))
        rows.append({"side": side, "name": "collectives", "calls": len(sends), "time_ns": union})
    return sorted(rows, key=lambda row: -row["time_ns"])


def overview(trace: Trace, request: Request) -> Table:
    by_category = bool(request.group_by)
    rows = _rows(trace, "host", trace.host, by_category)
    rows += _rows(trace, "device", trace.device, by_category)
    keys = ["side", "name", *request.group_by, "calls", "time_ns"]
    note = "Kinds nest and overlap, so their times do not add up."
    table = Table.of_rows("overview", "Overview", keys, rows, notes=[note], limit=None)
    table.bar = "of_trace_pct"
    start, end = trace.span
    table.columns["of_trace_pct"] = percent(table.columns["time_ns"], end - start)
    return table
