"""Matrix products and convolutions that run on plain cores, on a device that has faster ones."""

from profkit.analysis.explain.causes import Suspect
from profkit.analysis.explain.causes.misaligned_gemm import misaligned
from profkit.analysis.explain.examples import (
    number,
    time_a_step,
    work_example,
)
from profkit.analysis.explain.program import program_of
from profkit.analysis.explain.replay import Change, Replay, kept
from profkit.enrich.vocabulary import Kernel, TensorCores, is_kernel, tensor_cores
from profkit.model.arrays import Mask

_FIRST_WITH_TENSOR_CORES = 7  # Volta's compute capability
_FIRST_WITH_TF32 = 8
_LEAST_SPEED_UP, _SPEED_UP, _MOST_SPEED_UP = 1.5, 3, 8  # an assumption, which the advice states


@kept
def on_plain_cores(replay: Replay) -> Mask:
    trace, work = replay.trace, replay.work
    verdict = tensor_cores(trace)[work.rows]
    has_them = (replay.generation or 0) >= _FIRST_WITH_TENSOR_CORES
    has_them |= bool((verdict == TensorCores.YES).any())
    could_use = is_kernel(trace, Kernel.MATRIX) & ~is_kernel(trace, Kernel.FIXED_PRECISION)
    plain: Mask = (verdict == TensorCores.NO) & ~misaligned(replay) & could_use[work.rows]
    return plain & has_them


def find(replay: Replay) -> Suspect | None:
    trace, work, plain = replay.trace, replay.work, on_plain_cores(replay)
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
