"""The host waits for the device, and then has nothing queued for it."""

import numpy as np

from profkit.analysis.explain.causes import Suspect
from profkit.analysis.explain.causes.pageable_copy import blocked_calls, slow_copies
from profkit.analysis.explain.examples import host_example, number, span_example, time_a_step
from profkit.analysis.explain.program import program_of
from profkit.analysis.explain.replay import Change, Replay
from profkit.enrich.vocabulary import Call, calls_to
from profkit.model import intervals
from profkit.model.arrays import Ints, append
from profkit.model.intervals import Intervals
from profkit.model.units import time_text


def find(replay: Replay) -> Suspect | None:
    work = replay.work
    rows = np.union1d(calls_to(replay.trace, Call.SYNC), work.events.launch[work.blocks])
    rows = np.setdiff1d(rows, blocked_calls(replay, slow_copies(replay)))
    spans = intervals.join(replay.host_spans(rows), replay.polls)
    seen = replay.in_steps(spans.start)
    # A wait that ends the recording holds up nothing.
    matters = seen & (spans.start < work.turn.max(initial=replay.trace.span.start))
    if not matters.any():
        return None
    idle = _idle_after(replay, spans)
    cost = matters * (idle + 1)
    if (worst := int(cost.argmax())) < len(rows):
        example = host_example(replay, rows, cost[: len(rows)])
    else:
        example = span_example(replay, spans, worst)
    idle_ns = int(idle[spans.start == example.start].max(initial=0))
    effect = f" The device then idles for {time_text(idle_ns)}."
    waiting = intervals.merge(intervals.of(spans.start[seen], spans.end[seen]))  # of any thread
    program, kind = program_of(replay.trace), "pause" if len(replay.polls.start) else "call"
    metrics = " Add up metrics there, and read them every hundred steps." * program.trains
    return Suspect(
        f"The host waits for the device in {number(replay, int(seen.sum()), kind)} for "
        f"{time_a_step(replay, waiting.end - waiting.start)}, and cannot queue work meanwhile. "
        f"The one that costs most is {example}.{effect * bool(idle_ns)}",
        program.advice(
            f"Keep values on the device, and do not wait for it inside the step.{metrics}",
            torch="Look for .item(), .cpu(), print(tensor), 'if tensor', boolean masks, "
            "synchronize(), and .to(device) without non_blocking=True.",
            jax="Look for block_until_ready(), float(), print() and NumPy calls on device arrays.",
            server="Prepare the next batch while this one runs: turn on asynchronous scheduling "
            "(vLLM's --async-scheduling; SGLang without --disable-overlap-schedule).",
        ),
        # The same change as `--what-if CALL=0` makes.
        (Change(host=spans, unblocked=spans._replace(end=np.maximum(spans.end, spans.start + 2))),),
        example,
    )


def _idle_after(replay: Replay, waits: Intervals) -> Ints:
    """The device's idle time from the end of each wait to the end of the next."""
    ends = append(np.sort(waits.end), replay.trace.span.end)
    return intervals.covered(
        replay.idle, waits.end, ends[np.searchsorted(ends[:-1], waits.end, "right")]
    )
