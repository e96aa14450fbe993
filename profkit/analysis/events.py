"""The plain list of events, with their parents."""

from collections.abc import Iterable

import numpy as np

from profkit.analysis.arrange import name_test
from profkit.analysis.keys import thread_names
from profkit.analysis.views import Request
from profkit.errors import ProfkitError
from profkit.model.arrays import MISSING, Ints, lookup, objects
from profkit.model.kinds import Kind, Repair
from profkit.model.table import Table, measured
from profkit.model.trace import Trace

_LISTED = {kind.label: kind for kind in Kind if kind not in (Kind.MEMORY, Kind.COUNTER)}


def events(trace: Trace, request: Request) -> Table:
    if unknown := set(request.kinds) - _LISTED.keys():
        raise ProfkitError(f"no kind of event is called {min(unknown)!r}: use {', '.join(_LISTED)}")
    kinds = [_LISTED[label] for label in request.kinds] or set(_LISTED.values()) - {Kind.FRAME}
    # An id is a position in these tables laid end to end.
    parts = host, device, frames, timers = trace.host, trace.device, trace.frames, trace.timers
    names = np.concatenate([part.name for part in parts])
    wanted = np.concatenate([part.is_a(*kinds) for part in parts])
    if request.filter:
        wanted &= trace.name_matches(names, name_test(request.filter))
    start = np.concatenate([part.start for part in parts])
    ids = np.flatnonzero(wanted)
    ids = ids[np.argsort(start[ids], kind="stable")]
    host_row = np.where(ids < len(host), ids, -1)

    def listed(columns: Iterable[Ints]) -> Ints:
        return np.concatenate(list(columns))[ids]

    streams = objects(f"gpu:{stream.device} stream {stream.id}" for stream in trace.streams)
    tracks = np.concatenate([thread_names(trace), streams])
    track = listed([host.thread, len(trace.threads) + device.stream, frames.thread, timers.thread])
    frame_parent = np.where(frames.parent >= 0, frames.parent + len(host) + len(device), -1)
    parent = listed([host.parent, trace.charged_to, frame_parent, timers.parent])
    repair, texts = listed(part.repair for part in parts), objects([*trace.names, None])
    gpu_total_ns = lookup(trace.gpu_total_ns, host_row, MISSING)
    columns = {
        "id": ids,
        "start_ns": start[ids] - trace.origin,
        "duration_ns": measured(listed(part.duration for part in parts), repair != Repair.UNTIMED),
        "kind": objects(kind.label for kind in Kind).take(listed(part.kind for part in parts)),
        "name": texts.take(names[ids]),
        "track": tracks.take(track),
        "parent_id": measured(parent, parent >= 0),
        "parent": texts.take(lookup(names, parent, -1)),
        "cpu_self_ns": lookup(trace.cpu_self_ns, host_row, MISSING),
        "gpu_total_ns": measured(gpu_total_ns, trace.has_device_work),
        "repair": objects(r.name.lower() if r else None for r in Repair).take(repair),
    }
    shown = ["name", "start_ns", "duration_ns", "kind", "parent", "repair", "track", "gpu_total_ns"]
    return Table("events", "Events", columns, shown, sorted_by="start_ns")
