"""Products and convolutions far below the device's peak, where the trace shows a way out."""

import math

import numpy as np

from profkit.analysis.explain.calls import call_example, is_counted, shortened
from profkit.analysis.explain.causes import Suspect
from profkit.analysis.explain.causes.misaligned_gemm import misaligned
from profkit.analysis.explain.causes.no_tensor_cores import on_plain_cores
from profkit.analysis.explain.examples import number, time_a_step
from profkit.analysis.explain.program import program_of
from profkit.analysis.explain.replay import Replay
from profkit.enrich.categories import Category
from profkit.enrich.fusion import unfused_attention
from profkit.enrich.roofline import Bound, roofline_of
from profkit.enrich.shapes import shapes
from profkit.model.arrays import Mask, sum_by
from profkit.model.details import Details

_FAR_BELOW, _WITHIN_REACH = 0.25, 0.5  # shares of the roof


def find(replay: Replay) -> Suspect | None:
    if not len(replay.work):
        return None
    trace, line = replay.trace, roofline_of(replay.trace)
    calls, ideal, durations = line.work.calls, line.call_ideal_ns, replay.work.events.duration

    def mostly(work: Mask) -> Mask:
        call = line.work.of_device[replay.work.rows]
        return 2 * sum_by(call, durations * work, len(ideal)) > calls.time_ns

    is_slow = (line.call_bound == Bound.COMPUTE) & (ideal < _FAR_BELOW * calls.time_ns)
    if not is_slow.any():
        return None
    is_slow &= ~mostly(misaligned(replay) | on_plain_cores(replay)) & (calls.host >= 0)
    is_slow[unfused_attention(trace).calls] = False
    is_convolution = calls.category == Category.CONVOLUTION
    is_narrow = (calls.category == Category.MATMUL) & mostly(_leaves_units_idle(replay))
    rows = np.flatnonzero(is_slow & (is_convolution | is_narrow))
    if not len(seen := rows[is_counted(replay, rows)]):
        return None
    time, example = calls.time_ns[seen], call_example(replay, seen)
    if 2 * time[is_convolution[seen]].sum() > time.sum():
        advice = program_of(trace).advice(
            "Let the library time its algorithms, keep channels last, and make their numbers "
            "multiples of 8.",
            torch="Set torch.backends.cudnn.benchmark = True if the sizes do not change.",
        )
    else:
        advice = (
            "They have too few blocks to fill the device. Use a larger batch, or join products "
            "that share an input into one."
        )
    inputs = shapes(trace).distinct[calls.shape[seen[time.argmax()]]]
    return Suspect(
        f"Products and convolutions reach only {ideal[seen].sum() / time.sum():.0%} of the "
        f"device's peak in {number(replay, len(seen), 'call')}, which take "
        f"{time_a_step(replay, time)}. See {example}. The longest has the inputs {inputs}.",
        f"{advice} The saving assumes that they reach {_WITHIN_REACH:.0%}.",
        shortened(replay, rows, ideal[rows] / _WITHIN_REACH / calls.time_ns[rows]),
        example,
        least=(),
    )


def _leaves_units_idle(replay: Replay) -> Mask:
    """Kernels with fewer blocks than half of the device's multiprocessors."""
    stated = (one.get("sm_count") for one in replay.trace.info.device_properties)
    units = min((count for count in stated if isinstance(count, int)), default=0)
    used, position = np.unique(replay.work.events.details, return_inverse=True)
    blocks = [_blocks(replay.trace.details[number]) for number in used.tolist()]
    return np.array([0 < 2 * count < units for count in blocks], bool)[position]


def _blocks(details: Details) -> int:
    grid = details.get("grid")
    is_known = isinstance(grid, list | tuple) and all(type(size) is int for size in grid)
    return math.prod(grid) if grid and is_known else 0
