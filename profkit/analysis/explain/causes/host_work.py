"""Long stretches of the program's own code, in which the framework and the device do nothing."""

import numpy as np

from profkit.analysis.explain.causes import LEAST_SHARE, Suspect
from profkit.analysis.explain.causes.cold_start import set_up
from profkit.analysis.explain.causes.input_pipeline import restarts
from profkit.analysis.explain.causes.launch_bound import launching
from profkit.analysis.explain.causes.recompilation import compilations
from profkit.analysis.explain.examples import (
    heaviest,
    quoted,
    span_example,
    time_a_step,
)
from profkit.analysis.explain.owners import charge
from profkit.analysis.explain.program import COMPILE_GENERATION, program_of
from profkit.analysis.explain.replay import Change, Replay, kept
from profkit.enrich.code import HOW_TO_RECORD
from profkit.enrich.launches import LONGEST_DISPATCH_NS, PAUSE_NS
from profkit.model import intervals
from profkit.model.arrays import Ints, Mask, last_not_after, lookup, sort_order
from profkit.model.groups import Groups
from profkit.model.intervals import Intervals
from profkit.model.kinds import Kind, Role
from profkit.model.timeline import NOWHERE

_ALIKE = 3  # stalls with one cause differ by less than this factor


def find(replay: Replay) -> Suspect | None:
    trace, (spans, previous) = replay.trace, stalls(replay)
    if not len(previous) or not (recurs := _recurring(replay, spans, previous)).any():
        return None
    spans, previous = spans.take(recurs), previous[recurs]
    duration = spans.end - spans.start
    worst = heaviest(previous, duration)
    example = span_example(replay, spans, worst, previous == previous[worst])
    after = f", after {quoted(trace.names[previous[worst]])}" if previous[worst] else ""
    what = "launches nothing, and the device is idle," if len(replay.work) else "runs no operator"
    is_first = replay.scope.has_steps and replay.counted[0] and replay.count == 1
    is_once = len(duration) == 1 or is_first
    once = " Seen once, it may be a first call's set-up." if is_once else ""
    program = program_of(trace)
    look = f" {HOW_TO_RECORD}" if program.is_torch and not len(trace.frames) else ""
    advice = program.advice(
        "Move that work (preprocessing, logging, saving, waiting) out of the step: to a worker "
        "or to the device. Or do it less often.",
        server="The engine needs a faster core, or less to do between batches: turn on "
        "asynchronous scheduling, and move tokenizing and logging to other processes.",
    )
    if program.generates and program.is_torch:
        advice += f" If it is the model's own Python, {COMPILE_GENERATION}"
    operators = replay.host_spans(trace.is_operator)
    if 2 * intervals.covered_in_group(operators, spans).sum() > duration.sum():
        advice = (
            "Most of that is inside operators. If they compute on the host, move their inputs to "
            "the device. If they are slow only at times, the host is short of cores or memory."
        )
    return Suspect(
        f"The host {what} for {time_a_step(replay, duration)}. See {example}{after}.{once}",
        advice + look,
        (Change(host=spans),),
        example,
        least=(Change(0.5, spans),),
    )


def _recurring(replay: Replay, stalls: Intervals, place: Ints) -> Mask:
    """A stall is the program's, not the machine's or a first call's, if it comes back."""
    places, duration = Groups(place), stalls.end - stalls.start
    least = LEAST_SHARE * replay.step_ns
    if replay.scope.has_steps:
        in_steps = Groups(place, replay.scope.times.steps.at(stalls.start))
        large = in_steps.example[in_steps.sum(duration) >= least]
        steps = np.bincount(places.of_row[large], minlength=len(places))
        return np.asarray(steps > replay.count / 2)[places.of_row]
    # With no steps to go by, it takes three of about the same length.
    order = sort_order(place, duration)
    shortest, middle, longest = order[:-2], order[1:-1], order[2:]
    three = (place[shortest] == place[longest]) & (duration[longest] <= _ALIKE * duration[shortest])
    alike = np.isin(np.arange(len(place)), [shortest[three], middle[three], longest[three]])
    return np.asarray(alike & (places.sum(duration, alike) >= least)[places.of_row])


@kept
def explained_elsewhere(replay: Replay) -> Intervals:
    """Host time that another cause accounts for, whatever the thread did in it."""
    host = replay.trace.host
    rows = np.concatenate(
        [compilations(replay).rows, set_up(replay), np.flatnonzero(host.role == Role.DATALOADER)]
    )
    return intervals.union(replay.host_spans(rows), restarts(replay))


@kept
def stalls(replay: Replay) -> tuple[Intervals, Ints]:
    """Long pieces of the critical path that no other cause explains.

    With each comes the name of the operator before it, which stands for its place in the program.
    """
    host, work = replay.trace.host, replay.work
    operators = np.flatnonzero(host.is_a(Kind.OPERATOR))
    # If most launches are missing, the host only seems to launch nothing.
    if not len(operators) or (len(work) and (work.events.launch < 0).mean() > 0.5):
        return NOWHERE, operators[:0]
    within, known = replay.idle, host.is_a(Kind.COMMUNICATION, Kind.RUNTIME)
    if len(work):
        within = intervals.subtract(within, launching(replay))
        known &= ~host.is_a(Kind.RUNTIME) | (host.duration > PAUSE_NS)
    else:
        known |= host.is_a(Kind.OPERATOR, Kind.PHASE)
    known_time = intervals.join(replay.host_spans(known), explained_elsewhere(replay))
    spans = _long(intervals.subtract(replay.host_path(within), known_time))
    if len(spans.start):
        owned = charge(replay.trace, spans)
        spans = _long(intervals.merge(owned.spans.take(owned.kind != Kind.INTERNAL)))
    before = last_not_after(host.thread[operators], host.end[operators], spans.group, spans.start)
    return spans, lookup(host.name[operators], before, 0)


def _long(spans: Intervals) -> Intervals:
    return spans.take(spans.end - spans.start > LONGEST_DISPATCH_NS)
