"""Put captured operators into a trace, as events that take no host time."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from profkit.enrich.graphs.captures import Graph
from profkit.enrich.graphs.replays import Tie
from profkit.model.arrays import Interner, append, inverse, lookup
from profkit.model.details import Details
from profkit.model.events import HostEvents
from profkit.model.kinds import Kind, Repair
from profkit.model.notices import Notices
from profkit.model.trace import Trace

CAPTURED = "captured operator"
"""The category of the events that are added."""

_OF_ONE_SIZE = ("shapes", "strides", "values", "flops")


def grafted(trace: Trace, graphs: Sequence[Graph], ties: Sequence[Tie]) -> Trace:
    """A new trace, in which each replay's operators stand just before its launch."""
    host, names, details = trace.host, Interner[str](), list(trace.details)
    names.numbers(trace.names)
    patterns: dict[tuple[int, bool], HostEvents] = {}
    for number, is_sure in dict.fromkeys((tie.graph, tie.is_sure) for tie in ties):
        graph = graphs[number]
        patterns[number, is_sure] = replace(
            graph.operators,
            name=names.numbers(graph.names),
            details=graph.operators.details + len(details),
        )
        details += graph.details if is_sure else map(_without_shapes, graph.details)

    parts = [patterns[tie.graph, tie.is_sure] for tie in ties]
    added, counts = HostEvents.join(parts), [len(part) for part in parts]
    launch = np.repeat([tie.launch for tie in ties], counts)
    first = len(host) + np.cumsum([0, *counts])
    added.start, added.end, added.thread = (
        host.start[launch],
        host.start[launch],
        host.thread[launch],
    )
    added.category[:], added.repair[:] = names[CAPTURED], Repair.UNTIMED
    added.depth += host.depth[launch]
    added.parent = np.where(
        added.parent >= 0, added.parent + np.repeat(first[:-1], counts), host.parent[launch]
    ).astype(np.int32)

    owner = trace.device.owner.copy()
    for tie, row in zip(ties, first.tolist(), strict=False):
        of_node = graphs[tie.graph].owner
        owner[tie.events[of_node >= 0]] = row + of_node[of_node >= 0]

    joined = HostEvents.join([host, added])
    order = np.argsort(append(2 * np.arange(len(host)) + 1, 2 * launch), kind="stable")
    moved_to = inverse(order, len(order))
    joined.reorder(order)
    joined.parent = lookup(moved_to, joined.parent, -1)
    tied = replace(
        trace,
        names=list(names),
        details=details,
        host=joined,
        device=replace(trace.device, owner=owner),
        memory=replace(trace.memory),
        warnings=Notices(trace.warnings),
        operator_kinds=(Kind.OPERATOR,) if len(added) else trace.operator_kinds,
    )
    tied.relink(moved_to)
    return tied


def _without_shapes(details: Details) -> Details:
    return {key: value for key, value in details.items() if key not in _OF_ONE_SIZE}
