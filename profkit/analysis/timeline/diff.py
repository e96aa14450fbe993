"""The typical steps of two sides, one above the other, with what changed marked."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from profkit.enrich import identity
from profkit.model.arrays import Interner, objects
from profkit.model.table import Row, Table
from profkit.model.timeline import Look, Scene, Strip
from profkit.model.units import time_text

# Of the step, by table. Marking smaller changes would colour nearly all of it.
_LEAST_SHARES = {"changes": 0.001, "unproven": 0.01}


def compared(base: Strip | None, new: Strip | None, tables: Sequence[Table]) -> list[Scene]:
    """A side that was a baseline has no strip."""
    sides = {side: one for side, one in (("Base", base), ("New", new)) if one and one.lanes}
    if not sides:
        return []
    step_ns = min(one.length_ns for one in sides.values())
    by_name = {table.name: table for table in tables}
    changes: dict[str, tuple[Row, bool]] = {}
    for name, share in _LEAST_SHARES.items():
        for row in by_name.get(name, ()):
            if abs(row["delta_ns"]) >= share * step_ns:
                changes.setdefault(row["name"], (row, name == "changes"))
    strips = [_marked(one, side, changes) for side, one in sides.items()]
    if len(strips) == 1:
        strips[0].notes.append("A baseline holds no events, so only one side is drawn.")
    return [Scene("Typical steps", strips)]


def _marked(strip: Strip, side: str, changes: dict[str, tuple[Row, bool]]) -> Strip:
    """A change on the device is named by its operator, so it marks that one's kernels too."""

    def named(text: str | None) -> tuple[Row, bool] | None:
        text = identity.clean(text or "")
        return changes.get(text) or changes.get(identity.family(text))

    boxes, pairs = strip.boxes, Interner[tuple[str, str | None]]()
    is_work = np.array([lane.stream is not None for lane in strip.lanes])[boxes.lane]
    owners = boxes.facts["operator"].copy()
    owners[~is_work] = None
    pair, found = pairs.numbers(zip(boxes.name, owners, strict=True)), []
    for name, owner in pairs:
        above = named(owner)
        found.append(named(name) or (above if above and above[0].get("on") == "device" else None))
    is_changed = np.array([one is not None for one in found], bool)[pair] & ~boxes.faded
    is_guide = (boxes.look == Look.STEP) | (boxes.look == Look.IDLE)
    looks = objects(one and _look(*one) for one in found)[pair]
    words = objects(one and _in_words(*one) for one in found)[pair]
    marked = replace(
        boxes,
        look=np.where(is_changed, looks, boxes.look),
        faded=boxes.faded | (~is_changed & ~is_guide & bool(changes)),
        facts={"change": words, **boxes.facts},
    )
    return replace(strip, boxes=marked, caption=f"{side}: {strip.caption}", notes=[*strip.notes])


def _look(change: Row, is_proven: bool) -> Look:
    if not is_proven:
        return Look.UNPROVEN
    return Look.SLOWER if change["delta_ns"] > 0 else Look.FASTER


def _in_words(change: Row, is_proven: bool) -> str:
    delta = "+" * (change["delta_ns"] > 0) + time_text(change["delta_ns"])
    return f"{change['kind']}, {delta} a step over all its calls" + ", unproven" * (not is_proven)
