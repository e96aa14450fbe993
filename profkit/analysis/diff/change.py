"""One row of a comparison."""

from dataclasses import dataclass
from enum import Enum

from profkit.analysis.diff.match import Pair

TIMING_KINDS = ("slower", "faster")


class Doubt(Enum):
    """Why a change does not count: a word for the row, and what would settle it."""

    FEW_RUNS = "too few runs", "timing counts only with 3 or more runs on each side."
    NOISE = "within noise", "more runs, taken in turn on one machine, would settle it."
    VARIES = "varies", "the work differs from step to step. Feed every step the same shapes."
    MACHINE = "whole machine", "other work moved as much. Run both sides in turn on one machine."
    MOVED = "moved", "other rows moved the opposite way, so this may be old time under a new name."
    BACKGROUND = "other thread", "it ran beside the step's thread, which may not wait for it."
    SETUP = "other setup", "record both sides on the same device with the same profiler options."
    OLD_BASELINE = "old baseline", "it may hold work from before the step. Save it again."


@dataclass(eq=False)
class Change:
    pair: Pair
    kind: str
    ns: float
    path: str
    detail: str = ""
    doubt: Doubt | None = None
    p_value: float | None = None
    device_ns: float = 0
    """Of the device work that an operator's change brings with it."""

    @property
    def is_timing(self) -> bool:
        return self.kind in TIMING_KINDS
