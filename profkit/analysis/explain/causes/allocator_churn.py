"""Memory goes back to the driver and is asked for again, step after step."""

import numpy as np

from profkit.analysis.explain.causes import Suspect
from profkit.analysis.explain.examples import (
    host_example,
    number,
    time_a_step,
)
from profkit.analysis.explain.program import program_of
from profkit.analysis.explain.replay import Change, Replay
from profkit.enrich.typical import HABIT
from profkit.enrich.vocabulary import Call, calls_to, is_call
from profkit.model.arrays import Ints

_STEPS_FOR_A_ROUND = 4  # a cache that is emptied less often than this is no churn
_START_UP_NS = 100_000_000  # the first such call also creates the context


def allocator_calls(replay: Replay) -> Ints:
    return calls_to(replay.trace, Call.ALLOCATE, Call.FREE, Call.MAP, Call.UNMAP)


def find(replay: Replay) -> Suspect | None:
    host, rows = replay.trace.host, allocator_calls(replay)
    rows = rows[host.duration[rows] < _START_UP_NS]
    seen = rows[replay.in_steps(host.start[rows])]
    seen = seen[np.argsort(host.start[seen], kind="stable")]
    is_free = is_call(replay.trace, seen, Call.FREE, Call.UNMAP)
    rounds = np.count_nonzero(is_free[:-1] & ~is_free[1:])
    if rounds < (max(replay.count // _STEPS_FOR_A_ROUND, 1) if replay.count > 1 else HABIT):
        return None
    spans, example = replay.host_spans(rows), host_example(replay, seen)
    # Expandable segments are already on where pages are mapped.
    expand = " Try PYTORCH_ALLOC_CONF=expandable_segments:True."
    expand *= not is_call(replay.trace, seen, Call.MAP, Call.UNMAP).any()
    return Suspect(
        f"{number(replay, int((~is_free).sum()), 'allocation')} and "
        f"{number(replay, int(is_free.sum()), 'free')} go to the driver and take "
        f"{time_a_step(replay, host.duration[seen])}. See {example}.",
        program_of(replay.trace).advice(
            "Keep memory between steps. If the allocator gives it back because it is short, use "
            "a smaller batch or fewer different shapes.",
            torch=f"Do not call empty_cache() in the loop.{expand}",
            server="The allocator is short of memory: give a smaller share of it to the KV cache.",
        ),
        (Change(host=spans, unblocked=spans),),
        example,
    )
