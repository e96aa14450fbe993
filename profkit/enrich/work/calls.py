"""Find the calls that do a trace's work, and model each distinct one once."""

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from profkit.enrich.derived import derived
from profkit.enrich.names import LONGEST_NAME
from profkit.enrich.shapes import (
    DTYPE_NAMES,
    DType,
    Inputs,
    Tensor,
    dtype_named,
    outputs_in,
    shapes,
)
from profkit.enrich.work import traffic
from profkit.enrich.work.call import Call, Cost, UntoldError
from profkit.enrich.work.operators import WITH_FLOPS, Category, Operator, operator_named
from profkit.model import tree
from profkit.model.arrays import (
    CACHE_SIZE,
    MISSING,
    Array,
    Floats,
    Interner,
    Ints,
    Mask,
    append,
    inverse,
    last_not_after,
    lookup,
    sum_by,
)
from profkit.model.details import Field
from profkit.model.groups import Groups
from profkit.model.kinds import Kind, Role, among
from profkit.model.trace import Trace

PRECISIONS = (None, "tf32", *DTYPE_NAMES)

_MOST_WORK = 2**62  # More is absurd, and would overflow a column.
_TF32 = re.compile(r"[tx]f32|tensorop_s1688|_S_MX_")
_KERNEL_DTYPE = re.compile(
    r"(?i:(?<![a-z])(bf(?:loat)?16|f(?:p|loat)16|half|double))|OpaqueType<(\d)|<(float)[,>]"
)
_BY_SIZE = {"1": "uint8", "2": "float16", "4": "float32", "8": "float64"}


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


class Operators(NamedTuple):
    """What the names of a trace's operators mean."""

    distinct: list[Operator]
    of_host: Ints  # for each host row, its position in `distinct`, or -1

    def column(self, values: list[object], default: object) -> Array:
        """For each host row, from one value for each of `distinct`."""
        return np.array([*values, default], np.int8)[self.of_host]

    @property
    def category(self) -> Ints:
        """-1 for an event that is no known operator."""
        return self.column([one.category for one in self.distinct], -1)


@derived
def operators_of(trace: Trace) -> Operators:
    host, distinct = trace.host, Interner[Operator | None]({None: 0})
    is_operator = host.is_a(Kind.OPERATOR)
    used = np.flatnonzero(np.bincount(host.name[is_operator]))
    position = np.full(len(trace.names), -1, np.int16)
    names = trace.text(used)
    spelling = trace.info.producer, any(name.startswith("aten::") for name in names)
    position[used] = distinct.numbers(operator_named(name, *spelling) for name in names) - 1
    return Operators(list(filter(None, distinct)), np.where(is_operator, position[host.name], -1))


@derived
def work_of(trace: Trace) -> Work:
    operator = operators_of(trace).of_host
    if trace.has_device_work:
        rows, time, of_device = _on_device(trace)
    else:
        operator = np.where(_is_wrapper(trace), -1, operator)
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
        *_modelled(trace, rows, operator[rows], lookup(trace.device.name, kernel, 0)),
    )
    _take_stated(trace, calls, trace.host.details[rows])
    calls, of_device = _with_device_operators(trace, calls, of_device)
    total = trace.work_ns.sum() if trace.has_device_work else time.sum()
    return Work(calls, of_device, int(total), len(trace.host))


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


def _is_wrapper(trace: Trace) -> Mask:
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


