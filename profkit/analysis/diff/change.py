"""One row of a comparison."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum

from profkit.analysis.diff.match import Pair

TIMING_KINDS = ("slower", "faster")


class Doubt(Enum):
    """Why a change does not count: a word for the row, and what would settle it."""

    FEW_RUNS = "too few runs", "timing counts only with 3 or more runs on each side."
    NOISE = "within noise", "more runs, taken in turn on one machine, would settle it."
    VARIES = "varies", "the inputs may differ by luck. Use the same seed, or more steps."
    MACHINE = "whole machine", "other work moved as much. Run both sides in turn on one machine."
    MOVED = "moved", "other rows moved the opposite way, so this may be old time under a new name."
    BACKGROUND = "other thread", "it ran beside the step's thread, which may not wait for it."
    SETUP = "other setup", "record both sides on the same device with the same profiler options."
    OUTWEIGHED = "step fell", "the step got much faster, so something else saves more than this."
    UNLIKE = "not comparable", "the first line says why."
    OLD_BASELINE = "old baseline", "it may hold work from before the step. Save it again."


@dataclass(eq=False)
class Change:
    pair: Pair
    kind: str
    ns: float
    """What the step pays for it."""
    path: str
    detail: str = ""
    doubt: Doubt | None = None
    p_value: float | None = None
    source: tuple[str, str] = ("", "")
    """The layer and the line."""
    is_resized: bool = False
    """Its calls vary, and all of them together do more or less work."""
    is_irregular: bool = False
    """It comes in some steps and in no cycle, and its times are those of the mean step."""
    between_ns: float = 0
    """The part of it that passed between the calls that came or went."""
    hidden_ns: float = 0
    """What the step does not pay, since other work runs beside it."""
    unseen_ns: float = 0
    """The part of a saving by which the step did not get shorter."""
    kernels: list["Change"] = field(default_factory=list)
    """The changes of device work that an operator's change brings with it, and includes."""

    @property
    def is_timing(self) -> bool:
        return self.kind in TIMING_KINDS

    def pay(self, share: float) -> None:
        """Count only a share of it."""
        self.hidden_ns += self.ns * (1 - share)
        self.ns *= share


def proven_ns(changes: Iterable[Change]) -> float:
    return sum(change.ns for change in changes if not change.doubt)
