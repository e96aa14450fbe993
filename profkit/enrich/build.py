"""From a reader's unordered events to the event tree: repairs, nesting and launch links."""

import numpy as np

from profkit.enrich.launches import PAUSE_NS, around_launch
from profkit.enrich.vocabulary import copy_direction, exchanges_data
from profkit.model import repair, tree
from profkit.model.arrays import INT_MIN, Ints, find, inverse, last_not_after, lookup, sort_order
from profkit.model.events import HostEvents
from profkit.model.kinds import LEAF_KINDS, Kind, Role
from profkit.model.trace import Trace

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
    for each host event, which an operator shares with the runtime calls that it made. It moves
    with them.
    `clock_zero` is the time that the producer writes when it has none.
    """
    device, memory = trace.device, trace.memory
    if trace.source is None:
        for events in (trace.host, device, memory, trace.frames):
            events.forget_source()
    _give_roles_by_name(trace)
    repair.move_lost_host_times(trace, clock_zero)
    repair.mark_lost_device_times(trace, clock_zero)
    repair.trim_inflated_kernels(trace)
    repair.close_open_slices(trace)

    order = _follow_parents(trace) if stored_tree else _nest_host(trace, children_first)
    if external_id is not None:
        external_id[:] = external_id.take(order)
    del order
    if not stored_tree:
        trace.host.depth = tree.depths(trace.host.parent)
        _count_crossings(trace)
        _place_memory(trace)
    _nest(trace.frames, children_first)
    trace.frames.depth = tree.depths(trace.frames.parent)
    _link_launches(trace)
    _find_owners(trace, external_id)
    _give_roles_by_owner(trace)
    repair.place_untimed(trace)
    for table in (device, memory, trace.timers, trace.counters):
        if (table.start[1:] < table.start[:-1]).any():
            table.reorder(np.argsort(table.start, kind="stable"))
    if not trace.host.is_a(Kind.OPERATOR).any():
        trace.operator_kinds = _SLICE_KINDS
    return trace


def _give_roles_by_name(trace: Trace) -> None:
    device = trace.device
    kernels, copies = (np.flatnonzero(device.is_a(kind)) for kind in (Kind.KERNEL, Kind.COPY))
    device.role[kernels[trace.name_matches(device.name[kernels], exchanges_data)]] = Role.COLLECTIVE
    names, position = np.unique(device.name[copies], return_inverse=True)
    direction = np.array(list(map(copy_direction, trace.text(names))), np.int8)[position]
    device.role[copies] = np.where(direction, direction, device.role[copies])


def _give_roles_by_owner(trace: Trace) -> None:
    """A kernel that a collective launched communicates, unless its name says that it does not."""
    host, device = trace.host, trace.device
    is_collective = host.role == Role.COLLECTIVE
    rows = np.flatnonzero(device.is_a(Kind.KERNEL) & (device.role != Role.COLLECTIVE))
    if not len(rows) or not is_collective.any():
        return
    # An operator inside a collective, such as a copy into its buffer, is work of its own.
    decides = tree.nearest(host.parent, is_collective | host.is_a(Kind.OPERATOR))
    rows = rows[lookup(is_collective, lookup(decides, device.owner[rows], -1), False)]
    is_local = trace.name_matches(device.name[rows], lambda name: exchanges_data(name) is False)
    device.role[rows[~is_local]] = Role.COLLECTIVE


def _nest(events: HostEvents, children_first: bool) -> Ints:
    leaf = events.is_a(*LEAF_KINDS)
    order = tree.time_order(events.thread, events.start, events.end, leaf, children_first)
    events.reorder(order)
    events.parent = tree.nest(events.thread, events.start, events.end, leaf[order])
    return order


def _nest_host(trace: Trace, children_first: bool) -> Ints:
    order = _nest(trace.host, children_first)
    trace.relink(inverse(order, len(order)))
    return order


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


def _find_owners(trace: Trace, external_id: Ints | None) -> None:
    """Work is charged to the event around its launch, unless the launch names another."""
    host, device = trace.host, trace.device
    around = around_launch(trace)
    device.owner = np.where(device.owner >= 0, device.owner, around)
    if external_id is None:
        return
    named = np.where(trace.is_from_call, lookup(external_id, device.launch, 0), 0)
    # Some releases repeat the correlation id here, which names no operator.
    rows = np.flatnonzero(
        (named > 0) & (named != device.correlation) & (named != lookup(external_id, around, 0))
    )
    if not len(rows):
        return
    owners, call = np.flatnonzero(~host.is_a(*LEAF_KINDS)), device.launch[rows]
    owner = lookup(owners, find(external_id[owners], named[rows]), -1)
    # The clocks of calls and operators are only microseconds apart. A far one is a stale id.
    moves = (owner >= 0) & (host.thread[owner] == host.thread[call])
    moves &= host.start[owner] - PAUSE_NS <= host.start[call]
    moves &= host.start[call] <= host.end[owner] + PAUSE_NS
    # A range inside the named operator has an id too, which the call need not use.
    moves &= lookup(tree.nearest(host.parent, host.is_a(Kind.OPERATOR)), around[rows], -1) != owner
    device.owner[rows[moves]] = owner[moves]


def _follow_parents(trace: Trace) -> Ints:
    host = trace.host
    by_time = sort_order(host.thread, host.start)
    parent = inverse(by_time, len(host))[host.parent[by_time]]
    depth = tree.depths(parent)
    preorder = tree.preorder(parent)
    order = by_time[preorder]
    host.reorder(order)
    host.depth = depth[preorder]
    moved_to = inverse(order, len(order))
    host.parent = moved_to[host.parent]
    trace.relink(moved_to)
    return order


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
    calls, wanted = np.flatnonzero(host.correlation >= 0), device.correlation[rows]
    calls = calls[find(wanted, host.correlation[calls]) >= 0]  # Most calls launch nothing.
    ids = host.correlation[calls]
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
