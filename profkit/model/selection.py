"""What a user can say about which part of a trace to use. The command line imports this."""

from typing import NamedTuple

Bounds = tuple[int | None, int | None]

PHASE_NAMES = ("prefill", "decode", "mixed")


class Selection(NamedTuple):
    steps: Bounds | None = None  # step numbers, both included
    window: Bounds | None = None  # nanoseconds from the trace's start
    step_name: str | None = None  # the range that is one step
    phase: str | None = None  # which of a server's steps are the typical ones
