"""Tensors that are converted from one floating-point type to another in every step."""

import numpy as np

from profkit.analysis.explain.calls import call_example, is_counted, shortened
from profkit.analysis.explain.causes import Suspect
from profkit.analysis.explain.examples import number, time_a_step
from profkit.analysis.explain.program import program_of
from profkit.analysis.explain.replay import Replay
from profkit.enrich.categories import Category
from profkit.enrich.fusion import chains_of
from profkit.enrich.shapes import Inputs, shapes
from profkit.enrich.work import work_of
from profkit.enrich.work.operators import WITH_FLOPS
from profkit.model.arrays import Ints, Mask, append
from profkit.model.kinds import among


def _converts(inputs: Inputs) -> bool:
    names = {tensor.dtype.name for tensor in inputs.tensors if tensor.dtype and tensor.dims}
    return len(names) == 2 and all("float" in name for name in names)


def find(replay: Replay) -> Suspect | None:
    trace, calls = replay.trace, work_of(replay.trace).calls
    converts = np.array(list(map(_converts, shapes(trace).distinct)))[calls.shape]
    converts &= (calls.category == Category.COPY) & ~calls.crosses_bus
    # A cast among other memory-bound operators is there on purpose: see `unfused_kernels`.
    rows = np.flatnonzero(converts)
    rows = rows[_serves_a_product(replay, rows, converts)]
    if not len(seen := rows[is_counted(replay, rows)]):
        return None
    example, program = call_example(replay, seen), program_of(trace)
    # Training keeps its weights in full precision, so some casts stay.
    left = 0.5 if program.trains else 0.0
    return Suspect(
        f"{number(replay, len(seen), 'cast')} before products and convolutions take "
        f"{time_a_step(replay, calls.time_ns[seen])}. See {example}.",
        program.advice(
            "Keep activations in the type that they are computed in, and fuse the other casts.",
            torch="torch.compile does that.",
        )
        if program.trains
        else program.advice(
            "Convert the weights and inputs once, to the type that they are computed in.",
            torch="Use model.to(dtype) in place of torch.autocast.",
        ),
        shortened(replay, rows, left),
        example,
        least=shortened(replay, rows, (1 + left) / 2),
        most=shortened(replay, rows, 0.0),
    )


def _serves_a_product(replay: Replay, rows: Ints, converts: Mask) -> Mask:
    """The next call that does other work than copying multiplies."""
    calls = work_of(replay.trace).calls
    others = np.flatnonzero(~among(calls.category, (Category.COPY, Category.OTHER)))
    following = append(calls.category[others], Category.OTHER)[np.searchsorted(others, rows)]
    return among(following, WITH_FLOPS) & ~np.isin(rows, _in_mixed_chains(replay, converts))


def _in_mixed_chains(replay: Replay, converts: Mask) -> Ints:
    members, chain = chains_of(replay.trace).members
    mixed: Ints = members[np.isin(chain, chain[~converts[members]])]
    return mixed
