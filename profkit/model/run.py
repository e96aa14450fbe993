"""One trace reduced to its typical step: all that `diff` compares, and all that a baseline holds.

Calls and times are for one step. A time is self time, and the median over steps.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Amount = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Positive = Annotated[int, Meta(ge=1, le=2**63 - 1)]

WorkKind = Literal["operator", "range", "stage", "kernel", "transfer"]
"""A transfer is device work whose time depends on more than the device: a copy or collective."""

Marks = Literal["marked", "inferred", "none"]
"""How the steps were found. With none, the whole trace is one step."""

SEPARATOR = " > "
"""This stands between the ranges of a path."""

UNTRACED = "(untraced)"
"""The step's own time, outside every event."""


class Line(Struct, frozen=True):
    """Calls that every step makes alike: with the same shapes, and under the same ranges."""

    path: str
    shapes: str
    calls: Positive
    ns: Amount
    cheapest_ns: Amount  # This is the time of the cheapest call.


class Work(Struct, frozen=True):
    """All calls of one name. Medians and quartiles are over the steps in which it ran."""

    name: str
    kind: WorkKind
    owner: str  # For device work, this is the operator that launched it.
    path: str  # It spent the most time under these ranges.
    background: bool  # It ran on a thread that the step's own thread does not wait for.
    share: Annotated[float, Meta(ge=0, le=1)]  # It ran in this share of the steps.
    # It ran once in this many steps and in no others. It is 0 if there is no pattern.
    period: Amount
    calls: Amount
    fewest: Amount  # This and `most` bound the calls in a step, leaving out a rare exception.
    most: Amount
    ns: Amount
    low_ns: Amount  # This is the lower quartile.
    mean_ns: Amount  # This is the mean over all steps, also those in which it did not run.
    # This includes all that is inside it. It is the longer of host and device time.
    total_ns: Amount
    lines: list[Line]

    @property
    def on_device(self) -> bool:
        return self.kind in ("kernel", "transfer")


class Peak(Struct, frozen=True):
    """The most memory in use at one place."""

    highest_bytes: Amount  # This is the peak of the whole recording.
    typical_bytes: Amount  # This is the peak of the median step.
    least_bytes: Amount  # This is the peak of the step that needed the least.


class Run(Struct, frozen=True, omit_defaults=True):
    producer: str
    rank: int | None
    world_size: int | None
    devices: list[str]
    options: list[str]  # These are the ones of shapes, stacks and memory that were recorded.
    marks: Marks
    steps: Positive
    skipped_steps: Amount  # These were warm-up steps, or only partly recorded.
    step_ns: Amount
    idle_ns: Amount | None  # The devices were idle for this long in a step.
    lost_pct: float  # This share of the launches has no device work in the trace.
    peaks: dict[str, Peak]
    work: list[Work]
    # A step spent this long in collectives with no computing beside them.
    stopped_ns: Amount | None = None
    phase: str | None = None  # This is the phase of a server's steps.
    # Version 0.1 let a step hold work that was launched before the recording, and let a trace
    # with no steps hold the time to start and stop the profiler. Its baselines lack this key.
    own_work_only: bool = False
    phases_ignored: bool = False  # A server's trace was cut into steps as version 0.1 cut it.
