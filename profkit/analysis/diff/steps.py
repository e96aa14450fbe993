"""The steps of a run that are worth comparing."""

from typing import NamedTuple

import numpy as np

from profkit.analysis.diff import names
from profkit.errors import ProfkitError
from profkit.model.arrays import Interner, Ints, Mask, append, lookup, sum_by
from profkit.model.kinds import WORK_KINDS, Kind, Repair, Role
from profkit.model.run import Marks
from profkit.model.trace import Trace

_WARM_UP_RATIO, _PLAIN_WARM_UP_RATIO = 2, 10
_PARTIAL_SHARE = 0.2  # of the usual step's events
_REPEATING_SHARE = 0.85  # of names and of calls, for a trace to count as a loop


class Steps(NamedTuple):
    start: Ints
    end: Ints
    done: Ints  # when its device work was over too
    ns: Ints  # until then, from its start or from when the previous step was done
    thread: int
    marks: Marks
    skipped: int = 0

    def at(self, time: Ints) -> Ints:
        found = np.searchsorted(self.start, time, "right") - 1
        return np.where(time < lookup(self.end, found, 0), found, -1)

    def keep(self, first: int, stop: int) -> "Steps":
        start, end, done, ns = (column[first:stop] for column in self[:4])
        skipped = self.skipped + len(self.start) - len(start)
        return Steps(start, end, done, ns, self.thread, self.marks, skipped)


def comparable_steps(trace: Trace) -> Steps:
    host, rows = trace.host, trace.steps
    if (host.start[rows[1:]] < host.end[rows[:-1]]).any():  # threads with steps of their own
        rows = rows[host.thread[rows] == host.thread[rows[0]]]
    tops = host.parent < 0
    busiest = int(np.bincount(host.thread[tops], host.duration[tops], 1).argmax())
    if len(rows):
        steps = _timed(trace, host.start[rows], host.end[rows], int(host.thread[rows[0]]), "marked")
        if host.repair[rows[-1]] == Repair.OPEN:
            if len(rows) == 1:
                raise ProfkitError("cannot be judged: the trace's only step never ended")
            steps = steps.keep(0, len(rows) - 1)
    elif len(borders := _loop_borders(trace)) > 1:
        steps = _timed(trace, borders[:-1], borders[1:], busiest, "inferred")
    else:
        start, end = trace.span
        steps = _timed(trace, np.array([start]), np.array([end]), busiest, "none")
    return _without_odd_ends(trace, _without_warm_up(_without_partial(trace, steps)))


def _timed(trace: Trace, start: Ints, end: Ints, thread: int, marks: Marks) -> Steps:
    steps = Steps(start, end, end, end - start, thread, marks)
    work, done = trace.device.is_a(*WORK_KINDS), append(end, 0)
    np.maximum.at(done, steps.at(trace.launch_time[work]), trace.device.end[work])
    done = np.maximum.accumulate(done[:-1])
    return steps._replace(done=done, ns=done - np.maximum(start, append(start[0], done[:-1])))


def _loop_borders(trace: Trace) -> Ints:
    """The starts of something that runs once in each turn of the program's loop, if it has one."""
    host = trace.host
    rows = np.flatnonzero(~host.is_a(Kind.MARK) & (trace.is_operator | ~host.is_a(Kind.RUNTIME)))
    used, position = np.unique(host.name[rows], return_inverse=True)
    name = Interner[str]().numbers(names.family(names.clean(n)) for n in trace.text(used))[position]
    counts = np.bincount(name)
    updates = counts[name[host.role[rows] == Role.OPTIMIZATION]]
    turns = int(updates.min()) if len(updates) else _common_count(counts)
    if turns < 2:
        return host.start[:0]
    once = np.flatnonzero(counts[name] == turns)
    starts = np.unique(host.start[rows[name == name[once[np.argmin(host.start[rows[once]])]]]])
    for times in (host.start[rows], trace.launch_time):  # the turns must hold their share
        within = ((starts[0] <= times) & (times < starts[-1])).sum()
        if not len(updates) and within < _REPEATING_SHARE * len(times) * (turns - 1) / turns:
            return starts[:0]
    # What follows the last start is a whole turn only if the loop begins with that call.
    calls = np.bincount(np.searchsorted(starts, host.start[rows], "right"))
    whole = len(starts) > 1 and calls[-1] == calls[-2]
    return append(starts, host.end[rows[host.start[rows] >= starts[-1]]].max()) if whole else starts


def _common_count(counts: Ints) -> int:
    """The largest count that divides about as many of the others as any does, or 1."""

    def fit(turns: int) -> float:
        divided = counts % turns == 0
        # One range around the whole loop, and one call after it, say nothing against it.
        of_names = divided.sum() / max(len(counts) - min((counts == 1).sum(), 2), 1)
        return float(min(of_names, counts[divided].sum() / counts.sum()))

    fits = {turns: fit(turns) for turns in np.unique(counts[counts > 1])[:200].tolist()}
    needed = max(max(fits.values(), default=0) - 0.02, _REPEATING_SHARE)
    return max((turns for turns, share in fits.items() if share >= needed), default=1)


def _without_partial(trace: Trace, steps: Steps) -> Steps:
    """A profiler that stops just after step() leaves a last step with next to nothing in it."""
    step = steps.at(trace.host.start[~trace.host.is_a(Kind.STEP)])
    events = sum_by(step, np.ones_like(step), len(steps.start))
    whole = np.flatnonzero(events >= _PARTIAL_SHARE * np.percentile(events, 75))
    return steps.keep(whole[0], whole[-1] + 1)


def _without_warm_up(steps: Steps) -> Steps:
    count = len(steps.ns)
    usual = np.median(steps.ns[count // 2 :])
    # Of two steps, both are needed to see whether the work varies.
    slow: Mask = steps.ns > usual * (_WARM_UP_RATIO if count > 2 else _PLAIN_WARM_UP_RATIO)
    return steps.keep(min(int(np.argmin(slow)), count // 2), count)


def _without_odd_ends(trace: Trace, steps: Steps) -> Steps:
    """Where all inner steps do the same work, leave out a first or last one that does not."""
    count, host = len(steps.ns), trace.host
    if count < 5:
        return steps
    rows = np.flatnonzero(trace.is_operator)
    shapes = Interner[str]().numbers(str(details.get("shapes")) for details in trace.details)
    call = (host.name[rows].astype(np.int64) << 32) + shapes[host.details[rows]]
    digest = sum_by(steps.at(host.start[rows]), call * call * call, count)  # wraps, as a hash may
    digest += sum_by(steps.at(trace.launch_time), trace.work_ns > 0, count)
    odd = digest != digest[1]
    return steps if odd[1:-1].any() else steps.keep(int(odd[0]), count - int(odd[-1]))
