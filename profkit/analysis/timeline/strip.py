"""One stretch of a trace as boxes of a bounded number, each with what is known of it."""

import numpy as np

from profkit.analysis.memory import allocated_level, rows_by_place
from profkit.analysis.timeline.lanes import Events, Stretch
from profkit.analysis.timeline.thinning import bridged, merged, outline
from profkit.enrich.code import code_of
from profkit.enrich.shapes import shapes
from profkit.enrich.step_times import StepTimes, device_shares
from profkit.model import intervals
from profkit.model.arrays import Array, Ints, Mask, find, lookup, objects, sort_order
from profkit.model.intervals import Intervals
from profkit.model.table import Report
from profkit.model.timeline import Boxes, Curve, Evidence, Lane, Strip
from profkit.model.trace import Trace, Window
from profkit.model.units import time_text

MAX_BOXES = 24_000  # A browser still draws this many sixty times a second.
_SPANS_PER_BOX = 0.25  # Marks follow the boxes, but are fewer.
_MAX_POINTS, _MAX_CURVES = 1500, 2


def window_of(times: StepTimes, position: int) -> Window:
    """From the step's start on the host until its device work is done."""
    start = int(times.steps.start[position])
    return Window(start, max(int(times.done[position]), start + 1))


def strip(
    trace: Trace,
    times: StepTimes,
    position: int,
    report: Report,
    most: int = MAX_BOXES,
    window: Window | None = None,
) -> Strip:
    """The step at `position`, or a `window` near it, with what `report` marks in it."""
    window = window or window_of(times, position)
    has_steps = len(times.steps) > 1 or times.steps.row[0] >= 0
    stretch = Stretch(trace, times, window, position)
    events = stretch.lanes(has_steps)
    lanes = [one.lane for one in events]
    boxes, notes, host_row, device_row = packed(events, window.start, most)
    notes += stretch.notes
    launch = lookup(trace.device.launch, device_row, -1)
    boxes.launch = np.where(launch >= 0, find(host_row, launch), -1)
    boxes.faded = _of_other_steps(stretch, events, boxes, device_row) & has_steps
    boxes.facts = _facts(trace, host_row, device_row)

    def placed(evidence: Evidence) -> Intervals:
        return bridged(_in_lanes(evidence, lanes, window), int(most * _SPANS_PER_BOX))

    evidence = {cause: placed(one) for cause, one in report.evidence.items()}
    path = placed(report.critical_path)
    if not len(path.start) and any(len(spans.start) for spans in report.critical_path[:2]):
        notes.append("This step was not replayed, so its critical path is not marked.")
    return Strip(
        lanes,
        boxes,
        window.end - window.start,
        window.start - trace.origin,
        _caption(trace, times, position, has_steps),
        _curves(trace, window),
        path,
        {cause: spans for cause, spans in evidence.items() if len(spans.start)},
        notes,
    )


def _caption(trace: Trace, times: StepTimes, position: int, has_steps: bool) -> str:
    subject = f"Step {times.steps.number[position]}" if has_steps else "The whole trace"
    text = f"{subject} takes {time_text(times.step_ns[position])}"
    if trace.has_device_work:
        idle = device_shares(trace, times.take(np.arange(len(times.steps)) == position)).idle_ns[0]
        state = f"is idle for {time_text(idle)} of it" if idle else "is never idle"
        text += f", and gpu:{times.device[position]} {state}"
    return f"{text}."


def packed(events: list[Events], zero: int, most: int) -> tuple[Boxes, list[str], Ints, Ints]:
    """The boxes, a note if any were merged, and each one's host row and device row."""

    def column(key: str, dtype: type = np.int64) -> Array:
        parts: list[Array] = [np.full(len(one.start), getattr(one, key), dtype) for one in events]
        return np.concatenate([np.zeros(0, dtype), *parts])

    lane = np.repeat(np.arange(len(events)), [len(one.start) for one in events])
    row, start = column("row"), column("start")
    line = lane * (row.max(initial=0) + 1) + row
    order = sort_order(line, start)
    kept = merged(line[order], start[order], column("end")[order], most)
    chosen = order[kept.longest]
    boxes = Boxes(
        lane[chosen],
        row[chosen],
        kept.start - zero,
        kept.end - zero,
        kept.events,
        kept.busy,
        column("name", object)[chosen],
        column("look", object)[chosen],
        faded=np.zeros(len(chosen), bool),
        launch=np.full(len(chosen), -1),
        facts={},
    )
    hidden = int(kept.events[kept.events > 1].sum())
    note = (
        f"{hidden:,} events shorter than {time_text(kept.below_ns)} are merged with their "
        "neighbours. A merged box has the name of its longest event."
    )
    return boxes, [note] * bool(hidden), column("host_row")[chosen], column("device_row")[chosen]


