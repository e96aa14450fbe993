"""What a user can say about how to read a trace, and which part of it.

The command line imports this.
"""

from typing import NamedTuple

Bounds = tuple[int | None, int | None]

PHASE_NAMES = ("prefill", "decode", "mixed")


class Selection(NamedTuple):
    steps: Bounds | None = None  # These are step numbers, and both ends are included.
    window: Bounds | None = None  # These are nanoseconds from the trace's start.
    step_name: str | None = None  # Each range of this name is one step.
    phase: str | None = None  # A server's steps of this phase are the typical ones.
    capture: tuple[str, ...] = ()  # These traces hold the captures of the graphs that it replays.
    roof: str | None = None  # These are the peak rates of its device.
