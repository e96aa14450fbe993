"""The plain list of events, with their parents."""

import numpy as np

from profkit.analysis.arrange import name_test
from profkit.analysis.keys import thread_names
from profkit.analysis.views import Request
from profkit.errors import ProfkitError
from profkit.model.arrays import Array, Ints, objects
from profkit.model.events import Slices
from profkit.model.kinds import Kind, Repair
from profkit.model.table import Table, measured
from profkit.model.trace import Trace

_LISTED = {kind.label: kind for kind in Kind if kind not in (Kind.MEMORY, Kind.COUNTER)}


def events(trace: Trace, request: Request) -> Table:
    if unknown := set(request.kinds) - _LISTED.keys():
        raise ProfkitError(f"no kind of event is called {min(unknown)!r}: use {', '.join(_LISTED)}")
    kinds = [_LISTED[label] for label in request.kinds] or set(_LISTED.values()) - {Kind.FRAME}
    host, device, frames, timers = trace.host, trace.device, trace.frames, trace.timers
    threads = thread_names(trace)
    streams = objects(f"gpu:{stream.device} stream {stream.id}" for stream in trace.streams)
    # An id is a position in these tables laid end to end.
    names = np.concatenate([part.name for part in (host, device, frames, timers)])
    first_frame = len(host) + len(device)
    frame_parent = np.where(frames.parent >= 0, frames.parent + first_frame, -1)

    def listed(
        part: Slices, first: int, tracks: Array, track: Ints, parent: Ints
    ) -> dict[str, Array]:
        wanted = part.is_a(*kinds)
        if request.filter:
            wanted &= trace.name_matches(part.name, name_test(request.filter))
        rows = np.flatnonzero(wanted)
        chosen, parent = part.take(rows), parent[rows]

        def of_host(times: Ints, known: bool = True) -> Ints:
            return measured(times[rows] if part is host else rows, known and part is host)

        return {
            "id": rows + first,
            "start_ns": chosen.start - trace.origin,
            "duration_ns": measured(chosen.duration, chosen.repair != Repair.UNTIMED),
            "kind": objects(kind.label for kind in Kind)[chosen.kind],
            "name": trace.text(chosen.name),
            "track": tracks[track[rows]],
            "parent_id": measured(parent, parent >= 0),
            "parent": np.where(parent >= 0, trace.text(names[parent]), objects([None])),
            "cpu_self_ns": of_host(trace.cpu_self_ns),
            "gpu_total_ns": of_host(trace.gpu_total_ns, trace.has_device_work),
            "repair": objects(r.name.lower() if r else None for r in Repair)[chosen.repair],
        }

    parts = [
        listed(host, 0, threads, host.thread, host.parent),
        listed(device, len(host), streams, device.stream, trace.charged_to),
        listed(frames, first_frame, threads, frames.thread, frame_parent),
        listed(timers, first_frame + len(frames), threads, timers.thread, timers.parent),
    ]
    columns = {key: np.concatenate([part.pop(key) for part in parts]) for key in list(parts[0])}
    shown = ["name", "start_ns", "duration_ns", "kind", "parent", "repair", "track", "gpu_total_ns"]
    return Table("events", "Events", columns, shown).sort("start_ns", descending=False)
