"""The range of each counter."""

import numpy as np

from profkit.analysis.views import Request
from profkit.model.arrays import Interner, pack, runs
from profkit.model.table import Table
from profkit.model.trace import Trace


def counters(trace: Trace, request: Request) -> Table:
    samples, rows = trace.counters, []
    process = Interner[object]().numbers(thread.pid for thread in trace.threads)[samples.thread]
    key = pack(process, samples.name)
    order = np.argsort(key, kind="stable")
    for series in (samples.take(order[run]) for run in runs(key[order])):
        values = series.value
        rows.append(
            {
                "name": trace.names[series.name[0]],
                "process": str(trace.threads[series.thread[0]].pid),
                "samples": len(values),
                "first": values[0],
                "last": values[-1],
                "min": values.min(),
                "max": values.max(),
            }
        )
    keys = ["name", "process", "samples", "first", "last", "min", "max"]
    notes = [] if rows else ["The trace has no counters."]
    return Table.of_rows("counters", "Counters", keys, rows, notes=notes).sort(
        "name", descending=False
    )
