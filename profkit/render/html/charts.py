"""Which tables have a chart. A chart with several drawings has a button for each."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from profkit.model.arrays import objects
from profkit.model.groups import ratio
from profkit.model.table import Row, Table
from profkit.render.html.drawings import MAX_BARS, Drawing, Pen, numbers
from profkit.render.html.text import NAME_WIDTHS, public, script_data, size_of

Drawings = dict[str, Drawing]

_MOST_PLACES = 64  # Each has a button of its own. The table lists the others.
_OWNERS = 6  # The table beneath has the others.
_LEAST_SHARE = 0.001  # of the time; smaller points would only stretch a roofline's axes
_STAGES = {
    "dataloader_ns": "amber",
    "forward_ns": "blue",
    "backward_ns": "teal",
    "optimization_ns": "violet",
}
_DEVICE = {"compute_ns": "green", "exposed_communication_ns": "red", "exposed_copies_ns": "amber"}
_KINDS = {
    **dict.fromkeys(["step", "stage"], ("Step or stage", "violet")),
    **dict.fromkeys(["range", "internal"], ("Range or module", "teal")),
    **dict.fromkeys(["operator", "phase"], ("Operator", "blue")),
    **dict.fromkeys(["runtime", "copy", "fill"], ("Runtime call, copy or fill", "amber")),
    "communication": ("Communication", "red"),
    "kernel": ("Kernel", "green"),
}


def chart(table: Table, unit: str | None, room: int) -> str:
    """The table's drawings as JSON, with names as long as `room` bytes allow, or nothing."""
    for width in NAME_WIDTHS if table.name in _CHARTS and len(table) else ():
        made = _CHARTS[table.name](table, Pen(unit, width))
        drawings = [one | {"name": public(name, width)} for name, one in made.items() if one]
        if drawings and size_of(text := script_data(drawings)) <= room:
            return text
    return ""


def _flame(table: Table, pen: Pen) -> Drawings:
    groups = objects(_KINDS.get(kind, ("", "grey")) for kind in table["kind"])
    sides = {"Host time": "cpu_total_ns", "Device time": "device_total_ns"}
    return {name: pen.icicle(table, key, groups, "calls") for name, key in sides.items()}


def _step_times(table: Table, pen: Pen) -> Drawings:
    has_stages = any(numbers(table, key).any() for key in _STAGES)
    host = _STAGES | {"other_ns": "grey"} if has_stages else {"host_ns": "blue"}
    by_stage = pen.stacks(table, "step", host, "host_ns", "phase", "counted")
    if numbers(table, "busy_ns").any():
        parts = {"busy_ns": "green", "unrecorded_ns": "violet", "idle_ns": "grey"}
    elif (numbers(table, "host_ns") == numbers(table, "step_ns")).all():
        return {"": by_stage}
    else:
        parts = {"step_ns": "blue"}
    # The step time comes first, since it is the one that the headline gives.
    return {
        "Step time": pen.stacks(table, "step", parts, "step_ns", "phase", "counted"),
        "Host time": by_stage,
    }


def _compute_and_exposed(table: Table, pen: Pen, x: str, whole: str) -> Drawing:
    exposed = numbers(table, "exposed_ns")
    other = np.maximum(numbers(table, whole) - numbers(table, "compute_ns") - exposed, 0)
    columns = table.columns | {"exposed_communication_ns": exposed, "other_ns": other}
    return pen.stacks(replace(table, columns=columns), x, _DEVICE | {"other_ns": "grey"}, whole)


def _distributed(table: Table, pen: Pen) -> Drawings:
    if "rank" in table.columns:  # Each step then has a row for each rank.
        return {}
    return {"": _compute_and_exposed(table, pen, "step", "elapsed_ns")}


def _ranks(table: Table, pen: Pen) -> Drawings:
    table = table.sort("rank", descending=False)
    if "delta_ns" in table.columns:  # This is the table of a diff.
        sides = {"New": "new_step_ns", "Base": "base_step_ns"}
        return {
            side: pen.stacks(table, "rank", {key: "blue"}, key, "delta_ns", "proven_ns")
            for side, key in sides.items()
        }
    in_calls = {"transfer_ns": "blue", "wait_ns": "amber", "unmatched_ns": "grey"}
    return {
        "Step": _compute_and_exposed(table, pen, "rank", "step_ns"),
        "Communication": pen.stacks(table, "rank", in_calls, "communication_ns"),
        "Lateness": pen.stacks(table, "rank", {"late_ns": "red"}, "late_ns", "last_pct"),
    }


def _memory_curve(table: Table, pen: Pen) -> Drawings:
    places = table.columns["place"]
    parts = {place: table.where(places == place) for place in dict.fromkeys(places)}
    lines = {"allocated_bytes": "blue", "reserved_bytes": "grey"}
    last_ns = numbers(table, "time_ns").max()  # The places share their zoom, and so their unit.
    return {
        place: pen.curve(parts[place], lines, last_ns, "name", *lines, "time_ns", "step")
        for place in sorted(parts, key=lambda p: -parts[p].columns["allocated_bytes"].max())
    }


