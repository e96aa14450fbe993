from enum import IntEnum


class Keep(IntEnum):
    """How much a reader keeps. Each level costs time and memory that the one before saves."""

    TIMES = 0  # names, times, links and memory events
    DETAILS = 1  # also Trace.details: shapes, stacks, launch configurations, sizes
    EVERYTHING = 2  # also what only a writer needs
