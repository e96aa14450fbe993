"""The device finishes each kernel before the host has launched the next."""

import numpy as np

from profkit.analysis.explain.causes import Suspect, a_step, number, overhead, time_a_step, when
from profkit.analysis.explain.causes.allocator_churn import allocator_calls
from profkit.analysis.explain.replay import Change, Replay
from profkit.enrich.launches import LONGEST_DISPATCH_NS
from profkit.model import intervals
from profkit.model.arrays import append
from profkit.model.intervals import Intervals
from profkit.model.kinds import Role
from profkit.model.units import time_text

_LEAST_LAUNCHES = 10  # in a step; with fewer there is little to fuse or capture


def launching(replay: Replay) -> Intervals:
    """The stretches in which launches follow each other closely, on whichever threads."""
    work = replay.work
    times = np.unique(work.issue[work.thread >= 0])
    return intervals.merge(
        intervals.of(times[:-1], times[1:]).take(np.diff(times) <= LONGEST_DISPATCH_NS)
    )


def find(replay: Replay) -> Suspect | None:
    work, host = replay.work, replay.trace.host
    seen = replay.counted_work & (work.events.launch >= 0)
    launches = np.unique(work.events.launch[seen])
    if len(launches) < _LEAST_LAUNCHES * replay.count:
        return None
    starved = intervals.intersect(launching(replay), replay.idle)
    other_causes = append(allocator_calls(replay), np.flatnonzero(host.role == Role.DATALOADER))
    spans = intervals.subtract(replay.on_all_threads(starved), replay.host_spans(other_causes))
    if not len(spans.start):
        return None
    longest = np.argmax(starved.end - starved.start)
    times = np.sort(host.start[launches])
    return Suspect(
        f"The host makes {number(replay, len(launches), 'launch call')} {a_step(replay)}, "
        f"typically {time_text(np.median(times[1:] - times[:-1]))} apart, for work of typically "
        f"{time_text(np.median(work.events.duration[seen]))}. The device is idle between them "
        f"for {time_a_step(replay, starved.end - starved.start)}, longest "
        f"{when(replay, starved.start[longest])}. {overhead(replay)}",
        'Launch less often: capture the step in a CUDA graph (torch.compile(mode="reduce-'
        'overhead")), use a fused optimizer, or give each kernel more work with a larger batch.',
        (Change(host=spans),),
    )
