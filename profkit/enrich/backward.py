"""The forward call that made each piece of backward work."""

from typing import NamedTuple

import numpy as np

from profkit.enrich.derived import derived
from profkit.enrich.identity import spelling_of
from profkit.enrich.layers import layers_of
from profkit.enrich.vocabulary import RUNS_NODE
from profkit.model import tree
from profkit.model.arrays import (
    Interner,
    Ints,
    append,
    last_not_after,
    lookup,
    pack,
    run_starts,
    sort_order,
)
from profkit.model.groups import Groups
from profkit.model.kinds import Kind, Role
from profkit.model.trace import Trace


class Backward(NamedTuple):
    """One value for each host row."""

    node: Ints  # the innermost step of a backward pass that holds it, or -1
    forward: Ints  # the operator whose gradient that computes, or -1


@derived
def backward_of(trace: Trace) -> Backward:
    host = trace.host
    is_node = trace.is_operator & (host.role == Role.BACKWARD)
    # A checkpoint may run a whole pass inside one node.
    is_evaluated = trace.name_matches(host.name, lambda name: name.startswith(RUNS_NODE))
    is_node &= ~lookup(is_node, host.parent, False) | (host.sequence >= 0) | is_evaluated
    # Paddle marks the whole pass, and none of its operators.
    stage = tree.nearest(host.parent, host.is_a(Kind.STAGE) & (host.role == Role.BACKWARD))
    unnumbered = np.flatnonzero(trace.is_top_operator & (stage >= 0) & ~is_node)
    is_node[unnumbered] = True
    nodes = np.flatnonzero(is_node)
    forward = np.full(len(host), -1, np.int32)
    forward[nodes] = _by_sequence(trace, nodes)
    forward[unnumbered] = _in_reverse(trace, unnumbered, stage)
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


def _in_reverse(trace: Trace, nodes: Ints, stage: Ints) -> Ints:
    """Within one layer, a pass goes back through the operators of each type from the last."""
    host, layers = trace.host, layers_of(trace)
    if not len(nodes) or not len(layers.calls):
        return np.full(len(nodes), -1)
    calls = np.flatnonzero(trace.is_top_operator & (stage < 0))
    rows = np.concatenate([calls, nodes])
    names, position = np.unique(host.name[rows], return_inverse=True)
    spell = spelling_of(trace.info.producer).of_operator
    kind = Interner[str]().numbers(spell(name).removesuffix("grad") for name in trace.text(names))
    layer = append(lookup(layers.calls.name, layers.call[calls], -1), layers.host.layer[nodes])
    key = Groups(layer + 1, kind[position]).of_row
    of_calls, of_nodes = key[: len(calls)], key[len(calls) :]
    order = sort_order(of_calls, host.start[calls])
    calls, of_calls = calls[order], of_calls[order]
    last = last_not_after(of_calls, host.start[calls], of_nodes, host.start[stage[nodes]])
    at = np.maximum(last - _ordinals(pack(stage[nodes], of_nodes)), -1)
    return np.where(lookup(of_calls, at, -1) == of_nodes, lookup(calls, at, -1), -1)


def _ordinals(key: Ints) -> Ints:
    """How many earlier rows have the same key."""
    order = np.argsort(key, kind="stable")
    position = np.arange(len(key))
    found = np.empty(len(key), np.int64)
    found[order] = position - np.maximum.accumulate(np.where(run_starts(key[order]), position, 0))
    return found


def _follow_neighbours(trace: Trace, nodes: Ints, forward: Ints) -> None:
    """A weight's gradient is stored right after it is computed, by a node without a number."""
    host = trace.host
    stores = trace.name_matches(host.name[nodes], lambda name: "Accumulat" in name)
    before = np.maximum.accumulate(np.where(stores, -1, nodes))
    follows = stores & (lookup(host.thread, before, -1) == host.thread[nodes])
    forward[nodes[follows]] = forward[before[follows]]
