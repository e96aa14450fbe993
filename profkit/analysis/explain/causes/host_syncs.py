"""The host waits for the device, and then has nothing queued for it."""

import numpy as np

from profkit.analysis.explain.causes import Suspect, host_example, number, time_a_step
from profkit.analysis.explain.causes.pageable_copy import blocked_calls, slow_copies
from profkit.analysis.explain.replay import Change, Replay
from profkit.enrich.vocabulary import Call, calls_to


def find(replay: Replay) -> Suspect | None:
    work, host = replay.work, replay.trace.host
    rows = np.union1d(calls_to(replay.trace, Call.SYNC), work.events.launch[work.blocks])
    rows = np.setdiff1d(rows, blocked_calls(replay, slow_copies(replay)))
    # A wait that ends the recording holds up nothing.
    rows = rows[host.start[rows] < work.turn.max(initial=replay.trace.span.start)]
    seen = rows[replay.in_steps(host.start[rows])]
    if not len(seen):
        return None
    spans = replay.host_spans(rows)
    return Suspect(
        f"The host waits for the device in {number(replay, len(seen), 'call')} for "
        f"{time_a_step(replay, host.duration[seen])}, and cannot queue work meanwhile. "
        f"See {host_example(replay, seen)}.",
        "Keep values on the device: avoid .item(), .cpu(), print(tensor), 'if tensor', boolean "
        "masks, synchronize() and .to(device) without non_blocking=True inside the step. Sum "
        "metrics in a tensor and read it every hundred steps.",
        (Change(unblocked=spans._replace(end=np.maximum(spans.end, spans.start + 2))),),
    )
