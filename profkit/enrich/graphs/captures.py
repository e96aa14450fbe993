"""The graphs that were captured while a trace was recorded."""

import re
from typing import NamedTuple

import numpy as np

from profkit.enrich.categories import host_category_of
from profkit.enrich.code import code_of
from profkit.enrich.vocabulary import Call, calls_to, is_call
from profkit.model import tree
from profkit.model.arrays import Ints, Mask, inverse, last_not_after, lookup, runs, sort_order
from profkit.model.details import Details
from profkit.model.events import HostEvents
from profkit.model.kinds import Kind, Role, among
from profkit.model.trace import Trace

# vLLM names a range after the number of tokens, and SGLang a range or file after the batch size.
_SIZE = re.compile(r"(?:^capture_|(?<![a-z])bs_?)(\d{1,9})(?!\d)")


class Graph(NamedTuple):
    """Its nodes are the kernels, copies and fills that were captured, in that order."""

    kinds: Ints
    kernels: list[str | None]  # HIP's launches name their kernel, and CUDA's do not
    categories: Ints  # of each node's operator
    owner: Ints  # for each node, into `operators`, or -1
    operators: HostEvents  # those around a launch. `name` and `details` are positions in the lists
    names: list[str]
    details: list[Details]
    size: int | None  # of the batch that it serves
    end: int


def graphs_in(trace: Trace, file_name: str = "") -> list[Graph]:
    host, begins = trace.host, calls_to(trace, Call.BEGIN_CAPTURE)
    if not len(begins):
        return []
    borders = calls_to(trace, Call.BEGIN_CAPTURE, Call.END_CAPTURE)
    borders = borders[_is_outermost(trace, borders)]
    calls = calls_to(trace, Call.LAUNCH, Call.COPY, Call.FILL)
    calls = calls[_is_outermost(trace, calls) & ~np.isin(calls, trace.device.launch)]

    # A backward pass is captured on another thread than the one that began the capture.
    process = trace.process_of[host.thread]
    borders = borders[sort_order(process[borders], host.start[borders])]
    last = last_not_after(process[borders], host.start[borders], process[calls], host.start[calls])
    opens = np.isin(borders, begins)
    is_whole = opens & ~np.roll(opens, -1) & (np.arange(len(borders)) < len(borders) - 1)
    calls, last = (column[lookup(is_whole, last, False)] for column in (calls, last))
    order = sort_order(last, host.start[calls])
    calls, last = calls[order], last[order]
    return [
        _graph(trace, calls[run], borders[last[run.start]], borders[last[run.start] + 1], file_name)
        for run in runs(last)
    ]


def _is_outermost(trace: Trace, calls: Ints) -> Mask:
    """A runtime call can wrap the driver's call that does the same."""
    host, before = trace.host, np.roll(calls, 1)
    wrapped: Mask = (host.thread[before] == host.thread[calls]) & (before < calls)
    wrapped &= (host.start[calls] < host.end[before]) & (host.end[calls] <= host.end[before])
    return ~wrapped


def _graph(trace: Trace, calls: Ints, begin: int, end: int, file_name: str) -> Graph:
    host = trace.host
    owner = trace.operator_of[calls]
    rows = above = owner[owner >= 0]
    while len(above := np.unique(lookup(trace.operator_of, host.parent[above], -1))):
        above = above[(above >= 0) & (host.start[above] >= host.start[begin])]
        rows = np.concatenate([rows, above])
    rows = np.unique(rows)
    rows = rows[host.start[rows] >= host.start[begin]]
    parent = np.searchsorted(rows, around := lookup(trace.operator_of, host.parent[rows], -1))
    parent = np.where(np.isin(around, rows), parent, -1)
    role = host.role[rows]
    operators = HostEvents.of(
        start=np.zeros(len(rows)),
        name=np.arange(len(rows)),
        details=np.arange(len(rows)),
        kind=Kind.OPERATOR,
        role=role * among(role, (Role.BACKWARD, Role.COLLECTIVE)),
        parent=parent,
        depth=tree.depths(parent),
    )
    kinds = np.select(
        [is_call(trace, calls, Call.COPY), is_call(trace, calls, Call.FILL)],
        [Kind.COPY, Kind.FILL],
        Kind.KERNEL,
    )
    stated = (trace.details[number].get("kernel") for number in host.details[calls].tolist())
    return Graph(
        kinds,
        [name if isinstance(name, str) else None for name in stated],
        host_category_of(trace)[calls],
        inverse(rows, len(host))[owner],
        operators,
        list(trace.text(host.name[rows])),
        _with_code(trace, rows),
        _size(trace, begin, file_name),
        int(host.end[end]),
    )


def _with_code(trace: Trace, rows: Ints) -> list[Details]:
    """Python does not run in a replay, so each operator takes its layers and line along."""
    code, found = code_of(trace), []
    for row in rows.tolist():
        details, layer = trace.details[trace.host.details[row]].copy(), code.layer[row]
        layers: list[list[str | None]] = []
        while layer >= 0:
            name, kind, layer = code.layers[layer][:3]
            layers.insert(0, [name, kind])
        if layers:
            details["layers"] = layers
        if code.line[row] >= 0:
            file, number, function = code.lines[code.line[row]][:3]
            details["stack"] = [f"{file}({number}): {function}"]
        found.append(details)
    return found


def _size(trace: Trace, row: int, file_name: str) -> int | None:
    while (row := int(trace.host.parent[row])) >= 0:
        if found := _SIZE.search(trace.names[trace.host.name[row]]):
            return int(found[1])
    return int(found[1]) if (found := _SIZE.search(file_name)) else None
