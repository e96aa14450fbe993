"""One module a cause, each with `find(replay) -> Suspect | None`."""

from importlib import import_module
from typing import NamedTuple

from profkit.analysis.explain.examples import Example
from profkit.analysis.explain.overhead import profiler_time
from profkit.analysis.explain.replay import Change, Replay, kept
from profkit.model.arrays import Ints

CAUSES = (
    "input_pipeline",
    "recompilation",
    "cold_start",
    "periodic_work",
    "launch_bound",
    "host_syncs",
    "host_work",
    "small_operators",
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

Remedy = tuple[Change, ...]


class Suspect(NamedTuple):
    """It becomes a finding if replaying the remedy saves enough, or if it has no remedy."""

    evidence: str
    advice: str
    remedy: Remedy = ()
    example: Example | None = None
    least: Remedy | None = None
    """Where the remedy rests on an assumption: the poorest outcome, or () for no gain at all."""
    most: Remedy | None = None
    is_inflated: bool = False
    """The profiler adds to this time at every event, which no fix can save."""


@kept
def suspect(replay: Replay, cause: str) -> Suspect | None:
    found: Suspect | None = import_module(f"{__name__}.{cause}").find(replay)
    return found


@kept
def no_profiler(replay: Replay) -> Change:
    return Change(host=profiler_time(replay.trace))


def savings(replay: Replay, remedy: Remedy, is_inflated: bool = False) -> Ints:
    """In each steady step. Findings and questions both get their figures here."""
    if not is_inflated or not len(profiler_time(replay.trace).start):
        return replay.savings(*remedy)
    return replay.savings(no_profiler(replay), *remedy) - profiler_savings(replay)


def saving_ns(replay: Replay, remedy: Remedy, is_inflated: bool = False) -> int:
    return replay.mean_saving(savings(replay, remedy, is_inflated), remedy) if remedy else 0


@kept
def profiler_savings(replay: Replay) -> Ints:
    return replay.savings(no_profiler(replay))
