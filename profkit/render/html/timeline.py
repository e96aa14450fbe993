"""The data from which timeline.js draws. Boxes that differ only in time share their texts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from profkit.enrich.names import shorten
from profkit.model.arrays import Interner, Ints, runs
from profkit.model.intervals import Intervals
from profkit.model.timeline import Boxes, Scene, Strip
from profkit.render import cells
from profkit.render.html.text import NAME_WIDTH, NAME_WIDTHS, public, script_data, size_of

_TOO_LARGE = "Further steps did not fit the page. --steps chooses one."


def timeline(scenes: Sequence[Scene], unit: str | None, room: int) -> str:
    """As JSON within `room` bytes. Names are cut first, and then the last scenes are dropped."""
    tries = [(len(scenes), width) for width in NAME_WIDTHS]
    tries += [(count, NAME_WIDTHS[-1]) for count in range(len(scenes) - 1, 0, -1)]
    for count, width in tries if scenes else ():
        texts = Interner[str | None]({None: 0})
        drawn = [_scene(scene, texts) for scene in scenes[:count]]
        full = [public(text or "", width) for text in texts]
        short = shorten(full, NAME_WIDTH)
        data = {
            "unit": unit,
            "texts": full,
            "short": {n: text for n, text in enumerate(short) if text != full[n]},
            "notes": [_TOO_LARGE] * (count < len(scenes)),
            "scenes": drawn,
        }
        if size_of(text := script_data(data)) <= room:
            return text
    return ""


def _scene(scene: Scene, texts: Interner[str | None]) -> dict[str, Any]:
    return {
        "name": public(scene.name),
        "examples": {row: list(map(int, span)) for row, span in scene.examples.items()},
        "notes": list(dict.fromkeys(public(note) for one in scene.strips for note in one.notes)),
        "strips": [_strip(strip, texts) for strip in scene.strips],
    }


def _strip(strip: Strip, texts: Interner[str | None]) -> dict[str, Any]:
    return {
        "caption": public(strip.caption),
        "length": int(strip.length_ns),
        "zero": int(strip.zero_ns),
        "lanes": [(public(lane.name, NAME_WIDTH), lane.stream is not None) for lane in strip.lanes],
        **_boxes(strip.boxes, texts),
        "curves": [
            (public(one.place, NAME_WIDTH), _steps(one.time), _steps(one.allocated_bytes))
            for one in strip.curves
        ],
        "path": _spans(strip.critical_path),
        "evidence": {cause: _spans(spans) for cause, spans in strip.evidence.items()},
    }


def _boxes(boxes: Boxes, texts: Interner[str | None]) -> dict[str, Any]:
    sorts = Interner[tuple[Any, ...]]()
    columns = (column.tolist() for column in (boxes.name, boxes.look, *boxes.facts.values()))
    sort = sorts.numbers(zip(boxes.faded.tolist(), *columns, strict=True))
    rows = runs(boxes.lane * (boxes.row.max(initial=0) + 1) + boxes.row) if len(sort) else []
    several, launched = np.flatnonzero(boxes.count > 1), np.flatnonzero(boxes.launch >= 0)
    return {
        "facts": list(map(cells.heading, boxes.facts)),
        "sorts": [[int(faded), *map(texts.__getitem__, rest)] for faded, *rest in sorts],
        "rows": [(int(boxes.lane[row.start]), row.stop - row.start) for row in rows],
        "sort": sort.tolist(),
        "start": _steps(boxes.start),
        "duration": (boxes.end - boxes.start).tolist(),
        "merged": [_steps(several), boxes.count[several].tolist(), boxes.busy[several].tolist()],
        "launches": [_steps(launched), _steps(boxes.launch[launched])],
    }


def _spans(spans: Intervals) -> list[list[int]]:
    return [spans.group.tolist(), _steps(spans.start), (spans.end - spans.start).tolist()]


def _steps(values: Ints) -> list[int]:
    """Differences take fewer digits than the values do."""
    return list(np.diff(values, prepend=0).tolist())
