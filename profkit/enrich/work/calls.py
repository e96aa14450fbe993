"""Find the calls that do a trace's work."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from profkit.enrich.derived import derived
from profkit.enrich.shapes import (
    shapes,
)
from profkit.enrich.work.costs import MOST_WORK, modelled
from profkit.enrich.work.known import operators_of
from profkit.enrich.work.operators import WITH_FLOPS, Category
from profkit.model import tree
from profkit.model.arrays import (
    MISSING,
    Array,
    Floats,
    Ints,
    Mask,
    append,
    inverse,
    last_not_after,
    lookup,
    sum_by,
)
from profkit.model.details import Field
from profkit.model.kinds import Role, among
from profkit.model.trace import Part, Trace


class Calls(NamedTuple):
    """A row for each call that did work itself. No two rows share any time or work."""

    host: Ints  # its row; for an operator that a device reports, the row of what launched it
    name: Ints
    shape: Ints  # into `shapes(trace).distinct`
    category: Ints
    time_ns: Ints  # on the device, or on the host in a trace that has no device work
    kernels: Ints
    device: Ints  # -1 for the host
    crosses_bus: Mask  # it copies to or from another memory, so no roof applies
    flops: Ints  # MISSING where shapes cannot tell
    moved_bytes: Ints
    precision: Ints  # into PRECISIONS: what its arithmetic is done in
    assumed: Ints


@dataclass(frozen=True, eq=False)
class Work:
    calls: Calls
    of_device: Ints  # for each device event, its position in `calls`, or -1
    total_ns: int  # all the time that could be modelled
    host_count: int

    def by_host_row(self, values: Array) -> Floats:
        """A column of `calls` for each host row, and NaN where there is none."""
        known = (self.calls.host >= 0) & (values != MISSING) & ~np.isnan(values)
        rows = self.calls.host[known]
        sums = np.bincount(rows, values[known], self.host_count)
        return np.where(np.bincount(rows, minlength=self.host_count), sums, np.nan)

    @cached_property
    def flops(self) -> Floats:
        return self.by_host_row(self.calls.flops)

    @cached_property
    def moved_bytes(self) -> Floats:
        return self.by_host_row(self.calls.moved_bytes)

    @cached_property
    def time_ns(self) -> Ints:
        return sum_by(self.calls.host, self.calls.time_ns, self.host_count)


@derived
def work_of(trace: Trace) -> Work:
    operator = operators_of(trace).of_host
    if trace.has_device_work:
        rows, time, of_device = _on_device(trace)
    else:
        operator = np.where(is_wrapper(trace), -1, operator)
        (rows, time), of_device = _on_host(trace, operator), np.full(len(trace.device), -1)
    events = np.flatnonzero(of_device >= 0)
    kernel = np.full(len(rows), -1)  # the longest of each call
    events = events[np.argsort(trace.work_ns[events], kind="stable")]
    kernel[of_device[events]] = events
    far = among(trace.device.role, (Role.HOST_TO_DEVICE, Role.DEVICE_TO_HOST, Role.PEER_TO_PEER))
    calls = Calls(
        rows,
        trace.host.name[rows],
        shapes(trace).of_details[trace.host.details[rows]],
        np.maximum(operators_of(trace).category[rows], Category.OTHER),
        time,
        sum_by(of_device, trace.is_work, len(rows)),
        lookup(trace.device_number, kernel, -1),
        2 * sum_by(of_device, trace.work_ns * far, len(rows)) > time,
        *modelled(trace, rows, operator[rows], lookup(trace.device.name, kernel, 0)),
    )
    _take_stated(trace, calls, trace.host.details[rows])
    calls, of_device = _with_device_operators(trace, calls, of_device)
    if trace.part and trace.part.clips_work:
        is_cut = calls.time_ns < _whole_time_ns(trace.part, calls, of_device)
        calls.flops[is_cut] = calls.moved_bytes[is_cut] = MISSING
    total = trace.work_ns.sum() if trace.has_device_work else time.sum()
    return Work(calls, of_device, int(total), len(trace.host))


def _whole_time_ns(part: Part, calls: Calls, of_device: Ints) -> Ints:
    """What each call took before a window cut it. Nothing says how much of its work is left."""
    whole = work_of(part.whole)
    time = lookup(whole.time_ns, lookup(part.host_rows, calls.host, -1), 0)
    events = np.flatnonzero(of_device >= 0)
    of_whole = whole.of_device[part.device_rows[events]]
    time[of_device[events]] = lookup(whole.calls.time_ns, of_whole, 0)
    return time


def _states_work(trace: Trace) -> Array:
    """Which device events are operators that come with XLA's own figures."""
    stated = np.array(["flops" in one or "moved_bytes" in one for one in trace.details])
    found: Array = stated[trace.device.details] & trace.is_work
    return found


