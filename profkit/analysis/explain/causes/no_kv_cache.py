"""Generation that runs the whole text through the model again for each new token."""

import numpy as np

from profkit.analysis.explain.calls import call_example, is_counted, shortened
from profkit.analysis.explain.causes import Suspect
from profkit.analysis.explain.examples import time_a_step
from profkit.analysis.explain.program import program_of
from profkit.analysis.explain.replay import Replay
from profkit.enrich.categories import Category
from profkit.enrich.typical import HABIT
from profkit.enrich.vocabulary import BATCHED_PRODUCT
from profkit.enrich.work import work_of
from profkit.model.arrays import lookup, sum_by
from profkit.model.groups import Groups
from profkit.model.kinds import Role


def find(replay: Replay) -> Suspect | None:
    trace, times, program = replay.trace, replay.scope.times, program_of(replay.trace)
    if not program.generates or times.phase != Role.DECODE.name.lower() or replay.count < HABIT:
        return None
    calls = work_of(trace).calls
    rows = np.flatnonzero((calls.host >= 0) & (calls.shape > 0))
    step = times.steps.at(trace.host.start[calls.host[rows]])
    is_decoding = lookup(times.steps.phase, step, Role.NONE) == Role.DECODE
    rows, step = rows[is_decoding], step[is_decoding]
    # Attention grows with a cache too, but the products with the weights do not.
    on_weights = (calls.category[rows] == Category.MATMUL) & (calls.flops[rows] > 0)
    on_weights &= ~trace.name_matches(calls.name[rows], BATCHED_PRODUCT.search)
    flops = sum_by(step, calls.flops[rows] * on_weights, len(times.steps))[replay.counted]
    if (growth := np.diff(flops).min()) <= 0:
        return None
    shapes = Groups(calls.shape[rows])
    steps_seen = shapes.distinct(step)[shapes.of_row]
    rows, tokens = rows[2 * steps_seen < replay.count + 2], flops.mean() / growth
    if not len(seen := rows[is_counted(replay, rows)]):
        return None
    example = call_example(replay, seen)
    return Suspect(
        f"Each new token runs about {tokens:,.0f} through the model again. The operators that "
        f"grow with the text take {time_a_step(replay, calls.time_ns[seen])}. See {example}.",
        program.advice(
            "Keep the keys and values of earlier tokens in a cache.",
            torch="In transformers, pass use_cache=True to generate(). The model's "
            "configuration may have it turned off.",
        ),
        shortened(replay, rows, 1 / tokens),
        example,
        least=shortened(replay, rows, 0.5),
    )
