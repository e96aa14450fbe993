"""Whether the host has a core to spare for work that runs beside the step."""

import math

from profkit.analysis.explain.replay import Replay


def most_overlap_ns(replay: Replay) -> float:
    """Work that only moves to another core can shorten a step by the cores' idle share at most."""
    busy = replay.trace.info.system_cpu_utilization
    return math.inf if busy is None else (1 - busy) * replay.step_ns


def why_no_overlap(replay: Replay, moved_ns: int) -> str:
    """Empty unless the trace says that the cores are too busy to take this much of each step."""
    if 2 * most_overlap_ns(replay) >= moved_ns:
        return ""
    busy = replay.trace.info.system_cpu_utilization
    return f"The cores are {busy:.0%} busy with this and other programs"
