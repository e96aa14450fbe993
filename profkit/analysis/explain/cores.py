"""Whether the host has a core to spare for work that runs beside the step."""

from profkit.analysis.explain.replay import Replay


def why_no_overlap(replay: Replay, moved_ns: int) -> str:
    """Empty unless the trace says that the cores are too busy to take this much of each step.

    Work that only moves to another core can shorten a step by the cores' idle share at most.
    """
    busy = replay.trace.info.system_cpu_utilization
    if busy is None or 2 * (1 - busy) * replay.step_ns >= moved_ns:
        return ""
    return f"The cores are {busy:.0%} busy with this and other programs"
