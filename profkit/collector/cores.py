"""How busy the program's cores were while it was recorded."""

from collections.abc import Sequence

from profkit.collector.segments import Segment
from profkit.formats.journal.log import Log

_LEAST_TICKS = 10  # of 10 ms each; fewer give no share


def utilization(log: Log, segments: Sequence[Segment]) -> float | None:
    """The agent reads the kernel's counters when a profiler has started, and before it stops."""
    idle = total = 0
    for one in segments:
        read = [
            ticks for time, ticks in log.facts["cores"] if ticks and one.start <= time <= one.end
        ]
        if read:
            idle, total = idle + read[-1][0] - read[0][0], total + read[-1][1] - read[0][1]
    return round(min(max(1 - idle / total, 0), 1), 3) if total >= _LEAST_TICKS else None
