"""Which steps stand for the program, and why the others do not."""

from enum import IntEnum

import numpy as np

from profkit.enrich.launches import MOST_LOST_SHARE, clock_shift, lost_launches
from profkit.enrich.steps import Steps, steps_of
from profkit.model.arrays import Ints, Mask, append, blocks, median, sum_by
from profkit.model.kinds import Kind, Role
from profkit.model.trace import Trace

HABIT = 3
"""Something has to happen this many times before it can be told from an accident."""

UNLIKE_RATIO = 2  # noise and inputs of varying length seldom make a step twice the median
_COLD_RATIO = 10  # with only one other step to go by, it takes this much to be sure
_NEARLY_EMPTY_SHARE = 0.25  # of the events; a step without its optimizer's update has more


class Omission(IntEnum):
    NONE = 0
    OTHER_LANE = 1
    OTHER_PHASE = 2
    UNFINISHED = 3
    NEARLY_EMPTY = 4
    LOST_WORK = 5
    NO_REQUESTS = 6
    WARM_UP = 7

    @property
    def reason(self) -> str:
        return _REASONS[self]


_REASONS = {
    Omission.OTHER_LANE: "belonging to another process or thread",
    Omission.OTHER_PHASE: "belonging to another phase",
    Omission.UNFINISHED: "unfinished",
    Omission.NEARLY_EMPTY: "nearly empty",
    Omission.LOST_WORK: "missing device events",
    Omission.NO_REQUESTS: "waiting for requests",
    Omission.WARM_UP: "warm-up",
}


def typical_phase(trace: Trace, steps: Steps) -> Role:
    """The phase that the user chose, else the one with the most steps. Decoding wins a tie."""
    counts = np.bincount(steps.phase, minlength=len(Role))
    commonest = max((Role.DECODE, Role.MIXED, Role.PREFILL), key=counts.__getitem__)
    return trace.phase or (commonest if counts[commonest] else Role.NONE)


def omissions(trace: Trace, steps: Steps, begin: Ints, done: Ints, of_work: Ints) -> Ints:
    """An Omission for each step. A rule that would leave no step is not applied."""
    found, took = np.zeros(len(steps), np.int8), done - begin
    if len(steps) == 1:
        return found

    def omit(which: Mask, why: Omission) -> None:
        if ((found == 0) & ~which).any():
            found[(found == 0) & which] = why

    omit(steps.lane != np.bincount(steps.lane).argmax(), Omission.OTHER_LANE)
    omit(steps.phase != typical_phase(trace, steps.take(found == 0)), Omission.OTHER_PHASE)
    omit(~steps.finished, Omission.UNFINISHED)
    if steps.phase.any():
        waited = _waited_for_requests(trace, steps, done, took, of_work, found == 0)
        omit(waited, Omission.NO_REQUESTS)
    else:
        omit(_empty_ends(trace, steps, of_work, found == 0), Omission.NEARLY_EMPTY)
    if trace.has_device_work:
        omit(_lost_work(trace, steps), Omission.LOST_WORK)
    omit(_warm_up(trace, steps, took, found == 0), Omission.WARM_UP)
    return found


def _empty_ends(trace: Trace, steps: Steps, of_work: Ints, left: Mask) -> Mask:
    """A profiler that stops just after step() leaves a last step with next to nothing in it."""
    host = trace.host
    is_inner = ~host.is_a(Kind.STEP)
    events = sum_by(of_work, trace.device.launch < 0, len(steps))
    for rows in blocks(len(host)):
        events += sum_by(steps.at(host.start[rows], host.thread[rows]), is_inner[rows], len(steps))
    usual = np.sort(events[left])[left.sum() // 2]
    first, last = np.flatnonzero(left & (events >= _NEARLY_EMPTY_SHARE * usual))[[0, -1]]
    is_end: Mask = (np.arange(len(steps)) < first) | (np.arange(len(steps)) > last)
    return is_end


def _lost_work(trace: Trace, steps: Steps) -> Mask:
    calls, is_lost = lost_launches(trace)
    step = steps.at(trace.host.start[calls], trace.host.thread[calls])
    lost, launched = (sum_by(step, values, len(steps)) for values in (is_lost, step >= 0))
    return lost > MOST_LOST_SHARE * launched


def _waited_for_requests(
    trace: Trace, steps: Steps, done: Ints, took: Ints, of_work: Ints, left: Mask
) -> Mask:
    """A server with nothing to do stays in its last step until a new prompt comes."""
    worked_until = append(trace.host.end[steps.row], 0)
    np.maximum.at(worked_until, of_work, trace.device.end + clock_shift(trace))
    following = steps.at(steps.end, steps.thread)
    has_prompt = (following >= 0) & (steps.phase[following] == Role.PREFILL)
    waited: Mask = has_prompt & (done - worked_until[:-1] > UNLIKE_RATIO * median(took[left]))
    return waited


def _warm_up(trace: Trace, steps: Steps, took: Ints, left: Mask) -> Mask:
    """Slow steps at the start, but never more than half of the steps."""
    rows, is_warm_up = np.flatnonzero(left), np.zeros(len(steps), bool)
    usual = median(took[rows[len(rows) // 2 :]])
    is_slow = took[rows] > usual * (UNLIKE_RATIO if len(rows) > 2 else _COLD_RATIO)
    # On a device the recording's first step has none to overlap with. A short recording needs it.
    if trace.has_device_work and len(rows) > HABIT:
        time, thread = steps.start[rows[:1]], steps.thread[rows[:1]]
        is_slow[:1] |= steps_of(trace.whole).last_begun(time - 1, thread) < 0
    is_warm_up[rows[: min(int(np.argmin(is_slow)), len(rows) // 2)]] = True
    return is_warm_up
