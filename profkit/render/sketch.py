"""One step in a few lines of text: its stages, the host, the device and where it idles."""

from collections.abc import Iterator

import numpy as np

from profkit.model import intervals
from profkit.model.arrays import Floats, runs
from profkit.model.groups import ratio
from profkit.model.intervals import Intervals
from profkit.model.timeline import Sketch
from profkit.model.units import time_text
from profkit.render.bars import heights

_MARGIN = 8  # This holds `stages` or `gpu:10`, and a gap.
_MOST_COLUMNS = 112  # A longer line is hard to take in at once.
_IDLE, _WAITS = "·", "~"
_TRACE = 0.03  # A column with a smaller share of work looks empty.


def title(sketch: Sketch) -> str:
    return f"{sketch.title}, from 0 to {time_text(sketch.length_ns)}"


def lines(sketch: Sketch, width: int) -> Iterator[str]:
    edges = np.linspace(0, sketch.length_ns, min(width - _MARGIN, _MOST_COLUMNS) + 1)
    start = np.minimum(edges[:-1].astype(np.int64), sketch.length_ns - 1)
    end = np.maximum(edges[1:].astype(np.int64), start + 1)

    def shares(spans: Intervals) -> Floats:
        return ratio(intervals.covered(spans, start, end), end - start)

    rows = {}
    if sketch.stages:
        parts = np.array([*map(shares, sketch.stages.values())])
        stage = np.where(2 * parts.sum(0) > 1, parts.argmax(0), -1)
        names = [*sketch.stages, ""]
        rows["stages"] = "".join(_bracket(names[stage[r.start]], r) for r in runs(stage))
    working, waiting = shares(sketch.working), shares(sketch.waiting)
    rows["host"] = "".join(np.where(2 * waiting > 1, _WAITS, _load(working, _IDLE)))
    if sketch.device:
        idle = shares(sketch.idle)
        rows[sketch.device] = "".join(_load(shares(sketch.busy), np.where(idle > 0, _IDLE, "?")))
        is_idle = 2 * idle > 1
        rows["idle"] = "".join(
            _bracket(time_text((idle * (end - start))[r].sum()) * bool(is_idle[r.start]), r)
            for r in runs(is_idle)
        )
    yield from (f"{name:<{_MARGIN}}{row}".rstrip() for name, row in rows.items() if row.strip())


def legend(sketch: Sketch, drawn: str) -> str:
    """Only the signs that were drawn are explained."""
    signs = {_IDLE: "none", _WAITS: "a wait for the device", "?": "not recorded"}
    what = "operators or kernels" if sketch.device else "operators"
    used = "".join(f"; {sign} is {meaning}" for sign, meaning in signs.items() if sign in drawn)
    return f"Height is time in {what}{used}."


def _load(shares: Floats, nothing: object) -> list[str]:
    return list(np.where(shares < _TRACE, np.asarray(nothing), list(heights(shares))))


def _bracket(text: str, columns: slice) -> str:
    """Such as `├─Forward─┤`. A word that does not fit is cut, but a number is left out."""
    width = columns.stop - columns.start
    if not text or width == 1:
        return "│" if text else " " * width
    text = "" if text[0].isdigit() and len(text) > width - 2 else text[: width - 2]
    return f"├{text:─^{width - 2}}┤"
