"""Apply the rules of the work model, once for each distinct call."""

import re
from functools import lru_cache

import numpy as np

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
from profkit.enrich.work.known import operators_of
from profkit.enrich.work.operators import WITH_FLOPS, Category, Operator
from profkit.model import tree
from profkit.model.arrays import (
    CACHE_SIZE,
    MISSING,
    Interner,
    Ints,
    append,
    last_not_after,
    lookup,
)
from profkit.model.groups import Groups
from profkit.model.kinds import among
from profkit.model.trace import Trace

PRECISIONS = (None, "tf32", *DTYPE_NAMES)

MOST_WORK = 2**62  # More is absurd, and would overflow a column.
_TF32 = re.compile(r"[tx]f32|tensorop_s1688|_S_MX_")
_KERNEL_DTYPE = re.compile(
    r"(?i:(?<![a-z])(bf(?:loat)?16|f(?:p|loat)16|half|double))|OpaqueType<(\d)|<(float)[,>]"
)
_BY_SIZE = {"1": "uint8", "2": "float16", "4": "float32", "8": "float64"}


def modelled(trace: Trace, rows: Ints, operator: Ints, kernel_name: Ints) -> tuple[Ints, ...]:
    """The FLOPs, bytes, precision and assumptions of calls, each with its longest kernel."""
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
    of_kernel = trace.name_codes(kernel_name, lambda name: told[_told_by_kernel(name)])
    kernels = list(told)

    keys = operator + 1, shape, around, parts, following, outputs, of_kernel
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
    if flops and dtype and dtype.name.startswith("complex"):
        flops *= 4  # real multiplications for each complex one
    if not 0 <= (flops or 0) < MOST_WORK or not 0 <= moved < MOST_WORK:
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
