"""Matrix products and convolutions that run on plain cores, on a device that has faster ones."""

import re

from profkit.analysis.explain.causes import Suspect, number, time_a_step, work_example
from profkit.analysis.explain.causes.misaligned_gemm import misaligned
from profkit.analysis.explain.replay import Change, Replay
from profkit.analysis.tensor_cores import Verdict, verdicts

_MATRIX = re.compile(r"gemm|scudnn|cijk_|[dw]grad|fprop|winograd|convolve", re.IGNORECASE)
# No other precision helps these, or they only assist a matrix kernel.
_OTHER = re.compile(
    r"gemv|gemmk1|gemmsn|depthwise|[dzc]gemm|f64|double|splitk|postgsu|offsets|workspace|reduce",
    re.IGNORECASE,
)
_FIRST_WITH_TENSOR_CORES = 7
_SPEED_UP = 3


def find(replay: Replay) -> Suspect | None:
    trace, work = replay.trace, replay.work
    verdict = verdicts(trace)[work.rows]
    if (replay.generation or 0) < _FIRST_WITH_TENSOR_CORES and not (verdict == Verdict.YES).any():
        return None
    plain = (verdict == Verdict.NO) & ~misaligned(replay)
    plain &= trace.name_matches(
        work.events.name, lambda n: _MATRIX.search(n) and not _OTHER.search(n)
    )
    if not (seen := plain & replay.counted_work).any():
        return None
    return Suspect(
        f"Matrix work without Tensor Cores takes {time_a_step(replay, work.events.duration[seen])}"
        f", in {number(replay, int(seen.sum()), 'kernel')}. See {work_example(replay, seen)}.",
        "Use mixed precision (torch.autocast), or TF32 from Ampere on (torch.set_float32_matmul_"
        'precision("high")), and check that accuracy holds. The saving assumes that these '
        f"kernels become {_SPEED_UP} times as fast.",
        (Change(1 / _SPEED_UP, work=plain),),
    )
