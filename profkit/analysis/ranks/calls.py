"""One rank's collective calls: when each ran, what it was, and how long it held up the work."""

import math
import re
from typing import Any, NamedTuple

import numpy as np

from profkit.analysis.groups import Groups
from profkit.model import intervals, tree
from profkit.model.arrays import Interner, Ints, Mask, append, lookup
from profkit.model.events import Slices
from profkit.model.intervals import Intervals
from profkit.model.kinds import WORK_KINDS, Kind, Repair, Role
from profkit.model.trace import Details, Trace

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
_ONLY_QUEUES = re.compile(r"[nrxh]ccl:|c10d::")
_ELEMENT_BYTES = (
    (r"complex.?(?:double|128)", 16),
    (r"complex|double|long|64", 8),
    (r"float8|fp8|int8|char|byte|bool", 1),
    (r"16|half|short", 2),
    (r"float|int|32", 4),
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


def host_transfers(trace: Trace) -> Ints:
    """The host rows that last as long as a collective does, as gloo's do and NCCL's do not."""
    host = trace.host
    rows = np.flatnonzero(host.is_a(Kind.COMMUNICATION))
    if not len(rows) and not len(_kernels(trace)):
        rows = np.flatnonzero(host.role == Role.COLLECTIVE)
    rows = rows[~trace.name_matches(host.name[rows], _ONLY_QUEUES.match)]
    rows = rows[tree.outermost(rows, np.zeros_like(rows), trace.stop)]
    kernels = _kernels(trace)
    launched = tree.subtree_sums(trace.stop, trace.device.launch[kernels], np.ones_like(kernels))
    transfers: Ints = rows[launched[rows] == 0]
    return transfers


def _kernels(trace: Trace) -> Ints:
    return np.flatnonzero(trace.device.is_a(Kind.KERNEL) & (trace.device.role == Role.COLLECTIVE))


def computing(trace: Trace) -> Intervals:
    """When the rank did other work: on the device, and on the host unless a device communicates."""
    host, device = trace.host, trace.device
    work = device.is_a(*WORK_KINDS) & (device.role != Role.COLLECTIVE)
    spans = intervals.of(device.start[work], device.end[work])
    if len(_kernels(trace)):
        return intervals.merge(spans)
    # An operator that is around a collective waits for it, and one inside is part of it.
    collective = host.role == Role.COLLECTIVE
    rows = np.flatnonzero(collective)
    around = tree.subtree_sums(trace.stop, rows, np.ones_like(rows)) > 0
    work = trace.is_operator & ~around & (tree.nearest(host.parent, collective) < 0)
    return intervals.union(spans, intervals.of(host.start[work], host.end[work]))


def calls_of(trace: Trace, compute: Intervals) -> Calls:
    kernels, transfers = _kernels(trace), host_transfers(trace)
    kernels = kernels[_is_whole(trace, trace.device.take(kernels))]
    transfers = transfers[_is_whole(trace, trace.host.take(transfers))]
    device, host = trace.device.take(kernels), trace.host.take(transfers)
    start, end, name, details = (
        append(vars(device)[key], vars(host)[key]) for key in ("start", "end", "name", "details")
    )
    step = trace.step_at(append(trace.launch_time[kernels], host.start))
    signatures, signature, size = _describe(
        trace, name, details, append(device.launch, host.parent)
    )
    order = np.argsort(start, kind="stable")
    start, end = start[order], end[order]
    alone_from = np.clip(append(start[:1], np.maximum.accumulate(end)[:-1]), start, end)
    exposed = end - alone_from - intervals.covered(compute, alone_from, end)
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
    """What a kernel does not say of itself, the two collective events above its launch may."""
    host = trace.host
    collective = tree.nearest(host.parent, host.role == Role.COLLECTIVE)
    inner = lookup(collective, above, -1)
    outer = lookup(collective, lookup(host.parent, inner, -1), -1)
    names = lookup(host.name, inner, 0), name
    facts = details, lookup(host.details, inner, 0), lookup(host.details, outer, 0)
    groups = Groups(*names, *facts)
    signatures, numbers, sizes = Interner[Signature](), [], []
    for row in groups.example.tolist():
        known = [trace.details[column[row]] for column in facts]
        stated = known[2] | known[1] | known[0]
        texts = [str(stated.get("collective", "")), *(trace.names[n[row]] for n in names)]
        numbers.append(signatures[_signature(texts, stated)])
        sizes.append(_size(stated))
    size = np.array([size if size < 2**60 else -1 for size in sizes], np.int64)
    return list(signatures), np.array(numbers, np.int32)[groups.of_row], size[groups.of_row]


def _signature(names: list[str], stated: Details) -> Signature:
    letters = (re.sub("[^a-z]", "", name.lower()) for name in names)
    known = (one for text in letters for one in _OPERATIONS if one.replace("_", "") in text)
    operation = next(known, None) or next(filter(None, names), "").partition("(")[0]
    group, members = (stated.get(key) for key in ("group", "group_ranks"))
    return Signature(
        operation,
        None if group is None else str(group),
        None if members in (None, "[]", []) else str(members),
        _count(stated.get("group_size")) or None,
        _count(stated.get("destination_rank" if operation == "send" else "source_rank")),
    )


def _count(value: object) -> int | None:
    return value if isinstance(value, int) and 0 <= value < 2**60 else None


def _size(stated: Details) -> int:
    count = _count(stated.get("elements_in")) or _count(stated.get("elements_out"))
    dtype, dtypes = stated.get("dtype"), stated.get("dtypes")
    if not count or not dtype:
        count = elements(stated.get("shapes"))
        dtype = dtypes[0] if isinstance(dtypes, list) and dtypes else ""
    widths = (width for pattern, width in _ELEMENT_BYTES if re.search(pattern, str(dtype).lower()))
    return count * next(widths, 0) or -1


def elements(shapes: Any) -> int:
    """The elements of all the tensors in a list of shapes, or of lists of shapes."""
    count, open_lists = 0, [shapes]
    while open_lists:
        if isinstance(item := open_lists.pop(), list) and item:
            if all(isinstance(extent, int) for extent in item):
                count += max(math.prod(item), 0)
            else:
                open_lists += item
    return min(count, 2**60)
