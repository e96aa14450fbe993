from enum import IntEnum


class Keep(IntEnum):
    """How much a reader keeps. Each level costs time and memory that the one before saves."""

    TIMES = 0  # This keeps names, times, links and memory events.
    DETAILS = 1  # This adds shapes, stacks, launch configurations and sizes.
    EVERYTHING = 2  # This adds what only a writer needs.
