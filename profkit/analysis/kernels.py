"""Device time by kernel."""

import numpy as np

from profkit.analysis import keys
from profkit.analysis.views import Request
from profkit.enrich.launches import launches
from profkit.enrich.vocabulary import TensorCores, tensor_cores
from profkit.model.arrays import Array, lookup, objects
from profkit.model.details import Details, Field
from profkit.model.groups import Groups, percent
from profkit.model.kinds import Kind, Repair
from profkit.model.table import Table
from profkit.model.trace import Trace


def _launch_text(details: Details) -> str:
    def extents(value: object) -> str:
        return "×".join(map(str, value)) if isinstance(value, list) else str(value)

    parts: dict[Field, str] = {
        "grid": "grid",
        "block": "block",
        "registers": "regs",
        "shared_memory": "shared",
    }
    return " ".join(f"{word} {extents(details[k])}" for k, word in parts.items() if k in details)


def kernels(trace: Trace, request: Request) -> Table:
    rows = np.flatnonzero(trace.device.is_a(Kind.KERNEL))
    events, (time, thread, _) = trace.device.take(rows), launches(trace)
    makers = {
        "operator": lambda: keys.host_names(
            trace, lookup(trace.operator_of, events.owner, -1), "(no operator)"
        ),
        "launch": lambda: keys.by_details(
            trace, events.details, _launch_text, "Launch configurations were not recorded."
        ),
        "step": lambda: keys.by_step(trace, time[rows], thread[rows]),
        "phase": lambda: keys.by_phase(trace, time[rows], thread[rows]),
    }
    extra = {name: makers[name]() for name in request.group_by}
    groups = Groups(events.name, *(key.number for key in extra.values()))
    duration, total = events.duration, groups.sum(events.duration)

    def weighted(key: Field) -> Array:
        return groups.mean(trace.detail_numbers(events.details, key), duration)

    answers = objects(answer.name.lower() for answer in TensorCores)
    columns: dict[str, Array] = {
        "name": trace.text(events.name[groups.example]),
        **{name: key.shown(groups.example) for name, key in extra.items()},
        "calls": groups.sizes,
        "total_ns": total,
        "total_pct": percent(total),
        **groups.spread("", duration, events.repair != Repair.UNTIMED),
        "tensor_cores": answers[tensor_cores(trace)[rows[groups.example]]],
        "occupancy_pct": 100 * weighted("occupancy"),
        "blocks_per_sm": weighted("blocks_per_sm"),
        "warps_per_sm": weighted("warps_per_sm"),
    }
    shown = ["name", *extra, "calls", "total_ns", "total_pct", "mean_ns", "tensor_cores"]
    shown += ["p90_ns", "max_ns", "min_ns", "occupancy_pct"]
    notes = [key.note for key in extra.values() if key.note]
    notes = notes if len(rows) else ["The trace has no kernels."]
    return Table("kernels", "Kernels", columns, shown, notes).ranked("total_ns")
