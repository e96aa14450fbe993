"""Half-precision matrix products whose sizes keep them from the fast kernels."""

import numpy as np

from profkit.analysis.explain.calls import work_in
from profkit.analysis.explain.causes import Suspect
from profkit.analysis.explain.examples import (
    number,
    time_a_step,
    work_example,
)
from profkit.analysis.explain.replay import Change, Replay, kept
from profkit.enrich.fusion import unfused_attention
from profkit.enrich.shapes import Inputs, shapes
from profkit.enrich.vocabulary import Kernel, TensorCores, is_kernel, tensor_cores
from profkit.model.arrays import Ints, Mask, lookup

_LEAST_SPEED_UP, _SPEED_UP, _MOST_SPEED_UP = 1.2, 2, 4  # an assumption, which the advice states
_ALIGNMENT = 8  # the half-precision values in one 16-byte load


@kept
def misaligned(replay: Replay) -> Mask:
    """Kernels whose name admits it, and those that left Tensor Cores for an odd size."""
    trace, work = replay.trace, replay.work
    plain = is_kernel(trace, Kernel.HALF_GEMM)[work.rows]
    plain &= tensor_cores(trace)[work.rows] == TensorCores.NO
    used, position = np.unique(_details(replay)[plain], return_inverse=True)
    plain[plain] = np.array([_has_odd_size(shapes(trace).of(n)) for n in used], bool)[position]
    return plain | is_kernel(trace, Kernel.NARROW_LOADS)[work.rows]


def _details(replay: Replay) -> Ints:
    """Those of the operator that launched each kernel."""
    trace = replay.trace
    return lookup(trace.host.details, lookup(trace.operator_of, replay.work.events.owner, -1), 0)


def _has_odd_size(inputs: Inputs) -> bool:
    matrices = (tensor.dims[-2:] for tensor in inputs.tensors if len(tensor.dims) > 1)
    return any(size % _ALIGNMENT for matrix in matrices for size in matrix)


def find(replay: Replay) -> Suspect | None:
    slow, duration = misaligned(replay), replay.work.events.duration
    if slow.any():  # fused attention takes any length
        slow = slow & ~work_in(replay, unfused_attention(replay.trace).calls)
    if not (seen := slow & replay.counted_work).any():
        return None
    inputs = str(shapes(replay.trace).of(_details(replay)[seen][duration[seen].argmax()]))
    example = work_example(replay, seen)
    return Suspect(
        f"Matrix products with unaligned sizes take {time_a_step(replay, duration[seen])}, in "
        f"{number(replay, int(seen.sum()), 'kernel')}. See {example}."
        + (f" The longest has the inputs {inputs}." if inputs else ""),
        "Pad the vocabulary, hidden sizes and sequence length to multiples of 8, or better 64. "
        f"The saving assumes that these kernels become {_SPEED_UP} times as fast.",
        (Change(1 / _SPEED_UP, work=slow),),
        example,
        least=(Change(1 / _LEAST_SPEED_UP, work=slow),),
        most=(Change(1 / _MOST_SPEED_UP, work=slow),),
    )
