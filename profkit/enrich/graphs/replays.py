"""Find the captured graph that each replay ran. Only a whole graph is a match."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from profkit.enrich.categories import Category, category_named
from profkit.enrich.graphs.captures import Graph
from profkit.enrich.steps import steps_of
from profkit.enrich.vocabulary import Call, calls_to
from profkit.enrich.work.operators import WITH_FLOPS
from profkit.model.arrays import Interner, Ints, runs, sort_order
from profkit.model.kinds import Kind, among
from profkit.model.trace import Trace

# The runtimes' own kernels, which stand for a copy or a fill.
_COPY = re.compile(r"rocclr_copyBuffer|^memcpy\d*(?:_post)?$")
_FILL = re.compile(r"rocclr_fillBuffer|^memset\d*$")
# The tokens or requests of a step of vLLM or SGLang.
_STEP_SIZE = re.compile(
    r"^execute_(\d{1,9})_context|^execute_context_\d+\((\d{1,9})\)_generation_\d+\((\d{1,9})\)"
    r"|^step\[\w+ bs=(\d{1,9})"
)
_MAPS = (Category.ELEMENTWISE, Category.COPY)
_REDUCES = (Category.REDUCTION, Category.NORMALIZATION)


class Tie(NamedTuple):
    launch: int  # the host row of the replay
    graph: int
    events: Ints  # for each node of the graph, the device event that ran it
    is_sure: bool  # no graph with other shapes fits as well


class _Replay(NamedTuple):
    launch: int
    events: Ints
    fits: dict[int, Ints]  # for each graph that fits, the position of each node among `events`


def replayed(trace: Trace) -> Ints:
    """The device events that graph launches ran."""
    launches = calls_to(trace, Call.GRAPH_LAUNCH)
    is_replayed = len(launches) and trace.is_work & np.isin(trace.device.launch, launches)
    return np.flatnonzero(is_replayed)


def ties(trace: Trace, graphs: Sequence[Graph], own: int) -> list[Tie]:
    """The first `own` graphs were captured in this trace, and can only be replayed after that."""
    host, device, rows = trace.host, trace.device, replayed(trace)
    rows = rows[sort_order(device.launch[rows], device.start[rows])]
    known: dict[bytes, dict[int, Ints]] = {}
    steps = steps_of(trace)
    in_turn: dict[tuple[int, tuple[int, ...]], list[_Replay]] = {}
    parts = runs(device.launch[rows])
    launches = device.launch[rows[[part.start for part in parts]]]
    of_step = steps.at(host.start[launches], host.thread[launches])
    for part, launch, step in zip(parts, launches.tolist(), of_step.tolist(), strict=True):
        events = rows[part]
        if (key := device.name[events].tobytes()) not in known:
            known[key] = _fitting(trace, events, graphs)
        usable = tuple(n for n in known[key] if n >= own or graphs[n].end <= host.start[launch])
        in_turn.setdefault((step, usable), []).append(_Replay(launch, events, known[key]))

    looks = Interner[str]().numbers(map(_look, graphs))
    found = []
    for (step, usable), replays in in_turn.items():
        size = _step_size(trace, int(steps.row[step])) if step >= 0 else None
        if chosen := _of_size(graphs, usable, size):
            # The pieces of a model are replayed in the order in which they were captured.
            sizes = {graphs[number].size for number in chosen}
            are_pieces = len(sizes) == 1 and None not in sizes and len(replays) == len(chosen)
            if not are_pieces and any(graphs[n].names != graphs[chosen[0]].names for n in chosen):
                continue
            is_sure = len(set(looks[chosen])) == 1 or are_pieces
            # A server pads a batch to the next size, which is less than twice as large.
            is_sure &= not (size and (padded := graphs[chosen[0]].size) and padded >= 2 * size)
            for turn, (launch, events, fits) in enumerate(replays):
                number = chosen[turn % len(chosen)]
                found.append(Tie(launch, number, events[fits[number]], is_sure))
    return sorted(found, key=lambda tie: tie.launch)


def _look(graph: Graph) -> str:
    return repr([graph.names, [(one.get("shapes"), one.get("dtypes")) for one in graph.details]])


def _step_size(trace: Trace, row: int) -> int | None:
    found = _STEP_SIZE.search(trace.names[trace.host.name[row]]) if row >= 0 else None
    return sum(int(number or 0) for number in found.groups()) if found else None


def _of_size(graphs: Sequence[Graph], usable: Sequence[int], size: int | None) -> list[int]:
    """Those of the smallest size that holds the batch, where both sizes are known."""
    sizes = [graphs[number].size for number in usable]
    if not size or None in sizes:
        return list(usable)
    least = min((one for one in sizes if one and one >= size), default=None)
    return [number for number in usable if graphs[number].size == least]


def _fitting(trace: Trace, events: Ints, graphs: Sequence[Graph]) -> dict[int, Ints]:
    names = list(trace.text(trace.device.name[events]))
    kinds = [
        Kind.COPY if _COPY.search(name) else Kind.FILL if _FILL.search(name) else kind
        for name, kind in zip(names, trace.device.kind[events].tolist(), strict=True)
    ]
    found = {
        number: _paired(graph, names, kinds)
        for number, graph in enumerate(graphs)
        if len(graph.kinds) == len(events)
    }
    return {number: order for number, order in found.items() if order is not None}


def _paired(graph: Graph, names: list[str], kinds: list[int]) -> Ints | None:
    """Streams can reorder a replay, so the nth use of a name is paired with its nth launch."""
    nodes = list(zip(graph.kinds.tolist(), graph.kernels, strict=True))
    if not all(name for kind, name in nodes if kind == Kind.KERNEL):
        is_same = graph.kinds.tolist() == kinds and _is_plausible(graph, names)
        return np.arange(len(names)) if is_same else None
    launched, ran = (
        [name if kind == Kind.KERNEL else kind for kind, name in side]
        for side in (nodes, zip(kinds, names, strict=True))
    )
    if Counter(launched) != Counter(ran):
        return None
    numbers, order = Interner[object](), np.empty(len(names), np.int64)
    order[np.argsort(numbers.numbers(launched), kind="stable")] = np.argsort(
        numbers.numbers(ran), kind="stable"
    )
    return order


def _is_plausible(graph: Graph, names: list[str]) -> bool:
    """Without names only count and order are left, so no kernel may contradict its operator."""
    operators = [graph.names[owner] if owner >= 0 else "" for owner in graph.owner.tolist()]
    if any(
        (name.startswith("triton_") or operator.startswith("triton_"))
        and operator not in (name, "")
        for name, operator in zip(names, operators, strict=True)
        if operator.startswith(("triton_", "aten::"))
    ):
        return False
    by_name = np.array(list(map(category_named, names)), np.int8)
    is_plain = np.array([operator.startswith("aten::") for operator in operators])
    only_maps = among(graph.categories, _MAPS) & is_plain
    if (among(by_name, (*WITH_FLOPS, *_REDUCES)) & only_maps).any():
        return False
    if (among(by_name, WITH_FLOPS) & among(graph.categories, _REDUCES) & is_plain).any():
        return False
    # The others may launch small helpers, but at least one of their kernels is something else.
    does_more = among(graph.categories, (*WITH_FLOPS, *_REDUCES)) & is_plain
    return set(graph.owner[does_more]) == set(graph.owner[does_more & ~among(by_name, _MAPS)])
