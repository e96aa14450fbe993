"""Collectives that no computation hides."""

import numpy as np

from profkit.analysis.explain.causes import Suspect, host_example, number, time_a_step, work_example
from profkit.analysis.explain.replay import Change, Replay
from profkit.model.kinds import Kind

ASK_ALL_RANKS = (
    " Some of that may be waiting for a late rank: to tell, explain the folder with the traces of "
    "all ranks."
)


def find(replay: Replay) -> Suspect | None:
    work, host = replay.work, replay.trace.host
    # Where kernels carry the data, the host's part is only their launch.
    on_host = host.is_a(Kind.COMMUNICATION) & (replay.trace.device_total_ns == 0)
    if (seen := work.is_collective & replay.counted_work).any():
        durations, example = work.events.duration[seen], work_example(replay, seen)
    elif len(rows := np.flatnonzero(on_host & replay.in_steps(host.start))):
        durations, example = host.duration[rows], host_example(replay, rows)
    else:
        return None
    return Suspect(
        f"Communication takes {time_a_step(replay, durations)}, in "
        f"{number(replay, len(durations), 'collective')}, and the step waits for part of it. "
        f"See {example}.{ASK_ALL_RANKS}",
        "Overlap it with computation (smaller buckets, async_op=True, prefetching), send less "
        "(16-bit gradients), or send less often (no_sync() while accumulating). The saving is "
        "for hiding all of it.",
        (Change(host=replay.host_spans(on_host), work=work.is_collective),),
    )
