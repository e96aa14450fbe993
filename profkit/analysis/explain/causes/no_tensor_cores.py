"""Matrix products and convolutions that run on plain cores, on a device that has faster ones."""

from profkit.analysis.explain.causes import Suspect
from profkit.analysis.explain.causes.misaligned_gemm import misaligned
from profkit.analysis.explain.examples import (
    number,
    time_a_step,
    work_example,
)
from profkit.analysis.explain.program import program_of
from profkit.analysis.explain.replay import Change, Replay
from profkit.enrich.vocabulary import Kernel, TensorCores, is_kernel, tensor_cores

_FIRST_WITH_TENSOR_CORES = 7  # Volta's compute capability
_FIRST_WITH_TF32 = 8
_LEAST_SPEED_UP, _SPEED_UP, _MOST_SPEED_UP = 1.5, 3, 8  # an assumption, which the advice states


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
    example, has_tf32 = work_example(replay, seen), (replay.generation or 0) >= _FIRST_WITH_TF32
    advice = program_of(trace).advice(
        f"Compute in 16 bits{' or TF32' * has_tf32}, and check that accuracy holds.",
        torch="Use torch.autocast"
        + ', or torch.set_float32_matmul_precision("high")' * has_tf32
        + ".",
        server="Serve the model in 16 bits (--dtype), and check that accuracy holds.",
    )
    return Suspect(
        f"Matrix work without Tensor Cores takes {time_a_step(replay, work.events.duration[seen])}"
        f", in {number(replay, int(seen.sum()), 'kernel')}. See {example}.",
        f"{advice} The saving assumes that these kernels become {_SPEED_UP} times as fast.",
        (Change(1 / _SPEED_UP, work=plain),),
        example,
        least=(Change(1 / _LEAST_SPEED_UP, work=plain),),
        most=(Change(1 / _MOST_SPEED_UP, work=plain),),
    )