def _on_device(trace: Trace) -> tuple[Ints, Ints, Ints]:
    """A kernel, copy or fill belongs to the innermost operator around its launch."""
    owner = lookup(trace.operator_of, trace.device.owner, -1)
    owner[~trace.is_work | _states_work(trace)] = -1
    rows = np.flatnonzero(sum_by(owner, trace.is_work, len(trace.host)))
    of_device = inverse(rows, len(trace.host))[owner]
    return rows, sum_by(of_device, trace.work_ns, len(rows)), of_device


def _has_rule(trace: Trace, operator: Ints) -> Mask:
    rules = [one.rule is not None for one in operators_of(trace).distinct]
    return np.array([*rules, False])[operator]


@derived
def is_wrapper(trace: Trace) -> Mask:
    """It leaves its work to an operator of its kind, as `relu` does to `clamp_min`."""
    known = operators_of(trace)
    rows = np.flatnonzero(_has_rule(trace, known.of_host))
    category = known.category[rows]
    category[among(category, WITH_FLOPS)] = Category.MATMUL
    later = last_not_after(category, -rows, category, -rows - 1)
    found = np.zeros(len(trace.host), bool)
    found[rows] = lookup(rows, later, len(trace.host)) < trace.stop[rows]
    return found


def _on_host(trace: Trace, operator: Ints) -> tuple[Ints, Ints]:
    """A modelled call also has the time of the operators inside it that are not modelled."""
    has_rule = _has_rule(trace, operator)
    inside = np.flatnonzero(trace.operator_of >= 0)
    owner = tree.nearest(trace.host.parent, has_rule)[inside]
    owner = np.where(owner >= 0, owner, trace.operator_of[inside])
    time = sum_by(owner, trace.cpu_self_ns[inside], len(trace.host))
    rows = np.flatnonzero(has_rule | (time > 0))
    return rows, time[rows]


def _stated(trace: Trace, details: Ints, key: Field) -> Ints:
    numbers = trace.detail_numbers(details, key)
    is_sound = (numbers > 0) & (numbers < MOST_WORK)
    return np.where(is_sound, np.where(is_sound, numbers, 0).astype(np.int64), MISSING)


def _take_stated(trace: Trace, calls: Calls, details: Ints) -> None:
    """A compiler's own figures fill in what shapes cannot tell."""
    columns: dict[Field, Ints] = {"flops": calls.flops, "moved_bytes": calls.moved_bytes}
    for key, column in columns.items():
        unknown = column == MISSING
        column[unknown] = _stated(trace, details[unknown], key)


def _with_device_operators(trace: Trace, calls: Calls, of_device: Ints) -> tuple[Calls, Ints]:
    rows = np.flatnonzero(_states_work(trace))
    if not len(rows):
        return calls, of_device
    events, nothing = trace.device.take(rows), np.zeros(len(rows), np.int8)
    own = Calls(
        trace.charged_to[rows],
        events.name,
        shapes(trace).of_details[events.details],
        nothing,
        events.duration,
        nothing + 1,
        trace.device_number[rows],
        nothing > 0,
        _stated(trace, events.details, "flops"),
        _stated(trace, events.details, "moved_bytes"),
        nothing,
        nothing,
    )
    of_device[rows] = len(calls.host) + np.arange(len(rows))
    return Calls(*map(append, calls, own)), of_device
