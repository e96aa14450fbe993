"""Half-precision matrix products whose sizes keep them from the fast kernels."""

import re

import numpy as np

from profkit.analysis.explain.causes import Suspect, number, time_a_step, work_example
from profkit.analysis.explain.replay import Change, Replay
from profkit.analysis.keys import shapes_text
from profkit.analysis.tensor_cores import Verdict, verdicts
from profkit.model.arrays import Ints, Mask, lookup
from profkit.model.trace import Details

# CUTLASS names the elements in one load. The fast kernels load 16 bytes: 8 halves or 4 floats.
_NARROW_LOADS = re.compile(r"tensorop.*_align[12](?!\d)|tensorop_\w*(?:f16|_h\d+)\w*_align4(?!\d)")
_HALF_GEMM = re.compile(r"hgemm|gemm_b?fp?16|b?fp?16_sgemm")
_SPEED_UP = 2


def misaligned(replay: Replay) -> Mask:
    """Kernels whose name admits it, and those that left Tensor Cores for an odd size."""
    trace, work = replay.trace, replay.work
    plain = trace.name_matches(work.events.name, _HALF_GEMM.search)
    plain &= verdicts(trace)[work.rows] == Verdict.NO
    used, position = np.unique(_details(replay)[plain], return_inverse=True)
    plain[plain] = np.array([_has_odd_size(trace.details[n]) for n in used], bool)[position]
    return plain | trace.name_matches(work.events.name, _NARROW_LOADS.search)


def _details(replay: Replay) -> Ints:
    """Those of the operator that launched each kernel."""
    trace = replay.trace
    return lookup(trace.host.details, lookup(trace.operator_of, replay.work.events.launch, -1), 0)


def _has_odd_size(details: Details) -> bool:
    matrices = re.findall(r"(\d{1,18}),(\d{1,18})\]", shapes_text(details))
    return any(int(size) % 8 for matrix in matrices for size in matrix)


def find(replay: Replay) -> Suspect | None:
    slow, duration = misaligned(replay), replay.work.events.duration
    if not (seen := slow & replay.counted_work).any():
        return None
    shapes = shapes_text(replay.trace.details[_details(replay)[seen][duration[seen].argmax()]])
    return Suspect(
        f"Matrix products with unaligned sizes take {time_a_step(replay, duration[seen])}, in "
        f"{number(replay, int(seen.sum()), 'kernel')}. See {work_example(replay, seen)}."
        + (f" The longest has the inputs {shapes}." if shapes else ""),
        "Pad the vocabulary, hidden sizes and sequence length to multiples of 8, or better 64. "
        f"The saving assumes that these kernels become {_SPEED_UP} times as fast.",
        (Change(1 / _SPEED_UP, work=slow),),
    )
