"""From a reader's unordered events to the event tree: repairs, nesting and launch links."""

import re

import numpy as np

from profkit.model import repair, tree
from profkit.model.arrays import INT_MIN, Ints, find, inverse, last_not_after, lookup, sort_order
from profkit.model.events import HostEvents
from profkit.model.kinds import LEAF_KINDS, Kind, Role
from profkit.model.trace import Trace

_COLLECTIVE_KERNEL = re.compile(r"[nrx]ccl|msccl", re.IGNORECASE)
_COPY_DIRECTIONS = {  # A is a CUDA array, which lies on the device
    Role.HOST_TO_DEVICE: re.compile(r"H(?:to|To|2)[DA]|HostToDevice"),
    Role.DEVICE_TO_HOST: re.compile(r"[DA](?:to|To|2)H|DeviceToHost"),
    Role.DEVICE_TO_DEVICE: re.compile(r"[DA](?:to|To|2)[DA]|DeviceToDevice"),
    Role.PEER_TO_PEER: re.compile(r"P(?:to|To|2)P|Peer"),
    Role.HOST_TO_HOST: re.compile(r"H(?:to|To|2)H|HostToHost"),
}
_SLICE_KINDS = (Kind.STAGE, Kind.PHASE, Kind.RANGE, Kind.INTERNAL, Kind.COMMUNICATION)


def assemble(
    trace: Trace,
    *,
    stored_tree: bool = False,
    children_first: bool = False,
    external_id: Ints | None = None,
    clock_zero: int = 0,
) -> Trace:
    """Finish `trace` in place, and return it.

    With `stored_tree`, the reader has set `parent` on host and memory events. Otherwise they
    nest by time, and `children_first` says which of two equal spans the producer writes first.
    A device event with no `launch` is linked by its correlation id. `external_id` has one value
    for each host event, which an operator shares with the runtime calls that it made.
    `clock_zero` is the time that the producer writes when it has none.
    """
    device, memory = trace.device, trace.memory
    _give_device_roles(trace)
    repair.move_lost_host_times(trace, clock_zero)
    repair.mark_lost_device_times(trace, clock_zero)
    repair.trim_inflated_kernels(trace)
    repair.close_open_slices(trace)

    if stored_tree:
        _follow_parents(trace)
    else:
        _nest_host(trace, children_first, external_id)
        _place_memory(trace)
    _nest(trace.frames, children_first)
    trace.frames.depth = tree.depths(trace.frames.parent)
    _link_launches(trace)
    repair.place_untimed(trace)
    for table in (device, memory, trace.timers, trace.counters):
        if (table.start[1:] < table.start[:-1]).any():
            table.reorder(np.argsort(table.start, kind="stable"))
    if not trace.host.is_a(Kind.OPERATOR).any():
        trace.operator_kinds = _SLICE_KINDS
    return trace


def _give_device_roles(trace: Trace) -> None:
    """These names come from the device libraries, so every producer has the same."""
    device = trace.device
    roles = {Kind.KERNEL: {Role.COLLECTIVE: _COLLECTIVE_KERNEL}, Kind.COPY: _COPY_DIRECTIONS}
    for kind, patterns in roles.items():
        rows = np.flatnonzero(device.is_a(kind))
        for role, pattern in patterns.items():
            device.role[rows[trace.name_matches(device.name[rows], pattern.search)]] = role


def _nest(events: HostEvents, children_first: bool) -> Ints:
    leaf = events.is_a(*LEAF_KINDS)
    order = tree.time_order(events.thread, events.start, events.end, leaf, children_first)
    events.reorder(order)
    events.parent = tree.nest(events.thread, events.start, events.end, leaf[order])
    return order


def _nest_host(trace: Trace, children_first: bool, external_id: Ints | None) -> None:
    host = trace.host
    order = _nest(host, children_first)
    _relink(trace, order)
    _count_crossings(trace)
    if external_id is not None and _settle_border_launches(host, external_id, order):
        _follow_parents(trace)
    else:
        host.depth = tree.depths(host.parent)