def _of_other_steps(stretch: Stretch, events: list[Events], boxes: Boxes, device_row: Ints) -> Mask:
    """Lanes of the host go by the step's range, and the others by the step's time."""
    times, position, zero = stretch.times, stretch.position, stretch.window.start
    on_host = np.array([one.on_host for one in events], bool)[boxes.lane]
    first = np.where(on_host, times.steps.start[position], times.begin[position]) - zero
    last = np.where(on_host, times.steps.end[position], times.done[position]) - zero
    is_outside = (boxes.start >= last) | ((boxes.end <= first) & (boxes.start < first))
    launched_elsewhere = lookup(times.of_work, device_row, -1) != position
    elsewhere: Mask = np.where(device_row >= 0, launched_elsewhere, is_outside)
    return elsewhere


def _facts(trace: Trace, host_row: Ints, device_row: Ints) -> dict[str, Array]:
    """A kernel has those of the operator that it is charged to."""
    host, code, (distinct, of_details) = trace.host, code_of(trace), shapes(trace)
    source = np.where(device_row >= 0, lookup(trace.charged_to, device_row, -1), host_row)
    operator = lookup(trace.operator_of, source, -1)
    inputs = of_details[lookup(host.details, np.where(operator >= 0, operator, source), 0)]
    used, inputs = np.unique(inputs, return_inverse=True)
    layers = (one.name for one in code.layers)

    def names(rows: Ints) -> Array:
        texts = trace.text(lookup(host.name, rows, 0))
        texts[rows < 0] = None
        return texts

    def own(of_host: Ints, of_work: Ints) -> Ints:
        on_device = lookup(of_work, device_row, -1)
        return np.where(device_row >= 0, on_device, lookup(of_host, host_row, -1))

    launch = lookup(trace.device.launch, device_row, -1)
    return {
        "launch": names(np.where(launch == operator, -1, launch)),
        "operator": names(np.where(operator == host_row, -1, operator)),
        "shapes": objects(str(distinct[n]) or None for n in used.tolist())[inputs],
        "layer": objects([*layers, None])[own(code.layer, code.work_layer)],
        "line": objects([*code.line_labels, None])[own(code.line, code.work_line)],
    }


def _in_lanes(evidence: Evidence, lanes: list[Lane], window: Window) -> Intervals:
    parts = []
    for spans, key in ((evidence.host, "thread"), (evidence.device, "stream")):
        start, end, group = spans.take((spans.start < window.end) & (spans.end > window.start))
        owners = [-2 if getattr(lane, key) is None else getattr(lane, key) for lane in lanes]
        lane = find(np.array(owners, np.int64), group)
        start, end = (np.clip(time, *window) - window.start for time in (start, end))
        parts.append(Intervals(start, end, lane).take(lane >= 0))
    return intervals.join(*parts)


def _curves(trace: Trace, window: Window) -> list[Curve]:
    """Each starts with the level that held when the window began. Devices come first."""
    time, level, curves = trace.memory.start, allocated_level(trace), []
    for place, rows in rows_by_place(trace).items():
        first, last = np.searchsorted(time[rows], window, "right")
        if first < last:
            rows = rows[max(first - 1, 0) : last]
            since = np.maximum(time[rows] - window.start, 0)
            keep = outline(since, level[rows], _MAX_POINTS)
            curves.append(Curve(place, since[keep], level[rows][keep]))
    curves.sort(key=lambda one: (one.place == "cpu", -one.allocated_bytes.max()))
    return curves[:_MAX_CURVES]
