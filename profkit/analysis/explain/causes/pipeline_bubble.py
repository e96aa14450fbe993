"""A stage of a pipeline has nothing to do until its neighbour has sent it something."""

import numpy as np

from profkit.analysis.explain.causes import Suspect
from profkit.analysis.explain.causes.exposed_communication import transfers
from profkit.analysis.explain.examples import number, time_a_step
from profkit.analysis.explain.program import program_of
from profkit.analysis.explain.replay import Replay

HALVED = 0.5
"""With p stages and m micro-batches, the bubble is (p - 1) / m of the computing time."""


def find(replay: Replay) -> Suspect | None:
    every = transfers(replay)
    if not (seen := every.is_between_stages & every.is_counted).any():
        return None
    example, rest = every.example(replay, seen), np.ones(len(seen))
    return Suspect(
        f"This stage of a pipeline spends {time_a_step(replay, every.duration[seen])} in "
        f"{number(replay, int(seen.sum()), 'call')} to send or receive, which mostly wait for "
        f"another stage to compute. See {example}.",
        program_of(replay.trace).advice(
            "A faster network would not help. Split the batch into more micro-batches, give the "
            "stages equal work, or use an interleaved or zero-bubble schedule. The saving is for "
            "twice as many micro-batches.",
            server="A faster network would not help. Keep more batches in flight, give the "
            "stages equal work, or use fewer stages. The saving is for halving the wait.",
        ),
        every.shortened(replay, every.is_between_stages, HALVED * rest),
        example,
        least=(),
        most=every.shortened(replay, every.is_between_stages, 0 * rest),
    )
