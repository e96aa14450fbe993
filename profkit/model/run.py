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
"""Between the ranges of a path."""

UNTRACED = "(untraced)"
"""The step's own time, outside every event."""


class Line(Struct, frozen=True):
    """Calls on the same shapes and under the same ranges, that step after step makes alike."""

    path: str
    shapes: str
    calls: Positive
    ns: Amount
    cheapest_ns: Amount  # of one call


class Work(Struct, frozen=True):
    """All calls of one name. Medians and quartiles are over the steps in which it ran."""

    name: str
    kind: WorkKind
    owner: str  # what launched it, for device work
    path: str  # the ranges under which it spent the most time
    background: bool  # on a thread that the step's own does not wait for
    share: Annotated[float, Meta(ge=0, le=1)]  # of the steps, in which it ran
    period: Amount  # it ran in every so many steps and no others, or 0
    calls: Amount
    fewest: Amount  # calls in any step, but for the odd one
    most: Amount
    ns: Amount
    low_ns: Amount  # the lower quartile
    mean_ns: Amount  # over all steps
    total_ns: Amount  # with all that is inside it, on the host or the device: the longer
    lines: list[Line]

    @property
    def on_device(self) -> bool:
        return self.kind in ("kernel", "transfer")


class Peak(Struct, frozen=True):
    """The most memory in use at one place."""

    highest_bytes: Amount  # in the whole recording
    typical_bytes: Amount  # in the median step
    least_bytes: Amount  # in the step that needed the least


class Run(Struct, frozen=True, omit_defaults=True):
    producer: str
    rank: int | None
    world_size: int | None
    devices: list[str]
    options: list[str]  # of shapes, stacks and memory, those that were recorded
    marks: Marks
    steps: Positive
    skipped_steps: Amount  # warm-up, or partial
    step_ns: Amount
    idle_ns: Amount | None  # of the devices, in a step
    lost_pct: float  # of the launches, those whose device work is not in the trace
    peaks: dict[str, Peak]
    work: list[Work]
    stopped_ns: Amount | None = None  # in collectives with no computing beside them, in a step
    phase: str | None = None  # of a server's steps
    # Version 0.1 let a step hold work that was launched before the recording, and let a trace
    # with no steps hold the time to start and stop the profiler. Its baselines lack this key.
    own_work_only: bool = False
