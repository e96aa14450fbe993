"""Time in each stage of training: as the trace marks it, or inferred from its operators."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from profkit.analysis.groups import percent
from profkit.analysis.views import Request
from profkit.model import intervals, tree
from profkit.model.arrays import (
    INT_MAX,
    Array,
    Ints,
    Mask,
    append,
    find,
    lookup,
    objects,
    run_starts,
    sum_by,
)
from profkit.model.intervals import Intervals
from profkit.model.kinds import STAGES, Kind, Role, among
from profkit.model.table import Table, measured
from profkit.model.trace import Trace

OTHER = "(other)"
# Where stages on different threads overlap, work from a third thread goes to the first of these.
_PRECEDENCE = (Role.BACKWARD, Role.OPTIMIZATION, Role.FORWARD, Role.DATALOADER)


class Stages(NamedTuple):
    spans: Intervals  # merged, with the role as the group
    marks: Ints  # the host rows that say which stage they are, outermost only
    forward_inferred: bool
    delay: Ints  # for each thread, and last for none: how much later its spans are than its events

    def of(self, role: Role) -> Intervals:
        return self.spans.take(self.spans.group == role)

    def at(self, trace: Trace, rows: Ints, time: Ints) -> Ints:
        """The stage above each host row (-1 for none), else the one running at its time."""
        role = np.zeros(len(time), np.int8)
        time = time + self.delay[lookup(trace.host.thread, rows, -1)]
        for stage in reversed(_PRECEDENCE):
            role[intervals.covered(self.of(stage), time, time + 1) > 0] = stage
        mark = lookup(self.marks, np.searchsorted(self.marks, rows, "right") - 1, -1)
        inside = rows < lookup(trace.stop, mark, -1)
        return np.where(inside, lookup(trace.host.role, mark, 0), role)


def _delays(trace: Trace) -> Ints:
    """Processes that each run steps have stages of their own, so they are laid end to end."""
    delay = np.zeros(len(trace.process_of), np.int64)
    if trace.steps_overlap:
        stepping = np.unique(trace.process_of[trace.host.thread[trace.steps]])
        delay += np.maximum(find(stepping, trace.process_of), 0)
    return delay * (trace.span.end - trace.span.start + 1)


def find_stages(trace: Trace) -> Stages:
    host, delay = trace.host, _delays(trace)
    if delay.any():
        later = delay[host.thread]
        host = replace(host, start=host.start + later, end=host.end + later)
        trace = replace(trace, host=host)
    marks, updates = _open_closures(trace, np.flatnonzero(among(host.role, STAGES)))
    marks = marks[tree.outermost(marks, np.zeros_like(marks), trace.stop)]
    marked = intervals.of(host.start[marks], host.end[marks], host.role[marks])
    spans = intervals.join(marked, updates)
    if host.is_a(Kind.STAGE).any() or not len(marks):
        return Stages(intervals.merge(spans), marks, False, delay)

    # Only single operators are known to be backward. A stage runs from the first of an unbroken
    # series to the last, and what the program calls before it in the step is the forward pass.
    main = host.thread[trace.steps if len(trace.steps) else marks[np.argmin(marked.group)]]
    calls = np.flatnonzero(trace.is_operator & np.isin(host.thread, main))
    calls = calls[lookup(trace.operator_of, host.parent[calls], -1) < 0]
    calls = calls[intervals.covered(spans, host.start[calls], host.start[calls] + 1) == 0]
    backward = spans.group == Role.BACKWARD
    backward[: len(marks)] &= trace.is_operator[marks]
    others = np.concatenate([spans.start[~backward], host.start[calls]])
    parts = [spans, _series(trace, spans.take(backward), others)]
    inferred = not (spans.group == Role.FORWARD).any()
    if inferred:
        calls = calls[
            _precedes(trace, host.start[calls], spans.start[spans.group == Role.BACKWARD])
        ]
        forward = intervals.of(
            host.start[calls], host.end[calls], np.full(len(calls), Role.FORWARD)
        )
        parts.append(_series(trace, forward, spans.start))
    return Stages(intervals.union(*parts), marks, inferred and len(calls) > 0, delay)


def _open_closures(trace: Trace, marks: Ints) -> tuple[Ints, Intervals]:
    """An optimizer that is given a closure runs both passes, and only then updates the weights."""
    host = trace.host
    backward = marks[host.role[marks] == Role.BACKWARD]
    backward = backward[np.argsort(host.end[backward])]
    last = lookup(backward, np.searchsorted(host.end[backward], host.end[marks]) - 1, -1)
    holds = lookup(host.start, last, -INT_MAX) > host.start[marks]
    holds &= host.role[marks] == Role.OPTIMIZATION
    rows = marks[holds]
    return marks[~holds], intervals.of(host.end[last[holds]], host.end[rows], host.role[rows])


def _precedes(trace: Trace, time: Ints, later: Ints) -> Mask:
    """Whether one of the `later` times is still to come in the same step."""
    later = append(np.sort(later), INT_MAX)
    following = later[np.searchsorted(later, time)]
    precedes: Mask = (following < INT_MAX) & (trace.step_at(following) == trace.step_at(time))
    return precedes


def _series(trace: Trace, spans: Intervals, breaks: Ints) -> Intervals:
    """Join spans that follow each other in one step with none of the `breaks` between them."""
    start, end, role = intervals.merge(spans)
    first = run_starts(np.searchsorted(np.sort(breaks), start), trace.step_at(start))
    return Intervals(start[first], end[np.roll(first, -1)], role[first])


def host_time_by_step(trace: Trace, found: Stages) -> dict[Role, Ints]:
    """For each stage that the trace has, and for Role.NONE, its time within each step."""
    steps = trace.host.take(trace.steps)
    start, end = steps.start + found.delay[steps.thread], steps.end + found.delay[steps.thread]
    present = [role for role in STAGES if len(found.of(role).start)]
    times = {role: intervals.covered(found.of(role), start, end) for role in present}
    return times | {Role.NONE: end - start - intervals.covered(found.spans, start, end)}


def stages(trace: Trace, request: Request) -> Table:
    found, host = find_stages(trace), trace.host
    by_step = host_time_by_step(trace, found)
    roles = list(by_step)
    role_of_work = found.at(trace, trace.device.launch, trace.launch_time)
    position = np.array([roles.index(r) if r in roles else len(roles) - 1 for r in Role])
    step_ns = host.duration[trace.steps]
    columns: dict[str, Array] = {}
    if request.group_by:
        steps, step = len(trace.steps), trace.step_of_device_event
        row = np.where(step >= 0, step * len(roles) + position[role_of_work], -1)
        columns["step"] = np.repeat(trace.step_numbers, len(roles))
        host_ns, whole = np.stack(list(by_step.values()), 1).ravel(), np.repeat(step_ns, len(roles))
    else:
        steps, row = 1, position[role_of_work]
        start, end = trace.span
        outside = end - start - intervals.length(intervals.of(*found.spans[:2]))
        other = by_step[Role.NONE].sum() if len(step_ns) else outside
        host_ns = append(intervals.total(found.spans, len(Role))[roles[:-1]], other)
        whole = np.array(step_ns.sum() if len(step_ns) else end - start)

    def work(time: Ints) -> Ints:
        return measured(sum_by(row, time, len(host_ns)), trace.has_device_work)

    columns["name"] = np.tile(objects(r.name.title() if r else OTHER for r in roles), steps)
    columns |= {"host_ns": host_ns, "host_pct": percent(host_ns, whole)}
    if not request.group_by:
        columns["per_step_ns"] = measured(host_ns // max(len(step_ns), 1), len(step_ns) > 0)
    gpu = work(trace.kernel_ns)
    columns |= {
        "gpu_total_ns": gpu,
        "gpu_pct": percent(gpu),
        "device_total_ns": work(trace.work_ns),
    }
    table = Table("stages", "Stages", columns, notes=_notes(trace, found, request), limit=None)
    table.bar = "host_pct"
    table.remainders = int(not request.group_by)
    return table if len(roles) > 1 else table.where(np.zeros(len(table), bool))


def _notes(trace: Trace, found: Stages, request: Request) -> list[str]:
    if not len(found.spans.start):
        return ["The trace has no stages, and no loader, autograd or optimizer events."]
    notes = ["The trace has no steps."] if request.group_by and not len(trace.steps) else []
    if found.forward_inferred:
        notes.append("Forward is inferred: it is the operators that ran before a backward pass.")
    if intervals.length(found.spans) > intervals.length(intervals.of(*found.spans[:2])):
        notes.append("Stages ran at once on several threads, so their shares add up to over 100%.")
    return notes
