"""The host waits for the device, and then has nothing queued for it."""

import numpy as np

from profkit.analysis.explain.blocking import SYNC
from profkit.analysis.explain.causes import Suspect, host_example, number, time_a_step
from profkit.analysis.explain.causes.pageable_copy import blocked_calls, slow_copies
from profkit.analysis.explain.replay import Change, Replay
from profkit.analysis.explain.work import calls_named


def find(replay: Replay) -> Suspect | None:
    work, host = replay.work, replay.trace.host
    calls = np.union1d(calls_named(replay.trace, SYNC), work.events.launch[work.blocks])
    calls = np.setdiff1d(calls, blocked_calls(replay, slow_copies(replay)))
    # A wait that ends the recording holds up nothing.
    calls = calls[host.start[calls] < work.turn.max(initial=replay.trace.span.start)]
    seen = calls[replay.in_steps(host.start[calls])]
    if not len(seen):
        return None
    spans = replay.host_spans(calls)
    return Suspect(
        f"The host waits for the device in {number(replay, len(seen), 'call')} for "
        f"{time_a_step(replay, host.duration[seen])}, and cannot queue work meanwhile. "
        f"See {host_example(replay, seen)}.",
        "Keep values on the device: avoid .item(), .cpu(), print(tensor), `if tensor`, boolean "
        "masks and synchronize() inside the step. Sum metrics in a tensor and read it every "
        "hundred steps.",
        (Change(unblocked=spans._replace(end=np.maximum(spans.end, spans.start + 1))),),
    )
