"""Time by the kind of work."""

import numpy as np

from profkit.analysis.views import Request
from profkit.enrich.categories import Category, category_of, host_category_of
from profkit.model.arrays import MISSING, objects, sum_by
from profkit.model.groups import percent
from profkit.model.table import Table
from profkit.model.trace import Trace


def categories(trace: Trace, request: Request) -> Table:
    """Of device work, or else of the operators' own time on the host."""
    count, on_device = len(Category), trace.has_device_work
    if on_device:
        category, time = np.where(trace.is_work, category_of(trace), -1), trace.work_ns
    else:
        category = np.where(trace.operator_of >= 0, host_category_of(trace), -1)
        time = trace.cpu_self_ns
    total, nothing = sum_by(category, time, count), np.full(count, MISSING)
    columns = {
        "name": objects(one.label for one in Category),
        "kernels": sum_by(category, trace.is_work, count) if on_device else nothing,
        "device_ns": total if on_device else nothing,
        "cpu_ns": nothing if on_device else total,
        "time_pct": percent(total),
    }
    notes = [] if on_device else ["The trace has no device work, so this is the operators' time."]
    table = Table("categories", "Categories", columns, notes=notes, bar="time_pct", limit=None)
    is_present = np.bincount(category + 1, minlength=count + 1)[1:] > 0
    return table.where(is_present).ranked("device_ns" if on_device else "cpu_ns")
