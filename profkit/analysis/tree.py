"""Calls merged by their path of names: the call tree, and what is inside each operator."""

from dataclasses import replace

import numpy as np

from profkit.analysis import keys
from profkit.analysis.views import Request
from profkit.enrich import build
from profkit.enrich.layers import module_frames
from profkit.model import tree as trees
from profkit.model.arrays import Array, Ints, append, inverse, lookup, objects, pack
from profkit.model.events import HostEvents, MemoryEvents
from profkit.model.groups import Groups, percent
from profkit.model.kinds import LEAF_KINDS, Kind, Role
from profkit.model.notices import Notices
from profkit.model.table import TreeTable, measured
from profkit.model.trace import Trace


def with_modules(trace: Trace) -> Trace:
    """The same trace with its module frames nested among the host events."""
    host, modules = trace.host, trace.frames.take(module_frames(trace))
    # Paddle's profiler makes a stage of every layer's call.
    is_forward = host.is_a(Kind.STAGE) & (host.role == Role.FORWARD)
    if not len(modules) or lookup(is_forward, host.parent[is_forward], False).any():
        return trace
    modules.kind[:] = Kind.INTERNAL
    device = trace.device.take(np.arange(len(trace.device)))
    # Work that its launch does not charge to the event around it keeps its owner.
    device.owner[device.owner == lookup(trace.host.parent, device.launch, -1)] = -1
    device.relink(append(np.arange(len(trace.host)) + len(modules), -1).astype(np.int32))
    nested = replace(
        trace,
        host=HostEvents.join([modules, trace.host]),
        device=device,
        frames=HostEvents.of(),
        timers=HostEvents.of(),
        memory=MemoryEvents.of(),
        warnings=Notices(),
        part=None,
    )
    return build.assemble(nested)


def _merged(
    trace: Trace, rows: Ints, parent: Ints, work: Ints, by_thread: bool
) -> dict[str, Array]:
    """Merge host `rows`, whose `parent` rows are among them, and the device events `work`."""
    host, device = trace.host, trace.device
    position = inverse(rows, len(host))
    parent = np.concatenate([position[parent], position[trace.device.owner[work]]])
    depth = trees.depths(parent)
    host_name = keys.host_names(trace, rows)
    name = np.concatenate([host_name.number, len(host_name.values) + device.name[work]])
    key = np.unique(pack(host.thread[rows], name), return_inverse=True)[1] if by_thread else name
    path = trees.paths(parent, depth, key)
    groups = Groups(path)
    on_host = np.arange(len(path)) < len(rows)
    counted = append(trees.outermost(rows, path[: len(rows)], trace.stop), np.ones_like(work, bool))

    def total(of_host: Ints, of_work: Ints) -> Ints:
        return groups.sum(np.concatenate([of_host[rows], of_work[work]]), counted)

    example = groups.example
    duration = np.concatenate([host.duration[rows], device.duration[work]])
    kind = np.concatenate([host.kind[rows], device.kind[work]])[example]
    is_host, nothing = on_host[example], np.zeros(len(device), np.int64)
    self_ns = groups.sum(np.concatenate([trace.cpu_self_ns[rows], nothing[work]]))
    columns: dict[str, Array] = {
        "name": np.concatenate([host_name.values, objects(trace.names)])[name[example]],
        "depth": depth[example],
        "kind": objects(kind.label for kind in Kind)[kind],
        "calls": groups.sizes,
        "cpu_total_ns": measured(total(host.duration, nothing), is_host),
        "cpu_self_ns": measured(self_ns, is_host),
        "gpu_total_ns": measured(total(trace.gpu_total_ns, trace.kernel_ns), trace.has_device_work),
        "device_total_ns": measured(
            total(trace.device_total_ns, trace.work_ns), trace.has_device_work
        ),
        **groups.spread("", duration),
    }
    if by_thread:
        columns["thread"] = keys.thread_names(trace)[host.thread[rows[example]]]
    above = lookup(path, parent[example], -1)
    for side in ("cpu", "device"):
        times = columns[f"{side}_total_ns"]
        columns[f"{side}_of_parent_pct"] = percent(times, lookup(times, above, 0))
    order = trees.preorder(above)
    return {key: values[order] for key, values in columns.items()}


def tree(trace: Trace, request: Request) -> TreeTable:
    trace = with_modules(trace)
    host = trace.host
    rows = np.flatnonzero(~host.is_a(*LEAF_KINDS))
    columns = _merged(trace, rows, host.parent[rows], rows[:0], bool(request.group_by))
    shown = ["name", *request.group_by, "calls", "cpu_total_ns", "cpu_self_ns", "gpu_total_ns"]
    shown += ["cpu_of_parent_pct", "mean_ns", "kind"]
    return TreeTable("tree", "Call tree", columns, shown, limit=40).ranked("cpu_total_ns")


def detail(trace: Trace, request: Request) -> TreeTable:
    host = trace.host
    rows = np.flatnonzero((trace.operator_of >= 0) & ~host.is_a(*LEAF_KINDS))
    in_operator = lookup(trace.operator_of, trace.device.owner, -1) >= 0
    work = np.flatnonzero(in_operator & trace.is_work)
    parent = np.where(trace.is_operator[rows], -1, host.parent[rows])
    columns = _merged(trace, rows, parent, work, by_thread=False)
    side = "device" if len(work) else "cpu"
    shown = ["name", "calls", "cpu_total_ns", "device_total_ns", f"{side}_of_parent_pct", "mean_ns"]
    table = TreeTable(
        "detail", "Inside each operator", columns, [*shown, "kind", "max_ns"], limit=40
    )
    return table.ranked(f"{side}_total_ns", "cpu_total_ns")