def _modelled(trace: Trace, rows: Ints, operator: Ints, kernel_name: Ints) -> tuple[Ints, ...]:
    host, known, (distinct, of_details) = trace.host, operators_of(trace), shapes(trace)
    category, shape = known.category[rows], of_details[host.details[rows]]
    has_flops = among(category, WITH_FLOPS)
    # Of two nested calls that both have FLOPs, the outer one only prepares the inner one.
    nested = rows[has_flops]
    operator[np.flatnonzero(has_flops)[:-1][nested[1:] < trace.stop[nested[:-1]]]] = -1

    is_convolution = (category == Category.CONVOLUTION) & (operator >= 0)
    around, parts, following = np.zeros((3, len(rows)), np.int64)
    if is_convolution.any():
        found = _around_convolutions(trace, rows[is_convolution])
        around[is_convolution], parts[is_convolution], following[is_convolution] = found
    outputs = np.array(["output_shapes" in one for one in trace.details])[host.details[rows]]
    outputs = host.details[rows] * outputs
    told = Interner[tuple[DType | None, bool]]()
    by_name = np.zeros(len(trace.names), np.int32)
    used = np.flatnonzero(np.bincount(kernel_name))
    by_name[used] = told.numbers(map(_told_by_kernel, trace.text(used)))
    kernels = list(told)

    keys = operator + 1, shape, around, parts, following, outputs, by_name[kernel_name]
    groups, results = Groups(*keys), []
    for one, own, outer, count, later, output, kernel in zip(
        *(key[groups.example].tolist() for key in keys), strict=True
    ):
        dtype, is_tf32 = kernels[kernel]
        meaning = known.distinct[one - 1] if one else Operator(Category.OTHER)
        recorded = outputs_in(trace.details[output])
        call = Call(distinct[own], meaning.is_in_place, distinct[outer], recorded)
        call.following, call.kernel_dtype = _activation(distinct[later]), dtype
        flops, moved, dtype = _cost(meaning, call, max(count, 1)) or (None, MISSING, None)
        precision = dtype and ("tf32" if is_tf32 and dtype.name == "float32" else dtype.name)
        assumed = call.assumed if moved != MISSING else 0
        results.append(
            (MISSING if flops is None else flops, moved, PRECISIONS.index(precision), assumed)
        )
    table = np.array(results, np.int64).reshape(-1, 4)
    amounts, codes = table[:, :2].T, table[:, 2:].T.astype(np.int8)
    return *amounts[:, groups.of_row], *codes[:, groups.of_row]


def _cost(operator: Operator, call: Call, parts: int) -> Cost | None:
    """A convolution that runs group by group has the work of one of its `parts`."""
    rule = operator.rule
    if call.outputs and operator.category not in (*WITH_FLOPS, Category.INDEXING, Category.OTHER):
        rule = traffic.inputs_and_outputs
    if rule is None or not call.inputs.arguments:
        return None
    try:
        flops, moved, dtype = rule(call)
    except UntoldError:
        return None
    if not 0 <= (flops or 0) < _MOST_WORK or not 0 <= moved < _MOST_WORK:
        return None
    return Cost(flops and flops // parts, moved // parts, dtype)


def _around_convolutions(trace: Trace, rows: Ints) -> tuple[Ints, Ints, Ints]:
    """For each: the shapes of the call that has its arguments, the number of calls of its name
    in that one, and the shapes of the next operator that may take its output."""
    host, known, (distinct, of_details) = trace.host, operators_of(trace), shapes(trace)
    holds = known.column([one.holds_arguments for one in known.distinct], False) > 0
    around = tree.nearest(host.parent, holds)[rows]
    siblings = Groups(np.where(around >= 0, around, rows), host.name[rows])
    shape = of_details[host.details]
    around_shape = lookup(shape, around, 0)

    # An output has the batch of the input and the channels of the weight.
    kinds = Interner[tuple[int, ...] | None]({None: 0})
    takes = kinds.numbers(
        (len(t.dims), *t.dims[:2]) if (t := _activation(inputs)) else None for inputs in distinct
    )[shape]
    gives = kinds.numbers(map(_output_kind, distinct))[
        np.where(around >= 0, around_shape, shape[rows])
    ]
    users = np.flatnonzero(takes)
    after = trace.stop[np.where(around >= 0, around, rows)]
    user = lookup(users, last_not_after(takes[users], -users, gives, -after), -1)
    is_near = (
        (user >= 0)
        & (user <= append(rows[1:], len(host)))
        & (host.thread[user] == host.thread[rows])
    )
    return around_shape, siblings.sizes[siblings.of_row], np.where(is_near, shape[user], 0)


def _activation(inputs: Inputs) -> Tensor | None:
    found = Call(inputs).tensors(0, "x", "input")
    return found[0] if len(found) == 1 and len(found[0].dims) > 2 else None


def _output_kind(inputs: Inputs) -> tuple[int, ...] | None:
    source, weight = _activation(inputs), Call(inputs).tensors(1, "filter")
    return (len(source.dims), source.dims[0], *weight[0].dims[:1]) if source and weight else None


@lru_cache(CACHE_SIZE)
def _told_by_kernel(name: str) -> tuple[DType | None, bool]:
    """The type of its operands, and whether it rounds them to TF32."""
    found = _KERNEL_DTYPE.search(name[:LONGEST_NAME])
    spelling = found and (found[1] or found[3] or _BY_SIZE.get(found[2]))
    return dtype_named(spelling) if spelling else None, bool(_TF32.search(name[:LONGEST_NAME]))


def _stated(trace: Trace, details: Ints, key: Field) -> Ints:
    numbers = trace.detail_numbers(details, key)
    is_sound = (numbers > 0) & (numbers < _MOST_WORK)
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
