"""One trace reduced to its typical step: all that `diff` compares, and all that a baseline holds.

Calls, sizes and times are for one step. A time is self time, and the median over steps. What runs
in only some steps is spread over all. A size is an amount of work, made of FLOPs and bytes.
None stands where a baseline of version 1 does not tell.
"""

from collections.abc import Sequence
from statistics import median
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from profkit.model.pools import Held

Amount = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Positive = Annotated[int, Meta(ge=1, le=2**63 - 1)]
Number = Annotated[float, Meta(ge=0, le=1e30)]
Share = Annotated[float, Meta(ge=0, le=1)]

WorkKind = Literal["operator", "range", "stage", "kernel", "transfer"]
"""A transfer is device work whose time depends on more than the device: a copy or collective."""

Marks = Literal["marked", "inferred", "none"]
"""How the steps were found. With none, the whole trace is one step."""

MOST_SIZES = 48
"""The sizes of this many steps are kept. More would make a baseline long, and prove little more."""

SEPARATOR = " > "
"""This stands between the ranges of a path."""

REPLAYED = "graph replay"
"""This is the owner of an operator that is known only from the capture of its graph."""

UNTRACED = "(untraced)"
"""The step's own time, outside every event."""


class Source(Struct, frozen=True):
    """Where in the program some calls were made. Either text may be empty."""

    layer: str
    line: str
    calls: Number


class Line(Struct, frozen=True):
    """Calls that every step or cycle makes alike, in their shapes and the ranges above them."""

    path: str
    shapes: str
    calls: Annotated[float, Meta(gt=0, le=1e30)]
    most: Positive  # This is more than `calls` if they come in a cycle.
    ns: Amount
    cheapest_ns: Amount  # This is the time of the cheapest call.
    size: Number | None
    sources: list[Source]  # The dearest comes first.


class Work(Struct, frozen=True):
    """All calls of one name."""

    name: str
    kind: WorkKind
    owner: str  # For device work, this is the operator that launched it.
    path: str  # It spent the most time under these ranges.
    background: bool  # It ran on a thread that the step's own thread does not wait for.
    period: Amount  # Its number of calls repeats after this many steps. It is 0 if it does not.
    calls: Number
    fewest: Amount  # This and `most` bound the calls in a step, leaving out a rare exception.
    most: Amount
    strays: bool  # Some step made more calls than `most`, or may have.
    waits: Amount | None  # It waits for the device this many times in every step.
    ns: Amount
    low_ns: Amount  # This is the lower quartile.
    mean_ns: Amount
    # This includes all that is inside it. It is the longer of host and device time.
    total_ns: Amount
    paid: Share | None  # This share of its time is on the critical path, if it was replayed.
    types: list[str]  # Every step has inputs of these types.
    sizes: list[Number]  # There is one for each of the first steps, or one for all.
    sources: list[Source]
    lines: list[Line]

    @property
    def on_device(self) -> bool:
        return self.kind in ("kernel", "transfer")


class Peak(Struct, frozen=True):
    """The most memory in use at one place."""

    highest_bytes: Amount  # This is the peak of the whole recording.
    typical_bytes: Amount  # This is the peak of the median step.
    least_bytes: Amount  # This is the peak of the step that needed the least.


class Pace(Struct, frozen=True):
    """The counted steps, beyond their median."""

    cycle_ns: Amount
    low_ns: Amount  # This is the lower quartile.
    mean_ns: Amount
    first: Amount  # This many steps of their kind came before them.


class Occasion(Struct, frozen=True):
    """What only the trace itself can tell: when and where it was recorded, and how it looks."""

    start: int
    end: int
    machine: str  # This is empty if the trace does not say.
    booted_ns: int | None  # Only `record` notes when the machine started.
    strip: Any = None  # This is its typical step, if a page will draw it.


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
    pace: Pace | None = None
    stalled_ns: Amount = 0  # A step would be this much shorter if the host never waited.
    categories: dict[str, Amount] | None = None
    held: dict[str, Held] = {}  # A memory snapshot has this for each place, and no work.
    occasion: Occasion | None = None  # No baseline holds this.

    @property
    def cycle_ns(self) -> int:
        """The typical step, with its part of the work that comes every few steps."""
        return self.pace.cycle_ns if self.pace else self.step_ns


def step_ns(runs: Sequence[Run]) -> int:
    """The typical step of one side."""
    return round(median(run.cycle_ns for run in runs))
