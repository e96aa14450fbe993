"""The model's tree, with each layer's time, work and memory."""

import re
from collections import Counter

import numpy as np

from profkit.analysis.usage import allocations, host_spans, working_time
from profkit.analysis.views import Request
from profkit.enrich.backward import backward_of
from profkit.enrich.code import HOW_TO_RECORD, code_of
from profkit.enrich.frames import LAYER, is_noted
from profkit.enrich.layers import Layer, layers_of
from profkit.enrich.roofline import roofline_of
from profkit.model import intervals, tree
from profkit.model.arrays import MISSING, Array, Interner, Ints, Mask, append, lookup, objects
from profkit.model.groups import percent, ratio
from profkit.model.table import TreeTable, measured
from profkit.model.trace import Trace

NO_LAYER = "(no layer)"
_SCOPES = "Flax, Haiku and jax.named_scope name them, and only the .xplane.pb holds all names."
_NUMBER = re.compile(r"\d+$")
_LEAST_REPEATS = 3  # before folding is worth a hint


class _Rows:
    """The table's rows in pre-order, and then one for what is in no layer."""

    def __init__(self, layers: list[Layer], row_of: Ints) -> None:
        parent = np.array([layer.parent for layer in layers], np.int32)
        depth = tree.depths(parent)
        order = tree.preorder(parent)
        position = append(np.argsort(order), len(order))
        self.layers, self.depth = [layers[number] for number in order.tolist()], depth[order]
        self._row_of = position[append(row_of, -1)]
        above = np.where(parent[order] >= 0, position[parent[order]], -1)
        self._stop = tree.subtree_stops(append(above, -1))

    def own(self, layer: Ints, values: Array, where: Mask | bool = True) -> Array:
        values = np.where(where, values, 0)
        sums = np.zeros(len(self._stop), np.float64 if values.dtype.kind == "f" else np.int64)
        np.add.at(sums, self._row_of[layer], values)
        return sums

    def total(self, layer: Ints, values: Array, where: Mask | bool = True) -> Array:
        before = append(0, np.cumsum(self.own(layer, values, where)))
        sums: Array = before[self._stop] - before[:-1]
        return sums


def layers(trace: Trace, request: Request) -> TreeTable:
    code, on_device = code_of(trace), trace.has_device_work
    folded, fold = _folded(code.layers)
    each = np.arange(len(code.layers))
    rows = _Rows(folded, fold) if request.group_by else _Rows(code.layers, each)
    called, python_ns, is_call = _calls(trace)
    layer = append(code.layer, called)
    host_ns = append(np.where(trace.operator_of >= 0, trace.cpu_self_ns, 0), python_ns)
    is_backward = append(code.is_backward, np.zeros(len(called), bool))
    cpu, time = rows.total(layer, host_ns), host_ns
    if on_device:
        layer, time, is_backward = code.work_layer, trace.work_ns, code.work_is_backward
    total, backward = rows.total(layer, time), rows.total(layer, time, is_backward)

    roofline = roofline_of(trace)
    calls, has_roof = roofline.work.calls, ~np.isnan(roofline.call_ideal_ns)
    of_call = lookup(code.layer, calls.host, -1)
    charged = np.flatnonzero(roofline.work.of_device >= 0)
    of_call[roofline.work.of_device[charged]] = code.work_layer[charged]
    flops = rows.total(of_call, calls.flops.astype(np.float64), calls.flops != MISSING)
    ideal = rows.total(of_call, roofline.call_ideal_ns, has_roof)
    modelled = rows.total(of_call, calls.time_ns, has_roof | (calls.flops != MISSING))
    is_partial = 2 * modelled < (total if on_device else cpu - rows.total(called, python_ns))
    roofed = rows.total(of_call, calls.time_ns, has_roof)
    made = allocations(trace)
    owner = lookup(code.layer, trace.memory.parent[made], -1)
    count = rows.own(called, is_call)
    numbers = {
        "calls": measured(count, count > 0),
        "total_ns": total,
        "total_pct": percent(total, int(time.sum())),
        "forward_ns": total - backward,
        "backward_ns": measured(backward, bool(backward[:-1].any())),
        "self_ns": rows.own(layer, time),
        "cpu_ns": measured(cpu, on_device),
        "flops": measured(np.rint(np.minimum(flops, 2.0**62)).astype(np.int64), flops > 0),
        "roof_pct": np.where(is_partial, np.nan, 100 * ratio(ideal, roofed)),
        "allocated_bytes": measured(rows.total(owner, trace.memory.change[made]), len(made) > 0),
    }
    columns: dict[str, Array] = {
        "name": objects(one.name for one in rows.layers),
        "depth": rows.depth,
        "class": objects(one.kind for one in rows.layers),
        "copies": measured(rows.own(each, np.ones_like(each)), bool(request.group_by))[:-1],
        **{key: values[:-1] for key, values in numbers.items()},
    }
    shown = ["name", "forward_ns", "backward_ns", "total_pct", "copies", "flops", "roof_pct"]
    shown += ["allocated_bytes", "class", "self_ns", "cpu_ns", "calls"]
    table = TreeTable("layers", "Layers", columns, shown, limit=40)
    table = table.where((cpu | total | count)[:-1] > 0).ranked("total_ns")
    if not len(table):
        how = _SCOPES if any("hlo_op" in one for one in trace.details) else HOW_TO_RECORD
        table.notes = [f"The trace has no layers. {how}"]
        return table
    repeats = 0 if request.group_by else int(np.bincount(fold).max())
    # Work whose forward call is known, and ran outside every layer, lacks nothing.
    is_linked = backward_of(trace.whole).forward >= 0
    is_linked = is_linked[trace.part.host_rows] if trace.part else is_linked
    if on_device:
        is_linked = lookup(is_linked, trace.charged_to, False)
    else:
        is_linked = append(is_linked, np.ones(len(called), bool))
    unlinked = rows.total(layer, time, is_backward & ~is_linked)[-1]
    table.notes = _notes(trace, repeats, bool(unlinked > backward[:-1].max()))
    if (is_partial & (flops > 0))[:-1].any():
        table.notes.append(
            "FLOPs count only the calls whose work is modelled. "
            "A layer has no Roof % if those take less than half of its operators' time."
        )
    rest = {key: values[-1] for key, values in numbers.items()}
    return table.with_remainder({"name": NO_LAYER, "depth": 0} | rest) if total[-1] else table


