"""Memory in use over time."""

import numpy as np

from profkit.analysis import keys
from profkit.analysis.memory import (
    NOT_RECORDED,
    allocated_level,
    level_trends,
    nobody,
    owner_of,
    time_column,
)
from profkit.analysis.views import Request
from profkit.model.arrays import Ints, run_starts
from profkit.model.table import Table, measured
from profkit.model.trace import Trace


class _Levels(Table):
    def _top_rows(self, count: int) -> Ints:
        """Not the first rows, which say little, but the highest of each stretch of time."""
        if self.sorted_by:
            return super()._top_rows(count)
        time = self.columns.get("index", self.columns["time_ns"])
        level = self.columns["allocated_bytes"]
        names, place = np.unique(self.columns["place"], return_inverse=True)
        stretches = max(count // len(names), 1)
        stretch = ((time - time.min()) / (np.ptp(time) + 1) * stretches).astype(np.int64)
        order = np.lexsort((-level, stretch, place))
        return order[run_starts(place[order], stretch[order])][:count]


def levels(trace: Trace, request: Request) -> Table:
    events, every = trace.memory, np.arange(len(trace.memory))
    counters = {
        "reserved_bytes": events.reserved,
        "process_peak_allocated_bytes": events.peak_allocated,
        "process_peak_reserved_bytes": events.peak_reserved,
    }
    columns = {
        "place": trace.text(events.name),
        "time_ns": time_column(trace, every),
        "step": keys.by_step(trace, events.start, events.thread).shown(every),
        "allocated_bytes": allocated_level(trace),
        **{key: measured(values, values >= 0) for key, values in counters.items()},
        "change_bytes": events.change,
        "name": keys.host_names(trace, owner_of(trace), nobody(trace)).shown(every),
    }
    shown = ["place", "time_ns", "allocated_bytes", "reserved_bytes", "step", "name"]
    if not trace.has_times:
        columns["index"], shown[1] = every, "index"
    note = "A shortened list has the highest level in each stretch of time."
    notes = [note if len(events) else NOT_RECORDED]
    table = _Levels("levels", "Memory over time", columns, shown, notes, bar="allocated_bytes")
    table.trends = level_trends(trace)
    return table
