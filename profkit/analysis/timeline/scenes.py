"""The steps of one trace that a page offers, and the one that each finding's link leads to."""

import numpy as np

from profkit.analysis.timeline.choice import typical, worth_drawing
from profkit.analysis.timeline.strip import MAX_BOXES, strip, window_of
from profkit.enrich.step_times import StepTimes, step_times
from profkit.enrich.steps import steps_of
from profkit.model.table import Report
from profkit.model.timeline import Evidence, Scene, Strip
from profkit.model.trace import Trace, Window

ALL_BOXES = 60_000  # These take about a third of the page.


def typical_strip(trace: Trace, times: StepTimes | None = None) -> Strip | None:
    """The step nearest to the median, of the trace's own steps unless others are given."""
    if not _has_events(trace):
        return None
    times = step_times(trace) if times is None else times
    return strip(trace, times, typical(times, Evidence()), Report([]))


def scenes(trace: Trace, report: Report) -> list[Scene]:
    if not _has_events(trace):
        return []
    times, has_steps = step_times(trace), len(steps_of(trace)) > 0
    numbers, names = times.steps.number, worth_drawing(times, report.critical_path)
    wanted: dict[tuple[int, Window], Scene] = {}
    for position, name in names.items():
        title = f"{name}: step {numbers[position]}" if has_steps else "Whole trace"
        wanted[position, window_of(times, position)] = Scene(title, [])
    findings = (row for t in report.tables + report.figures if t.name == "findings" for row in t)
    for number, finding in enumerate(findings):
        if finding.get("start_ns") is None:
            continue
        start, end = finding["start_ns"] + trace.origin, finding["end_ns"] + trace.origin
        position, window = _around(times, start, end) if has_steps else next(iter(wanted))
        is_step = window == window_of(times, position)
        title = f"{'Step' if is_step else 'Around step'} {numbers[position]}"
        scene = wanted.setdefault((position, window), Scene(title, []))
        scene.examples[number] = start - window.start, end - window.start
    # The typical step is the one that most people look at, so it keeps the most detail.
    others = min((ALL_BOXES - MAX_BOXES) // max(len(wanted) - 1, 1), MAX_BOXES)
    for number, ((position, window), scene) in enumerate(wanted.items()):
        most = others if number else MAX_BOXES
        scene.strips = [strip(trace, times, position, report, most, window)]
    return [scene for scene in wanted.values() if scene.strips[0].lanes]


def _has_events(trace: Trace) -> bool:
    """A memory snapshot may hold a few ranges, but they are no account of its time."""
    return not trace.is_snapshot and bool(trace.host.duration.any() or trace.work_ns.any())


def _around(times: StepTimes, start: int, end: int) -> tuple[int, Window]:
    """The step in which these times start, or else the nearest, widened to hold them."""
    position = int(times.steps.at(np.array([start]))[0])
    if position < 0:
        position = int((np.minimum(times.done, end) - np.maximum(times.begin, start)).argmax())
    window = window_of(times, position)
    return position, Window(min(window.start, start), max(window.end, end))