def _calls(trace: Trace) -> tuple[Ints, Ints, Mask]:
    """For each call, its layer, its own time outside operators, and whether it counts as one."""
    calls, spans = layers_of(trace.whole).calls, working_time(trace)
    windows = intervals.of(calls.start, calls.end, calls.thread)
    operators = host_spans(trace, np.flatnonzero(trace.is_top_operator))
    python = intervals.covered_in_group(intervals.subtract(spans, operators), windows)
    inner = calls.parent >= 0
    np.subtract.at(python, calls.parent[inner], python[inner])
    is_wrapped = lookup(calls.name, calls.parent, -1) == calls.name
    counts = (intervals.covered_in_group(spans, windows) > 0) & ~is_wrapped
    return calls.name, np.maximum(python, 0), counts


def _folded(layers: list[Layer]) -> tuple[list[Layer], Ints]:
    """Siblings of one class whose names differ only in a last number become one, with a `*`."""
    keys, fold = Interner[tuple[int, str, str | None]](), list[int]()
    parts: list[set[str]] = []
    for name, kind, parent in layers:
        above = layers[parent].name if parent >= 0 else ""
        part = name[len(above) :] if above and name.startswith(f"{above}.") else name
        fold.append(keys[fold[parent] if parent >= 0 else -1, _NUMBER.sub("*", part), kind])
        parts += [set() for _ in range(len(keys) - len(parts))]
        parts[fold[-1]].add(part)
    folded: list[Layer] = []
    alike = Counter(key[:2] for key, spelt in zip(keys, parts, strict=True) if len(spelt) > 1)
    for (parent, pattern, kind), spelt in zip(keys, parts, strict=True):
        part = pattern if len(spelt) > 1 else min(spelt)
        if len(spelt) > 1 and alike[parent, pattern] > 1:
            part += f"[{kind}]"
        prefix = folded[parent].name if part.startswith(".") and parent >= 0 else ""
        folded.append(Layer(prefix + part, kind, parent))
    return folded, np.array(fold, np.int64)


def _notes(trace: Trace, repeats: int, lacks_links: bool) -> list[str]:
    side = "device" if trace.has_device_work else "host"
    notes = [f"Times are {side} time over the whole trace, with the layers inside."]
    if len(layers_of(trace.whole).calls) and not is_noted(trace.whole, LAYER).any():
        notes.append("This profiler knows only classes. `profkit record` gives the model's names.")
    if lacks_links:
        notes.append("Most backward work could not be linked to a layer.")
    if repeats >= _LEAST_REPEATS:
        notes.append("--group-by block folds repeated blocks into one row.")
    return notes