def _count_crossings(trace: Trace) -> None:
    """A slice that starts inside its previous sibling and outlasts it stays its sibling."""
    host = trace.host
    rows = np.flatnonzero(~host.is_a(*LEAF_KINDS))
    stop = trace.stop
    rows = rows[stop[rows] < len(host)]
    after = stop[rows]
    crossed = host.start[after] + tree.ROUNDING_NS < host.end[rows]
    crossed &= host.thread[after] == host.thread[rows]
    sends = host.is_a(Kind.COMMUNICATION)  # one starts in its operator and ends when waited for
    crossed &= ~sends[rows] & ~sends[after]
    if crossed.any():
        first = np.argmax(crossed)
        names = trace.text(host.name[[rows[first], after[first]]])
        message = (
            "slices on one thread overlap without nesting and were kept side by side, "
            f"first {names[0]!r} and {names[1]!r}"
        )
        trace.warnings.add("crossing_slices", message, crossed.sum())


def _settle_border_launches(host: HostEvents, external_id: Ints, order: Ints) -> bool:
    """Give each zero-length runtime call on an operator's border to the operator it names."""
    calls = np.flatnonzero(host.is_a(Kind.RUNTIME) & (host.start == host.end))
    named = external_id[order[calls]]
    # Some releases repeat the correlation id here, which names no operator.
    usable = (named > 0) & (named != host.correlation[calls])
    calls, named = calls[usable], named[usable]
    if not len(calls):
        return False
    owners = np.flatnonzero(~host.is_a(*LEAF_KINDS))
    owner = lookup(owners, find(external_id[order[owners]], named), -1)
    at = host.start[calls]
    moves = (
        (owner >= 0)
        & (owner != host.parent[calls])
        & (host.thread[owner] == host.thread[calls])
        & (host.start[owner] <= at)
        & (at <= host.end[owner])
    )
    host.parent[calls[moves]] = owner[moves]
    return bool(moves.any())


def _follow_parents(trace: Trace) -> None:
    host = trace.host
    by_time = sort_order(host.thread, host.start)
    parent = inverse(by_time, len(host))[host.parent[by_time]]
    depth = tree.depths(parent)
    preorder = tree.preorder(parent, depth)
    order = by_time[preorder]
    host.reorder(order)
    host.depth = depth[preorder]
    host.parent = _relink(trace, order)[host.parent]
    vars(trace).pop("stop", None)  # cached for the order that this replaces


def _relink(trace: Trace, order: Ints) -> Ints:
    moved_to = inverse(order, len(order))
    trace.device.launch = moved_to[trace.device.launch]
    trace.memory.parent = moved_to[trace.memory.parent]
    return moved_to


def _place_memory(trace: Trace) -> None:
    host, memory = trace.host, trace.memory
    if len(memory):
        end = np.where(host.is_a(*LEAF_KINDS), INT_MIN, host.end)
        found = tree.enclosing(
            host.parent, host.thread, host.start, end, memory.thread, memory.start
        )
        memory.parent = found.astype(np.int32)


def _link_launches(trace: Trace) -> None:
    host, device = trace.host, trace.device
    rows = np.flatnonzero((device.launch < 0) & (device.correlation >= 0))
    if not len(rows):
        return
    calls = np.flatnonzero(host.correlation >= 0)
    ids, wanted = host.correlation[calls], device.correlation[rows]
    # Where an id repeats, the latest call before the event launched it. Clocks can disagree
    # enough for a kernel to precede its only launch.
    found = last_not_after(ids, host.start[calls], wanted, device.start[rows])
    if (early := found < 0).any():
        found[early] = find(ids, wanted[early])
    device.launch[rows] = lookup(calls, found, -1)
    _count_doubtful_launches(trace, calls, wanted)


def _count_doubtful_launches(trace: Trace, calls: Ints, wanted: Ints) -> None:
    """Each process counts its ids from the start, so traces that were pasted together clash."""
    process = trace.process_of[trace.host.thread[calls]]
    if len(calls) and process.min() < process.max():
        ids = trace.host.correlation[calls]
        shared = ids[process != process[find(ids, ids)]]
        message = (
            "several processes use one launch id, so device work may have the wrong operator; "
            "if traces were joined, name their folder instead"
        )
        trace.warnings.add("ambiguous_launch", message, np.isin(wanted, shared).sum())
