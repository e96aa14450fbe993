"""One rank's collective calls: when each ran, what it was, and how long it held up the work."""

import re
from typing import NamedTuple

import numpy as np

from profkit.enrich.device_time import communicates, compute, host_transfers
from profkit.enrich.launches import launches
from profkit.enrich.names import function_of
from profkit.enrich.shapes import MOST_ELEMENTS, Inputs, dtype_named, shapes
from profkit.enrich.steps import Steps
from profkit.model import intervals
from profkit.model.arrays import Interner, Ints, Mask, append, lookup
from profkit.model.details import Details
from profkit.model.events import Slices
from profkit.model.groups import Groups
from profkit.model.kinds import Kind, Repair
from profkit.model.trace import Trace

POINT_TO_POINT = {"send": 1, "recv": 2, "send_recv": 3}
"""With a bit for each direction."""
ROOTED = ("broadcast", "reduce", "gather", "scatter")
"""A rank may leave these before another has come."""

# The first whose letters are in a name wins, so each stands before those that it contains.
_OPERATIONS = (
    *("reduce_scatter", "all_reduce", "all_gather", "all_to_all", "barrier"),
    *ROOTED,
    *reversed(POINT_TO_POINT),
)


class Signature(NamedTuple):
    operation: str
    group: str | None = None
    members: str | None = None  # as the producer lists them, which may be cut short
    group_size: int | None = None
    peer: int | None = None


class Calls(NamedTuple):
    """In order of start. Times count from the rank's own start, so its clock cannot matter."""

    signatures: list[Signature]
    signature: Ints
    start: Ints
    end: Ints
    step: Ints  # the position of the step that launched it, or -1
    size: Ints  # the bytes that this rank put in, or -1
    exposed: Ints  # its time with no computing beside it; what calls share goes to the first
    on_device: bool


def calls_of(trace: Trace, steps: Steps) -> Calls:
    kernels, transfers = np.flatnonzero(communicates(trace)), host_transfers(trace)
    kernels = kernels[_is_whole(trace, trace.device.take(kernels))]
    transfers = transfers[_is_whole(trace, trace.host.take(transfers))]
    device, host = trace.device.take(kernels), trace.host.take(transfers)
    start, end, name, details = (
        append(vars(device)[key], vars(host)[key]) for key in ("start", "end", "name", "details")
    )
    launched, thread, _ = launches(trace)
    step = steps.at(append(launched[kernels], host.start), append(thread[kernels], host.thread))
    signatures, signature, size = _describe(
        trace, name, details, append(trace.charged_to[kernels], host.parent)
    )
    order = np.argsort(start, kind="stable")
    start, end = start[order], end[order]
    alone_from = np.clip(append(start[:1], np.maximum.accumulate(end)[:-1]), start, end)
    exposed = end - alone_from - intervals.covered(compute(trace.whole), alone_from, end)
    return Calls(
        signatures,
        signature[order],
        start - trace.origin,
        end - trace.origin,
        step[order].astype(np.int32),
        size[order],
        exposed,
        len(kernels) > 0,
    )


def _is_whole(trace: Trace, events: Slices) -> Mask:
    """A call that was cut off would pass for that of a rank that came late."""
    whole: Mask = events.repair == Repair.NONE
    if trace.window:
        whole &= (events.start != trace.window.start) & (events.end != trace.window.end)
    return whole


def _describe(
    trace: Trace, name: Ints, details: Ints, above: Ints
) -> tuple[list[Signature], Ints, Ints]:
    """A kernel may not describe itself, so the two collective events above its launch are read."""
    host, collective = trace.host, trace.collective_of
    inner = lookup(collective, above, -1)
    outer = lookup(collective, lookup(host.parent, inner, -1), -1)
    names = lookup(host.name, inner, 0), name
    facts = details, lookup(host.details, inner, 0), lookup(host.details, outer, 0)
    groups, by_operator = Groups(*names, *facts), lookup(host.kind, inner, -1) == Kind.OPERATOR
    signatures, numbers, sizes = Interner[Signature](), [], []
    for row in groups.example.tolist():
        known = [trace.details[column[row]] for column in facts]
        stated = known[2] | known[1] | known[0]
        texts = [str(stated.get("collective", "")), *(trace.names[n[row]] for n in names)]
        numbers.append(signatures[_signature(texts, stated)])
        recorded = (shapes(trace).of(column[row]) for column in facts)
        inputs = next((one for one in recorded if one.arguments), Inputs())
        sizes.append(_size(stated, inputs, bool(by_operator[row])))
    size = np.array([size if size < MOST_ELEMENTS else -1 for size in sizes], np.int64)
    return list(signatures), np.array(numbers, np.int32)[groups.of_row], size[groups.of_row]


def _signature(names: list[str], stated: Details) -> Signature:
    plain = (
        name.lower().replace("cross_device_", "all").replace("all2", "allto") for name in names
    )
    letters = (re.sub("[^a-z]", "", name) for name in plain)
    known = (one for text in letters for one in _OPERATIONS if one.replace("_", "") in text)
    operation = next(known, None) or function_of(next(filter(None, names), ""))
    group, members = (stated.get(key) for key in ("group", "group_ranks"))
    return Signature(
        operation,
        None if group is None else str(group),
        None if members in (None, "[]", []) else str(members),
        _count(stated.get("group_size")) or None,
        _count(stated.get("destination_rank" if operation == "send" else "source_rank")),
    )


def _count(value: object) -> int | None:
    return value if isinstance(value, int) and 0 <= value < MOST_ELEMENTS else None


def _size(stated: Details, inputs: Inputs, by_operator: bool) -> int:
    """In bytes, or -1. An operator also lists its output and its buffers, after what it sends."""
    count = _count(stated.get("elements_in")) or _count(stated.get("elements_out"))
    dtype = dtype_named(str(stated.get("dtype")))
    if not count or not dtype:
        sent = [argument for argument in inputs.arguments if argument.tensors]
        inputs = Inputs(tuple(sent[:1] if by_operator else sent))
        count, dtype = inputs.elements, next((tensor.dtype for tensor in inputs.tensors), None)
    return count * dtype.bytes if count and dtype else -1
