"""The stages of training: as the trace marks them, or inferred from its operators."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from profkit.enrich.derived import derived
from profkit.enrich.steps import steps_of
from profkit.model import intervals, tree
from profkit.model.arrays import INT_MAX, INT_MIN, Ints, Mask, append, find, lookup, run_starts
from profkit.model.intervals import Intervals
from profkit.model.kinds import STAGES, Kind, Role, among
from profkit.model.trace import Trace

# Where stages on different threads overlap, work from a third thread goes to the first of these.
_PRECEDENCE = (Role.BACKWARD, Role.OPTIMIZATION, Role.FORWARD, Role.DATALOADER)


class Stages(NamedTuple):
    spans: Intervals  # merged, with the role as the group
    stated: Ints  # for each host event, the stage that it or an event around it is marked as
    forward_inferred: bool
    delay: Ints  # for each thread, and last for none: how much later its spans are than its events

    def of(self, role: Role) -> Intervals:
        return self.spans.take(self.spans.group == role)

    def at(self, trace: Trace, rows: Ints, time: Ints) -> Ints:
        """The stage above each host row (-1 for none), else the one running at its time."""
        role = np.zeros(len(time), np.int8)
        time = time + self.delay[lookup(trace.host.thread, rows, -1)]
        for stage in reversed(_PRECEDENCE):
            start, end, _ = self.of(stage)
            role[time < lookup(end, np.searchsorted(start, time, "right") - 1, INT_MIN)] = stage
        stated = lookup(self.stated, rows, Role.NONE)
        return np.where(stated, stated, role)


@derived
def stages_of(trace: Trace) -> Stages:
    if not trace.part:
        return _found(trace)
    # The backward pass that shows what a forward pass is may have been cut away.
    spans, stated, inferred, delay = stages_of(trace.whole)
    if trace.window:
        delays = np.repeat(np.unique(delay), len(STAGES))
        roles = np.resize(np.array(STAGES), len(delays))
        kept = intervals.of(trace.window.start + delays, trace.window.end + delays, roles)
        spans = intervals.intersect(spans, kept)
    return Stages(spans, stated[trace.part.host_rows], inferred, delay)


def _delays(trace: Trace) -> Ints:
    """Processes that each run steps have stages of their own, so they are laid end to end."""
    delay = np.zeros(len(trace.process_of), np.int64)
    if (steps := steps_of(trace)).overlap:
        stepping = np.unique(trace.process_of[steps.thread])
        delay += np.maximum(find(stepping, trace.process_of), 0)
    return delay * (trace.span.end - trace.span.start + 1)


def _found(trace: Trace) -> Stages:
    host, delay = trace.host, _delays(trace)
    if delay.any():
        later = delay[host.thread]
        host = replace(host, start=host.start + later, end=host.end + later)
        trace = replace(trace, host=host)
    marks = np.flatnonzero(among(host.role, STAGES))
    marks, closures, updates = _open_closures(trace, marks[~_is_evaluation(trace, marks)])
    marks = trace.outermost(marks)
    changes = np.zeros(len(host) + 1, np.int8)
    changes[marks] = host.role[marks]
    changes[trace.stop[marks]] -= host.role[marks]
    stated = np.cumsum(changes[:-1], dtype=np.int8)
    marked = intervals.of(host.start[marks], host.end[marks], host.role[marks])
    spans = intervals.join(marked, updates)
    if host.is_a(Kind.STAGE).any() or not len(marks):
        return Stages(intervals.merge(spans), stated, False, delay)

    # Only single operators are known to be backward. A stage runs from the first of an unbroken
    # series to the last, and what the program calls before it in the step is the forward pass.
    steps = steps_of(trace)
    main = steps.thread if len(steps) else host.thread[marks[np.argmin(marked.group)]]
    calls = np.flatnonzero(trace.is_top_operator & (stated == 0) & np.isin(host.thread, main))
    calls = calls[intervals.covered(spans, host.start[calls], host.start[calls] + 1) == 0]
    backward = spans.group == Role.BACKWARD
    backward[: len(marks)] &= trace.is_operator[marks]
    others = np.concatenate([spans.start[~backward], host.start[calls]])
    parts = [spans, _series(trace, spans.take(backward), others)]
    inferred = not (spans.group == Role.FORWARD).any()
    if inferred:
        parts.append(_forward(trace, calls, marks, spans, closures))
    spans = intervals.union(*parts)
    return Stages(spans, stated, inferred and Role.FORWARD in spans.group, delay)


def _is_evaluation(trace: Trace, marks: Ints) -> Mask:
    """Ranges marked as forward whose operators all ran without gradients, where others did not."""
    host = trace.host
    is_forward: Mask = (host.role[marks] == Role.FORWARD) & (host.kind[marks] == Kind.RANGE)
    if not is_forward.any():
        return is_forward
    has_gradients = tree.holds(trace.stop, np.flatnonzero(host.sequence >= 0))[marks]
    return is_forward & ~has_gradients & (is_forward & has_gradients).any()


def _open_closures(trace: Trace, marks: Ints) -> tuple[Ints, Intervals, Intervals]:
    """An optimizer that is given a closure runs both passes, and only then updates the weights.

    Returns the other marks, the times of such calls, and the times of their updates.
    A forward range that holds a backward pass is such a call too, but it has no update.
    """
    host, role = trace.host, trace.host.role[marks]
    start, end = host.start[marks], host.end[marks]

    def last_inside(inner: Mask) -> Ints:
        """The end of the last of these marks that lies inside each mark, or INT_MIN."""
        rows = np.flatnonzero(inner)
        rows = rows[np.argsort(end[rows])]
        last = lookup(rows, np.searchsorted(end[rows], end) - 1, -1)
        return np.where(lookup(start, last, INT_MIN) > start, end[last], INT_MIN)

    backward_end = last_inside(role == Role.BACKWARD)
    is_range = host.kind[marks] == Kind.RANGE
    passes_end = np.maximum(backward_end, last_inside((role == Role.FORWARD) & is_range))
    updates = (role == Role.OPTIMIZATION) & (passes_end > INT_MIN)
    opened = updates | (role == Role.FORWARD) & is_range & (backward_end > INT_MIN)
    closures = intervals.of(start[opened], end[opened])
    return marks[~opened], closures, intervals.of(passes_end, end, role).take(updates)


def _forward(
    trace: Trace, calls: Ints, marks: Ints, spans: Intervals, closures: Intervals
) -> Intervals:
    """Of the program's `calls`, those that lead up to a backward pass in their step or closure."""
    host, steps = trace.host, steps_of(trace)
    start = host.start[calls]
    passes = append(np.sort(spans.start[spans.group == Role.BACKWARD]), INT_MAX)
    following = passes[np.searchsorted(passes, start)]
    calls, start, following = (column[following < INT_MAX] for column in (calls, start, following))
    in_closure = intervals.covered(closures, start, following) == following - start
    calls = calls[in_closure | (steps.at(following) == steps.at(start))]
    forward = intervals.of(host.start[calls], host.end[calls], np.full(len(calls), Role.FORWARD))
    series = _series(trace, forward, spans.start)

    # Evaluation precedes a backward pass too, but none of its gradients is ever computed.
    # So a series begins with the first call that holds an operator whose gradient was.
    used = host.sequence[marks[host.role[marks] == Role.BACKWARD]]
    if not len(calls) or (used < 0).all():
        return series
    numbered = np.flatnonzero(host.sequence >= 0)
    trains = tree.holds(trace.stop, numbered[np.isin(host.sequence[numbered], used)])[calls]
    if not trains.any():
        return series
    starts = append(np.sort(host.start[calls[trains]]), INT_MAX)
    return series._replace(start=starts[np.searchsorted(starts, series.start)])


def _series(trace: Trace, spans: Intervals, breaks: Ints) -> Intervals:
    """Join spans that follow each other in one step with none of the `breaks` between them."""
    start, end, role = intervals.merge(spans)
    first = run_starts(np.searchsorted(np.sort(breaks), start), steps_of(trace).at(start))
    return Intervals(start[first], end[np.roll(first, -1)], role[first])


@derived
def host_time_by_step(trace: Trace) -> dict[Role, Ints]:
    """For each stage that the trace has, and for Role.NONE, its time within each step."""
    found, steps = stages_of(trace), steps_of(trace)
    start, end = steps.start + found.delay[steps.thread], steps.end + found.delay[steps.thread]
    present = [role for role in STAGES if len(found.of(role).start)]
    times = {role: intervals.covered(found.of(role), start, end) for role in present}
    return times | {Role.NONE: end - start - intervals.covered(found.spans, start, end)}
