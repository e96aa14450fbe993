"""Long stretches of the program's own code, in which the framework and the device do nothing."""

import numpy as np

from profkit.analysis.explain.causes import (
    LEAST_SHARE,
    Suspect,
    heaviest,
    quoted,
    time_a_step,
    when,
)
from profkit.analysis.explain.causes.launch_bound import launching
from profkit.analysis.explain.owners import BETWEEN_OPERATORS, charge
from profkit.analysis.explain.replay import Change, Replay
from profkit.enrich.launches import LONGEST_DISPATCH_NS, PAUSE_NS
from profkit.model import intervals
from profkit.model.arrays import Ints, Mask, last_not_after, lookup, sort_order
from profkit.model.groups import Groups
from profkit.model.intervals import Intervals
from profkit.model.kinds import Kind, Role
from profkit.model.units import time_text

_ALIKE = 3  # stalls with one cause differ by less than this factor


def find(replay: Replay) -> Suspect | None:
    trace, host = replay.trace, replay.trace.host
    operators = np.flatnonzero(host.is_a(Kind.OPERATOR))
    # If most launches are missing, the host only seems to launch nothing.
    if not len(operators) or (len(replay.work) and (replay.work.events.launch < 0).mean() > 0.5):
        return None
    stalls = _stalls(replay)
    before = last_not_after(host.thread[operators], host.end[operators], stalls.group, stalls.start)
    previous = lookup(host.name[operators], before, 0)
    duration, kept = stalls.end - stalls.start, _recurring(replay, stalls, previous)
    if not kept.any():
        return None
    stalls, previous, duration = stalls.take(kept), previous[kept], duration[kept]
    worst = heaviest(previous, duration)
    owned = charge(trace, stalls.take(np.array([worst])))
    name = owned.name.values[owned.name.number[heaviest(owned.name.number, owned.duration)]]
    inside = "" if name == BETWEEN_OPERATORS else f", in {quoted(name)}"
    after = f", after {quoted(trace.names[previous[worst]])}" if previous[worst] else ""
    what = "launches nothing, and the device is idle," if len(replay.work) else "runs no operator"
    once = " Seen once, it may be a first call's set-up." if len(duration) == 1 else ""
    look = "" if len(trace.frames) else " Record with stacks (with_stack=True) to see the line."
    return Suspect(
        f"The host {what} for {time_a_step(replay, duration)}. See {time_text(duration[worst])} "
        f"{when(replay, stalls.start[worst])}{inside}{after}.{once}",
        "Move that work (preprocessing, logging, saving, waiting) out of the step: to a worker, "
        f"to the device, or to every hundredth step. The saving is for removing it all.{look}",
        (Change(host=stalls),),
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


def _stalls(replay: Replay) -> Intervals:
    """Long pieces of the critical path that no other cause explains."""
    host, work = replay.trace.host, replay.work
    within = replay.idle
    known = host.is_a(Kind.COMMUNICATION, Kind.RUNTIME) | (host.role == Role.DATALOADER)
    if len(work):
        within = intervals.subtract(within, launching(replay))
        known &= ~host.is_a(Kind.RUNTIME) | (host.duration > PAUSE_NS)
    else:
        known |= host.is_a(Kind.OPERATOR, Kind.PHASE)
    stalls = intervals.subtract(replay.host_path(within), replay.host_spans(known))
    owned = charge(replay.trace, stalls)
    stalls = intervals.merge(owned.spans.take(owned.kind != Kind.INTERNAL))
    return stalls.take(stalls.end - stalls.start > LONGEST_DISPATCH_NS)
