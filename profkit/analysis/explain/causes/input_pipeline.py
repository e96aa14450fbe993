"""The training thread spends its time getting the next batch."""

import numpy as np

from profkit.analysis.explain.causes import Suspect
from profkit.analysis.explain.cores import why_no_overlap
from profkit.analysis.explain.examples import host_example, span_example, time_a_step
from profkit.analysis.explain.owners import owners
from profkit.analysis.explain.program import program_of
from profkit.analysis.explain.replay import Change, Replay, kept
from profkit.enrich.vocabulary import HAS_WORKERS, SEEDS_LOADER
from profkit.model import intervals
from profkit.model.arrays import Ints, append, median
from profkit.model.intervals import Intervals
from profkit.model.kinds import Kind, Role
from profkit.model.timeline import NOWHERE
from profkit.model.units import counted

# Taking a batch that a worker has ready costs about a millisecond, and no fix removes that.
_HAND_OVER_NS = 1_000_000
_SLOW_NS = 2 * _HAND_OVER_NS  # a hand-over can take twice its usual time
_MOST_STEPS = 0.75  # a loader that is too slow holds up at least this share of the steps
# The worker that a hand-over wakes can take the thread's core for a few time slices.
_DESCHEDULED_NS, _DESCHEDULED_SHARE = 20_000_000, 0.15
_FORK_NS = 5_000_000  # waking workers that were kept is quicker than this, and starting one is not


def _batches(replay: Replay) -> Ints:
    trace, host = replay.trace, replay.trace.host
    return trace.outermost(
        np.flatnonzero((host.role == Role.DATALOADER) & (host.thread == replay.scope.main))
    )


@kept
def restarts(replay: Replay) -> Intervals:
    """The times in which a loader starts its workers for a new epoch.

    It draws a seed for them, and no other operator runs until it asks for the first batch.
    """
    trace, host, rows = replay.trace, replay.trace.host, _batches(replay)[1:]
    rows = rows[trace.name_matches(host.name[rows], HAS_WORKERS.search)]
    if not len(rows):
        return NOWHERE
    calls = np.flatnonzero(
        (owners(trace) == np.arange(len(host))) & (host.thread == replay.scope.main)
    )
    calls = calls[host.is_a(Kind.OPERATOR)[calls] | (host.role[calls] == Role.DATALOADER)]
    others = calls[~trace.name_matches(host.name[calls], SEEDS_LOADER.fullmatch)]
    rows = rows[np.isin(rows, others[1:])]
    first = calls[np.searchsorted(calls, others[np.searchsorted(others, rows) - 1], "right")]
    spans = intervals.of(host.start[first], host.start[rows], host.thread[rows])
    draws = np.flatnonzero(trace.name_matches(host.name, "aten::random_".__eq__))
    has_seed = np.searchsorted(draws, rows) > np.searchsorted(draws, first)
    return spans.take(has_seed & (spans.end - spans.start > _FORK_NS))


def find(replay: Replay) -> Suspect | None:
    host, rows = replay.trace.host, _batches(replay)
    if not replay.scope.has_steps and len(rows) > 2:
        rows = rows[1:]  # the first batch also starts the loader
    slow, starts = rows[host.duration[rows] > _SLOW_NS], restarts(replay)
    seen, begun = (
        slow[replay.in_steps(host.start[slow])],
        starts.take(replay.in_steps(starts.start)),
    )
    if not len(begun.start) and (not len(seen) or _is_scheduling(replay, seen)):
        return None
    spans = replay.host_spans(slow)
    waits = intervals.join(spans._replace(end=spans.end - _HAND_OVER_NS), starts)
    remedy = (Change(host=intervals.join(waits, _after_forks(replay))),)
    starting = begun.end - begun.start
    took = time_a_step(replay, append(host.duration[seen], starting))
    evidence, advice = f"Getting batches takes {took} on the main thread.", []
    if len(starting):
        example = span_example(replay, begun, int(starting.argmax()))
        evidence += f" The loader starts its workers anew {counted(len(starting), 'time')}."
        advice.append("Keep the workers from one epoch to the next: persistent_workers=True.")
    else:
        example = host_example(replay, seen)
    # Each new start also makes the batches before and after it slow.
    if len(seen) > 2 * len(starting):
        advice.append(_for_slow_batches(replay, seen))
    # With no device, the workers take cores, caches and memory bandwidth from the step itself.
    least = None if len(replay.work) else (Change(0.5, remedy[0].host),)
    return Suspect(f"{evidence} See {example}.", " ".join(advice), remedy, example, least)


def _after_forks(replay: Replay) -> Intervals:
    """What the rest of a step with a new start takes beyond the usual.

    After a fork, each page of memory is copied when it is first written.
    """
    scope, starts = replay.scope, restarts(replay)
    has_fork = intervals.covered(starts, scope.start, scope.end) > 0
    if not has_fork.any() or not (is_usual := replay.counted & ~has_fork).any():
        return NOWHERE
    loading = intervals.union(replay.host_spans(_batches(replay)), starts)
    rest = scope.end - scope.start - intervals.covered(loading, scope.start, scope.end)
    usual = round(median(rest[is_usual]))
    extra = np.clip(rest - usual, 0, usual)  # more than that has another cause
    return intervals.of(scope.end - extra, scope.end, scope.times.steps.thread).take(has_fork)


def _for_slow_batches(replay: Replay, rows: Ints) -> str:
    trace = replay.trace
    has_workers = trace.name_matches(trace.host.name[rows], HAS_WORKERS.search).any()
    advice = program_of(trace).advice(
        "Give the loader more workers."
        if has_workers
        else "Prepare batches while the step runs, in worker processes.",
        torch="" if has_workers else "Start with num_workers=4 in the DataLoader.",
    )
    cheaper = "cache decoded samples or make the transforms cheaper."
    if reason := why_no_overlap(replay, trace.host.duration[rows].sum() // replay.count):
        return (
            f"{advice} {reason}, so that helps only if the loader waits for storage. "
            f"If it computes, {cheaper}"
        )
    return advice + f" If it has one for each core, {cheaper}" * bool(has_workers)


def _is_scheduling(replay: Replay, slow: Ints) -> bool:
    """Short waits in only some steps, which more workers would not remove."""
    host = replay.trace.host
    steps = np.unique(replay.scope.times.steps.at(host.start[slow]))
    return bool(
        len(steps) < _MOST_STEPS * replay.count
        and host.duration[slow].max() < _DESCHEDULED_NS
        and host.duration[slow].sum() < _DESCHEDULED_SHARE * replay.step_ns * replay.count
    )
