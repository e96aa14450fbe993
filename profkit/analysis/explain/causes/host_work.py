"""Long stretches of the program's own code, in which the framework and the device do nothing."""

import numpy as np

from profkit.analysis.explain.causes import LEAST_SHARE, Suspect
from profkit.analysis.explain.causes.cold_start import set_up
from profkit.analysis.explain.causes.input_pipeline import restarts
from profkit.analysis.explain.causes.launch_bound import launching
from profkit.analysis.explain.causes.recompilation import compilations
from profkit.analysis.explain.causes.small_operators import series
from profkit.analysis.explain.examples import (
    heaviest,
    quoted,
    span_example,
    time_a_step,
)
from profkit.analysis.explain.owners import charge
from profkit.analysis.explain.program import COMPILE_GENERATION, fusing_the_update, program_of
from profkit.analysis.explain.replay import Change, Replay, kept
from profkit.analysis.explain.scope import is_thinned
from profkit.enrich.code import HOW_TO_RECORD
from profkit.enrich.launches import LONGEST_DISPATCH_NS, PAUSE_NS
from profkit.enrich.stages import stages_of
from profkit.enrich.vocabulary import (
    DDP_FORWARD,
    HANDS_OVER,
    ONLY_RUNS_HOOKS,
    PACKS_BUFFERS,
    RUNS_NODE,
)
from profkit.model import intervals, tree
from profkit.model.arrays import Ints, Mask, append, last_not_after, lookup, sort_order
from profkit.model.groups import Groups
from profkit.model.intervals import Intervals
from profkit.model.kinds import Kind, Role
from profkit.model.timeline import NOWHERE

_ALIKE = 3  # stalls with one cause differ by less than this factor
_MUCH = 1 / 3  # of the time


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
    look = f" {HOW_TO_RECORD}" if program_of(trace).is_torch and not len(trace.frames) else ""
    return Suspect(
        f"The host {what} for {time_a_step(replay, duration)}. See {example}{after}.{once}",
        _advice(replay, spans, previous) + look,
        (Change(host=spans),),
        example,
        least=(Change(0.5, spans),),
    )


def _advice(replay: Replay, spans: Intervals, previous: Ints) -> str:
    """For the part of the program that has most of the time, if one stands out."""
    trace, host, program = replay.trace, replay.trace.host, program_of(replay.trace)
    duration = spans.end - spans.start

    def time_in(events: Mask) -> int:
        return int(intervals.covered_in_group(replay.host_spans(events), spans).sum())

    sends = trace.name_matches(previous, HANDS_OVER.match)
    buffers = trace.name_matches(host.name, PACKS_BUFFERS.fullmatch)
    buffers &= tree.nearest(host.parent, trace.name_matches(host.name, DDP_FORWARD.__eq__)) >= 0
    optimizer, backward = (
        int(intervals.covered(stages_of(trace).of(role), spans.start, spans.end).sum())
        for role in (Role.OPTIMIZATION, Role.BACKWARD)
    )
    parts = {
        "It follows a send, so this process may be waiting for another. Record that one too.": int(
            duration[sends].sum()
        ),
        "DistributedDataParallel sends all buffers to every rank before each forward pass. If the "
        "ranks can keep their own, give it forward_sync_buffers=False (before PyTorch 2.13, "
        "broadcast_buffers=False).": time_in(buffers),
        f"Much of that is the optimizer's own code. {fusing_the_update(trace)}": optimizer,
        "Much of that is in the backward pass. Look at the hooks on gradients, and at backward "
        "functions written in Python.": backward,
    }
    advice, most = max(parts.items(), key=lambda part: part[1])
    if most > _MUCH * duration.sum():
        return advice
    if 2 * time_in(trace.is_operator) > duration.sum():
        return (
            "Most of that is inside operators. If they compute on the host, move their inputs to "
            "the device. If they are slow only at times, the host is short of cores or memory."
        )
    advice = program.advice(
        "Move that work (preprocessing, logging, saving, waiting) out of the step: to a worker "
        "or to the device. Or do it less often.",
        server="The engine needs a faster core, or less to do between batches: turn on "
        "asynchronous scheduling, and move tokenizing and logging to other processes.",
    )
    if program.generates and program.is_torch:
        advice += f" If it is the model's own Python, {COMPILE_GENERATION}"
    return advice


def quiet_end(replay: Replay) -> Intervals:
    """A lone step's time after the last event. Its range stays open while the profiler stops."""
    trace, host = replay.trace.whole, replay.trace.whole.host
    if not replay.scope.has_steps or replay.count > 1:
        return NOWHERE
    ends = (host.end[~host.is_a(Kind.STEP)], trace.frames.end, trace.device.end)
    last = max(end.max(initial=trace.span.start) for end in ends)
    end = np.maximum(replay.scope.end[replay.counted], last)
    return intervals.of(np.array([last]), end, np.array([replay.scope.main]))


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
    rows = append(compilations(replay).rows, np.flatnonzero(host.role == Role.DATALOADER))
    return intervals.union(replay.host_spans(rows), set_up(replay), restarts(replay))


@kept
def stalls(replay: Replay) -> tuple[Intervals, Ints]:
    """Long pieces of the critical path that no other cause explains.

    With each comes the name of the operator before it, which stands for its place in the program.
    """
    host, work = replay.trace.host, replay.work
    operators = np.flatnonzero(host.is_a(Kind.OPERATOR))
    # If most events or launches are missing, the host only seems to do nothing.
    is_partial = is_thinned(replay.trace) or (len(work) and (work.events.launch < 0).mean() > 0.5)
    if not len(operators) or is_partial:
        return NOWHERE, operators[:0]
    within, known = replay.idle, host.is_a(Kind.COMMUNICATION, Kind.RUNTIME)
    if len(work):
        within = intervals.subtract(within, launching(replay))
        known &= ~host.is_a(Kind.RUNTIME) | (host.duration > PAUSE_NS)
    known_time = intervals.join(
        replay.host_spans(known),
        NOWHERE if len(work) else _computing(replay),
        explained_elsewhere(replay),
        series(replay).spans,
        quiet_end(replay),
    )
    spans = _long(intervals.subtract(replay.host_path(within), known_time))
    if len(spans.start):
        owned = charge(replay.trace, spans)
        spans = _long(intervals.merge(owned.spans.take(owned.kind != Kind.INTERNAL)))
    before = last_not_after(host.thread[operators], host.end[operators], spans.group, spans.start)
    return spans, lookup(host.name[operators], before, 0)


def _computing(replay: Replay) -> Intervals:
    """On a CPU: the time in operators, without the hooks that autograd calls inside its own."""
    trace, host = replay.trace, replay.trace.host
    rows = np.flatnonzero(host.is_a(Kind.OPERATOR, Kind.PHASE))
    rows = rows[~trace.name_matches(host.name[rows], ONLY_RUNS_HOOKS.fullmatch)]
    # Hooks on a tensor run before its node. The time after the node goes to freeing its inputs.
    waits = trace.name_matches(host.name[rows], lambda name: name.startswith(RUNS_NODE))
    waits &= trace.stop[rows] > rows + 1
    return intervals.of(host.start[rows + waits], host.end[rows], host.thread[rows])


def _long(spans: Intervals) -> Intervals:
    return spans.take(spans.end - spans.start > LONGEST_DISPATCH_NS)
