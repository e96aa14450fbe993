"""Time in each stage of training."""

import numpy as np

from profkit.analysis.views import Request
from profkit.enrich.launches import launches
from profkit.enrich.stages import Stages, host_time_by_step, stages_of
from profkit.enrich.steps import steps_of
from profkit.model import intervals
from profkit.model.arrays import Array, Ints, append, objects, sum_by
from profkit.model.groups import percent
from profkit.model.kinds import Role
from profkit.model.table import Table, measured
from profkit.model.trace import Trace

OTHER = "(other)"


def stages(trace: Trace, request: Request) -> Table:
    found, marked, (launched, thread, _) = stages_of(trace), steps_of(trace), launches(trace)
    by_step = host_time_by_step(trace)
    roles = list(by_step)
    role_of_work = found.at(trace, trace.charged_to, launched)
    position = np.array([roles.index(r) if r in roles else len(roles) - 1 for r in Role])
    step_ns = marked.end - marked.start
    columns: dict[str, Array] = {}
    if request.group_by:
        steps, step = len(marked), marked.at(launched, thread)
        row = np.where(step >= 0, step * len(roles) + position[role_of_work], -1)
        columns["step"] = np.repeat(marked.number, len(roles))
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
    notes = ["The trace has no steps."] if request.group_by and not len(steps_of(trace)) else []
    if found.forward_inferred:
        notes.append("Forward is inferred: it is the operators that ran before a backward pass.")
    if intervals.length(found.spans) > intervals.length(intervals.of(*found.spans[:2])):
        notes.append("Stages ran at once on several threads, so their shares add up to over 100%.")
    return notes