def _breakdown(table: Table, pen: Pen) -> Drawings:
    """The rows become the parts of one bar, or of one for each rank."""
    if table.hidden:  # The parts would not add up to a step.
        return {}
    steps: dict[int | None, Row] = {}
    colors = {}
    for part in table:
        key, rank = f"{part['name'].strip('()').lower().replace(' ', '_')}_ns", part.get("rank")
        step = steps.setdefault(rank, {"name": "A step", "rank": rank, "total_ns": 0})
        step[key], colors[key] = part["per_step_ns"], (_STAGES | _DEVICE).get(key, "grey")
        step["total_ns"] += step[key]
    whole = Table.of_rows("", "", ["name", "rank", "total_ns", *colors], list(steps.values()))
    if None in steps:
        return {"": pen.bars(whole, ["A step"], colors, "name", "total_ns")}
    return {"": pen.stacks(whole.sort("rank", descending=False), "rank", colors, "total_ns")}


def _changes(table: Table, pen: Pen) -> Drawings:
    size = np.abs(numbers(table, "delta_ns"))
    largest = table.where(np.argsort(np.argsort(-size, kind="stable")) < MAX_BARS)
    delta = numbers(largest, "delta_ns")
    largest.columns |= {"added_ns": np.maximum(delta, 0), "saved_ns": np.minimum(delta, 0)}
    labels, colors = pen.labels(largest, "name"), {"added_ns": "red", "saved_ns": "green"}
    tips = ("name", "delta_ns", "kind")
    drawing = pen.bars(largest, labels, colors, *tips)
    hint = f"The {MAX_BARS} largest of {len(table):,}" * (len(table) > MAX_BARS)
    return {"": drawing and drawing | {"tips": drawing["tips"][: len(tips)], "hint": hint}}


def _at_peak(table: Table, pen: Pen) -> Drawings:
    drawings = {}
    for place in list(dict.fromkeys(table["place"]))[:_MOST_PLACES]:
        held = table.where(table.columns["place"] == place).top(_OWNERS)
        labels = pen.labels(held, "name")
        drawings[place] = pen.bars(held, labels, {"held_bytes": "blue"}, "name", "held_bytes")
    return drawings


def _roofline(table: Table, pen: Pen) -> Drawings:
    """Only products, convolutions and attention have FLOPs. All that moves bytes has a rate."""
    time = "device_ns" if numbers(table, "device_ns").any() else "cpu_ns"
    intensity = ratio(numbers(table, "flops"), numbers(table, "moved_bytes"))
    table = replace(table, columns=table.columns | {"row": np.arange(len(table)), "x": intensity})
    tips = ["name", "shape", time, "calls", "tflops", "moved_gbps", "bound", "roof_pct"]

    def points(x: str, y: str) -> Table:
        known = table.where((numbers(table, x) > 0) & (numbers(table, y) > 0)).sort(time)
        times = known.columns[time]
        return known.top(int(np.count_nonzero(times >= _LEAST_SHARE * times.sum())))

    computing, moving = points("x", "tflops"), points("moved_bytes", "moved_gbps")
    peaks = zip(*(computing[key] for key in ("precision", "peak_tflops", "peak_gbps")), strict=True)
    ceilings = {(top, gbps): name for name, top, gbps in peaks if top and gbps}
    roofs = [
        (f"{name}: {top:,g} TFLOP/s", top, gbps / 1000) for (top, gbps), name in ceilings.items()
    ]
    rates = [(f"{gbps:,g} GB/s", gbps, 0) for gbps in set(moving["peak_gbps"]) if gbps]
    return {
        "FLOPs": pen.points(
            computing, ("x", "FLOPs a byte"), ("tflops", "TFLOP/s"), roofs, time, tips
        ),
        "Bandwidth": pen.points(
            moving, ("moved_bytes", "Bytes a call"), ("moved_gbps", "GB/s"), rates, time, tips
        ),
    }


def _ops(table: Table, pen: Pen) -> Drawings:
    table = table.sort("index", descending=False)
    tips = ["name", "cost_ns", "cost_pct", "cpu_ns", "gpu_ns", "total_bytes"]
    return {
        "Time": pen.columns(table, "index", {"cost_ns": "blue"}, *tips),
        "Memory": pen.columns(table, "index", {"total_bytes": "teal"}, *tips),
    }


def _runs(table: Table, pen: Pen) -> Drawings:
    return {"": pen.columns(table, "index", {"whole_ns": "blue"}, "cpu_ns", "gpu_ns")}


_CHARTS: dict[str, Callable[[Table, Pen], Drawings]] = {
    "flame": _flame,
    "step_times": _step_times,
    "distributed": _distributed,
    "memory_curve": _memory_curve,
    "at_peak": _at_peak,
    "roofline": _roofline,
    "breakdown": _breakdown,
    "changes": _changes,
    "ranks": _ranks,
    "ops": _ops,
    "runs": _runs,
}
