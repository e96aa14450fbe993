"""The forward call that made each piece of backward work."""

from typing import NamedTuple

import numpy as np

from profkit.enrich.derived import derived
from profkit.model import tree
from profkit.model.arrays import Ints, last_not_after, lookup, pack
from profkit.model.kinds import Role
from profkit.model.trace import Trace


class Backward(NamedTuple):
    """One value for each host row."""

    node: Ints  # the innermost step of a backward pass that holds it, or -1
    forward: Ints  # the operator whose gradient that computes, or -1


@derived
def backward_of(trace: Trace) -> Backward:
    host = trace.host
    is_node = trace.is_operator & (host.role == Role.BACKWARD)
    is_node &= ~lookup(is_node, host.parent, False) | (host.sequence >= 0)
    nodes = np.flatnonzero(is_node)
    forward = np.full(len(host), -1, np.int32)
    forward[nodes] = _by_sequence(trace, nodes)
    _follow_neighbours(trace, nodes, forward)
    node = tree.nearest(host.parent, is_node)
    return Backward(node, lookup(forward, node, -1))


def _by_sequence(trace: Trace, nodes: Ints) -> Ints:
    """Operators that need no gradient carry the next one's number, so the last of them made it."""
    host = trace.host
    calls = np.flatnonzero((host.sequence >= 0) & (host.role != Role.BACKWARD))
    rows = np.concatenate([calls, nodes])
    key = pack(trace.process_of[host.thread[rows]], host.sequence[rows])
    found = last_not_after(
        key[: len(calls)], host.start[calls], key[len(calls) :], host.start[nodes]
    )
    return lookup(calls, found, -1)


def _follow_neighbours(trace: Trace, nodes: Ints, forward: Ints) -> None:
    """A weight's gradient is stored right after it is computed, by a node without a number."""
    host = trace.host
    stores = trace.name_matches(host.name[nodes], lambda name: "Accumulat" in name)
    before = np.maximum.accumulate(np.where(stores, -1, nodes))
    follows = stores & (lookup(host.thread, before, -1) == host.thread[nodes])
    forward[nodes[follows]] = forward[before[follows]]
