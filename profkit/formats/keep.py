from enum import IntEnum


class Keep(IntEnum):
    """How much a reader keeps. Each level costs time and memory that the one before saves."""

    TIMES = 0  # This keeps names, times, links and memory events.
    SHAPES = 1  # This adds what operators were given, and where they were called.
    DETAILS = 2  # This adds launch configurations, and the sizes of copies and collectives.
    EVERYTHING = 3  # This adds what only a writer needs.
