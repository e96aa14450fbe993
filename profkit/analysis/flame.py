"""The call tree of every thread, down to its kernels, cut to what a flame graph can show."""

import re

import numpy as np

from profkit.analysis import keys
from profkit.analysis.tree import with_modules
from profkit.model import tree
from profkit.model.arrays import Array, Ints, Mask, inverse, lookup, objects, sum_by
from profkit.model.groups import Groups
from profkit.model.kinds import Kind, Role
from profkit.model.table import TreeTable, measured
from profkit.model.trace import Trace

MAX_NODES = 1500  # more would be narrower than a pixel
MAX_DEPTH = 48  # more would not fit a screen
_TIMES = ("cpu_total_ns", "device_total_ns")
Columns = dict[str, Array]


def flame(trace: Trace) -> TreeTable:
    """One top row a thread. The calls that are left out are summed in a row under their caller."""
    trace = with_modules(trace)
    columns, parent = _pruned(*_merged(trace))
    columns["depth"] = tree.depths(parent)
    columns["device_total_ns"] = measured(columns["device_total_ns"], trace.has_device_work)
    order = tree.preorder(parent)
    notes = ["Calls with the same path of names are merged, and threads are added up."]
    if trace.host.depth.max(initial=0) >= MAX_DEPTH:
        notes.append(f"Calls more than {MAX_DEPTH} deep count towards their callers.")
    return TreeTable("flame", "Flame graph", {k: v[order] for k, v in columns.items()}, notes=notes)


def _names(trace: Trace, rows: Ints) -> keys.Key:
    """A model's many layers of one class share a name, or each would be too narrow to read."""
    number, texts, _ = keys.host_names(trace, rows)
    is_module = np.zeros(len(texts), bool)
    is_module[number[trace.host.role[rows] == Role.MODULE]] = True
    texts[is_module] = objects(re.sub(r"_\d+$", "", text) for text in texts[is_module])
    shared = keys.by_text(np.arange(len(texts)), texts.__getitem__)
    return shared._replace(number=shared.number[number])


def _merged(trace: Trace) -> tuple[Columns, Ints]:
    """One row for each distinct path of thread, host events and device event, and its parent."""
    host, device = trace.host, trace.device
    drawn = ~host.is_a(Kind.MARK) & (host.depth < MAX_DEPTH)
    rows, work = np.flatnonzero(drawn), np.flatnonzero(trace.is_work)
    threads = (f"thread {name}" if name.isdigit() else name for name in keys.thread_names(trace))
    tops = objects([*threads, "(launch not recorded)"])
    position = inverse(rows, len(host)) + len(tops)  # row -1 goes under the last of `tops`
    launcher = trace.charged_to
    launched = tree.subtree_sums(trace.stop, launcher, trace.work_ns)
    parent = np.concatenate(
        [
            np.full(len(tops), -1),
            np.where(host.depth[rows], position[host.parent[rows]], host.thread[rows]),
            position[lookup(tree.nearest(host.parent, drawn), launcher[work], -1)],
        ]
    )
    host_name = _names(trace, rows)
    texts = np.concatenate([tops, host_name.values, objects(trace.names)])
    device_name = len(texts) - len(trace.names) + device.name[work]
    name = np.concatenate([np.arange(len(tops)), len(tops) + host_name.number, device_name])
    path = tree.paths(parent, tree.depths(parent), name)
    groups = Groups(path)

    def joined(of_host: Array, of_device: Array, fill: int = 0) -> Array:
        return np.concatenate([np.full(len(tops), fill), of_host[rows], of_device[work]])

    above = lookup(path, parent[groups.example], -1)
    kind = joined(host.kind, device.kind, -1)[groups.example]
    kind[joined(host.role, device.role)[groups.example] == Role.COLLECTIVE] = Kind.COMMUNICATION
    columns = {
        "name": texts[name[groups.example]],
        "kind": objects([*(kind.label for kind in Kind), None])[kind],
        "calls": measured(groups.sizes, above >= 0),
        "cpu_total_ns": groups.sum(joined(host.duration, np.zeros(len(device), np.int64))),
        "device_total_ns": groups.sum(joined(launched, trace.work_ns)),
    }
    for key in _TIMES:
        columns[key] = np.where(above < 0, sum_by(above, columns[key], len(above)), columns[key])
    return columns, above


def _widest(columns: Columns, parent: Ints) -> Mask:
    """The rows with the largest share of either time, and never one without its parent."""
    shares = [columns[key] / max(columns[key][parent < 0].sum(), 1) for key in _TIMES]
    share, depth = np.maximum(*shares), tree.depths(parent)
    for _ in range(depth.max()):
        share = np.minimum(share, lookup(share, parent, 1))
    widest = np.zeros(len(share), bool)
    widest[np.lexsort((depth, -share))[:MAX_NODES]] = True
    widest[share == 0] = False
    return widest


def _pruned(columns: Columns, parent: Ints) -> tuple[Columns, Ints]:
    keep = _widest(columns, parent)
    has_time = np.any([columns[key] > 0 for key in _TIMES], axis=0)
    folded = np.flatnonzero(~keep & has_time & lookup(keep, parent, True))
    siblings = Groups(parent[folded])
    rest = {
        "name": objects(f"({count:,} smaller)" for count in siblings.sizes.tolist()),
        "kind": np.full(len(siblings), None),
        "calls": measured(siblings.sizes, False),
        **{key: siblings.sum(columns[key][folded]) for key in _TIMES},
    }
    parent = np.concatenate([parent[keep], parent[folded[siblings.example]]])
    joined = {key: np.concatenate([values[keep], rest[key]]) for key, values in columns.items()}
    return joined, inverse(np.flatnonzero(keep), len(keep))[parent]
