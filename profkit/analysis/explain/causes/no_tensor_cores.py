"""Matrix products and convolutions that run on plain cores, on a device that has faster ones."""

from profkit.analysis.explain.causes import Suspect, number, time_a_step, work_example
from profkit.analysis.explain.causes.misaligned_gemm import misaligned
from profkit.analysis.explain.replay import Change, Replay
from profkit.enrich.vocabulary import Kernel, TensorCores, is_kernel, tensor_cores

_FIRST_WITH_TENSOR_CORES = 7  # Volta's compute capability
_SPEED_UP = 3  # an assumption, which the advice states


def find(replay: Replay) -> Suspect | None:
    trace, work = replay.trace, replay.work
    verdict = tensor_cores(trace)[work.rows]
    if (replay.generation or 0) < _FIRST_WITH_TENSOR_CORES and not (
        verdict == TensorCores.YES
    ).any():
        return None
    plain = (verdict == TensorCores.NO) & ~misaligned(replay)
    plain &= (is_kernel(trace, Kernel.MATRIX) & ~is_kernel(trace, Kernel.FIXED_PRECISION))[
        work.rows
    ]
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
