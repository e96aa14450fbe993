"""Read an XSpace. Its events go through the dialect of its trace.json.gz, so the two agree."""

from collections import Counter
from contextlib import closing
from typing import Any

import msgspec
from google.protobuf.message import DecodeError

from profkit.errors import ProfkitError
from profkit.formats import wire
from profkit.formats.chrome.batch import Batch, integer
from profkit.formats.chrome.collect import Collector
from profkit.formats.chrome.dialects import origins, xla
from profkit.formats.chrome.rows import Rows, extract
from profkit.formats.chrome.source import BASE_KEY
from profkit.formats.inputs import DENSE_RATIO_FROM_BYTES, Input
from profkit.formats.keep import Keep
from profkit.formats.pool import ordered_map
from profkit.formats.xplane import programs
from profkit.formats.xplane.planes import Plane
from profkit.model.arrays import INT_MAX
from profkit.model.notices import QUOTED_CHARACTERS, Notices, excerpt
from profkit.model.trace import Trace

_PLANE, _ERROR, _WARNING, _HOST_NAME = range(1, 5)
_HOST_PID = 701  # XLA's own converter gives the host this pid.
_HOST_PLANE, _LAST_PLANE = "/host:CPU", "Task Environment"
_PROPERTIES = {
    "memory_size": "total_global_memory",
    "core_count": "sm_count",
    "compute_cap_major": "compute_major",
    "compute_cap_minor": "compute_minor",
}
_NAME_STATS = ("gpu_device_name", "device_type_string", "device_vendor")


def read(source: Input, keep: Keep) -> Trace:
    source.ratio_from = DENSE_RATIO_FROM_BYTES
    try:
        return _Space(Keep.DETAILS if keep == Keep.SHAPES else keep).read(source)
    except DecodeError as error:
        raise ProfkitError(wire.CORRUPT) from error


class _Space:
    def __init__(self, keep: Keep) -> None:
        self._keep, self._notices = keep, Notices()
        self._found = Collector(xla.Xla(), keep, self._notices)
        self._stats: dict[str, str] = {}
        self._programs: list[bytes] = []
        self._devices: dict[int, dict[str, Any]] = {}
        self._seen, self._pids = Counter[str](), set[int]()
        self._earliest, self._last_plane = INT_MAX, ""
        self._found.add(*self._rows(Batch.empty()))  # A recording may have no events.

    def read(self, source: Input) -> Trace:
        texts: dict[int, list[str]] = {_ERROR: [], _WARNING: [], _HOST_NAME: []}
        try:
            for number, wire_type, size in wire.fields(source):
                if wire_type != wire.LENGTH:
                    continue
                data = wire.take(source, size)
                if number == _PLANE:
                    plane = Plane(data, xla.ARGS_READ[self._keep])
                    source.count_events(plane.cost)
                    self._add(plane)
                elif number in texts:
                    texts[number].append(data.decode(errors="replace"))
            if source.cut_short:
                raise ProfkitError(wire.CUT_SHORT)
            self._check_end(texts[_HOST_NAME])
        except ProfkitError as error:
            if str(error) != wire.CUT_SHORT or not self._found.count:
                raise
            message = "the file is cut short: only the devices and hosts before the cut count"
            self._notices.add("cut_short", message)
        hosts = texts[_HOST_NAME]
        return self._found.finish(self._header(texts[_ERROR] + texts[_WARNING], hosts), hosts)

    def _check_end(self, hosts: list[str]) -> None:
        """The file has no end mark, but the profiler writes the host's name after all planes.

        Where someone took the name out, the plane that the profiler adds last stands for it.
        """
        if hosts or (self._last_plane == _LAST_PLANE and self._seen[_HOST_PLANE]):
            return
        message = (
            f"the file lacks its usual end after the plane {excerpt(self._last_plane)}: "
            "devices or hosts may be missing too"
        )
        self._notices.add("cut_short", message)

    def _add(self, plane: Plane) -> None:
        self._last_plane = plane.name
        self._stats = plane.stats | self._stats
        if plane.name == programs.PLANE and self._keep >= Keep.DETAILS:
            self._programs += plane.kind_stats
        pid, device = self._pid(plane.name), xla.DEVICE.search(plane.name)
        if device and plane.stats:
            self._devices.setdefault(int(device["number"]), _properties(plane.stats))
        if not (parts := list(plane.parts())):
            return
        self._found.add(*self._rows(plane.track_names(pid)))
        with closing(
            ordered_map(lambda part: self._rows(plane.events(part, pid)), parts)
        ) as results:
            for _, (rows, frame) in results:
                self._earliest = int(rows.events["start"].min(initial=self._earliest))
                self._found.add(rows, frame)

    def _pid(self, plane_name: str) -> int:
        """The pid that XLA would give. A plane whose name came before belongs to another host."""
        device = xla.DEVICE.search(plane_name)
        pid = 1 + int(device["number"]) if device else _HOST_PID + (plane_name != _HOST_PLANE)
        pid += self._seen[plane_name] * xla.PIDS_OF_A_HOST
        while pid in self._pids:
            pid += 1
        self._seen[plane_name] += 1
        self._pids.add(pid)
        return pid

    def _rows(self, batch: Batch) -> tuple[Rows, bytes | None]:
        frame = None
        if self._keep == Keep.EVERYTHING:
            from profkit.formats.chrome.chunks import pack

            frame = pack(batch)
        return extract(batch, self._found.dialect, self._keep), frame

    def _header(self, complaints: list[str], hosts: list[str]) -> dict[str, msgspec.Raw]:
        header: dict[str, object] = {"displayTimeUnit": "ns"}
        header["deviceProperties"] = [{"id": n} | known for n, known in self._devices.items()]
        header[xla.VERSIONS_KEY] = {k: v for k, v in self._stats.items() if k.endswith("_version")}
        if known := programs.origins(self._programs):
            header[origins.XLA_KEY] = known
        # Times count from the start of the recording, except in old files.
        start = integer(self._stats.get("profile_start_time"))
        if self._earliest < start // 2:
            header[BASE_KEY] = start
        if complaints:
            first = complaints[0]
            for host in filter(None, hosts):
                first = first.removeprefix(f"{host}:").strip()
            message = f"the profiler reported {first[:QUOTED_CHARACTERS]!r}"
            header["profkit"] = {"warnings": [("profiler_warning", len(complaints), message)]}
        return {key: msgspec.Raw(msgspec.json.encode(value)) for key, value in header.items()}


def _properties(stats: dict[str, str]) -> dict[str, Any]:
    known = {ours: integer(stats[key]) for key, ours in _PROPERTIES.items() if key in stats}
    name = next((stats[key] for key in _NAME_STATS if key in stats), None)
    others = {key: value for key, value in stats.items() if key not in _PROPERTIES}
    return ({"name": name} if name else {}) | known | others
