"""One module a cause, each with `find(replay) -> Suspect | None`."""

from importlib import import_module
from typing import NamedTuple

import numpy as np

from profkit.analysis.explain.examples import Example
from profkit.analysis.explain.overhead import profiler_time
from profkit.analysis.explain.replay import Change, Remedy, Replay, kept
from profkit.model.arrays import Ints

CAUSES = (
    "input_pipeline",
    "recompilation",
    "cold_start",
    "periodic_work",
    "no_kv_cache",
    "launch_bound",
    "host_syncs",
    "host_work",
    "small_operators",
    "unfused_kernels",
    "unfused_attention",
    "casts",
    "layout_changes",
    "below_roof",
    "pageable_copy",
    "exposed_copies",
    "no_tensor_cores",
    "misaligned_gemm",
    "allocator_churn",
    "exposed_communication",
    "pipeline_bubble",
    "memory_leak",
)
LEAST_SHARE = 0.02
"""Of the step. A smaller saving is within the noise of a rerun, so it is no finding."""


class Suspect(NamedTuple):
    """It becomes a finding if replaying the remedy saves enough, or if it has no remedy."""

    evidence: str
    advice: str
    remedy: Remedy = ()
    example: Example | None = None
    least: Remedy | None = None
    """Where the remedy rests on an assumption: the poorest outcome, or () for no gain at all."""
    most: Remedy | None = None


@kept
def suspect(replay: Replay, cause: str) -> Suspect | None:
    found: Suspect | None = import_module(f"{__name__}.{cause}").find(replay)
    return found


@kept
def without_profiler(replay: Replay) -> tuple[Remedy, Ints]:
    """The change that takes the profiler's own time off, if that is much, and what it saves."""
    change = Change(host=profiler_time(replay))
    # Even if the device hides that time now, it may not once the device's work is fixed.
    if replay.ceiling_ns(change) >= LEAST_SHARE * replay.step_ns:
        return (change,), replay.savings(change)
    return (), np.zeros(int(replay.steady.sum()), np.int64)


def savings(replay: Replay, remedy: Remedy) -> Ints:
    """In each steady step of the program as it runs with no profiler.

    Findings and questions both get their figures here.
    """
    unprofiled, added = without_profiler(replay)
    return replay.savings(*unprofiled, *remedy) - added


def saving_ns(replay: Replay, remedy: Remedy) -> int:
    return replay.mean_saving(savings(replay, remedy), remedy) if remedy else 0
