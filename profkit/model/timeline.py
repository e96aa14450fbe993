"""Steps as a page or a terminal draws them, and the places in them that findings point to."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from profkit.model import intervals
from profkit.model.arrays import Array, Ints, Mask
from profkit.model.intervals import Intervals

NOWHERE = intervals.of(np.zeros(0, np.int64), np.zeros(0, np.int64))


class Evidence(NamedTuple):
    """Stretches of one trace, in every step in which they occur. Times are on the host's clock."""

    host: Intervals = NOWHERE  # by thread
    device: Intervals = NOWHERE  # by stream

    def joined(self, other: "Evidence") -> "Evidence":
        return Evidence(
            intervals.join(self.host, other.host), intervals.join(self.device, other.device)
        )


class Look(StrEnum):
    """What a box is. A stage goes by its own name, and device work by that of its category."""

    STEP = "step"
    LAYER = "layer"
    RANGE = "range"
    OPERATOR = "operator"
    RUNTIME = "runtime call"
    SYNC = "waits for the device"
    COMMUNICATION = "communication"
    WAIT = "waits for a rank"
    IDLE = "idle"
    UNRECORDED = "not recorded"
    SLOWER = "slower"
    FASTER = "faster"
    UNPROVEN = "unproven"


class Lane(NamedTuple):
    name: str
    thread: int | None = None  # set where it holds that thread's events
    stream: int | None = None


@dataclass(eq=False)
class Boxes:
    """By lane, row and start. Times count from the strip's zero."""

    lane: Ints
    row: Ints
    start: Ints
    end: Ints
    count: Ints  # A box that stands for several events has the name of the longest.
    busy: Ints  # the summed time of those events
    name: Array
    look: Array
    faded: Mask  # It is there for context, as the work of the step before is.
    launch: Ints  # the box that launched it, or -1
    facts: dict[str, Array]  # texts by key, with None for not known


class Curve(NamedTuple):
    place: str
    time: Ints
    allocated_bytes: Ints


@dataclass(eq=False)
class Strip:
    """One stretch of one trace, mostly a step. Its intervals have lanes as their groups."""

    lanes: list[Lane]
    boxes: Boxes
    length_ns: int
    zero_ns: int  # where it begins, from the trace's origin
    caption: str = ""
    curves: list[Curve] = field(default_factory=list)
    critical_path: Intervals = NOWHERE
    evidence: dict[str, Intervals] = field(default_factory=dict)  # by cause
    notes: list[str] = field(default_factory=list)


@dataclass(eq=False)
class Scene:
    """Strips one above the other on one axis of time."""

    name: str
    strips: list[Strip]
    examples: dict[int, tuple[int, int]] = field(default_factory=dict)
    """For each row of the findings whose link leads to this scene, the times to zoom to."""


class Sketch(NamedTuple):
    """One step in outline, for a terminal. Times count from the step's start."""

    title: str
    length_ns: int
    stages: dict[str, Intervals]
    working: Intervals  # The host was in an operator or a runtime call.
    waiting: Intervals  # It waited for the device.
    device: str | None
    busy: Intervals
    idle: Intervals
