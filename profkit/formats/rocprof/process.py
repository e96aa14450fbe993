"""What the records of one process mean, whether they came from JSON or from a database."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import msgspec

from profkit.enrich import build
from profkit.errors import ProfkitError
from profkit.formats.chrome.dialects import nvtx, rocm
from profkit.formats.chrome.dialects.base import Meaning, byte_count
from profkit.formats.keep import Keep
from profkit.formats.launches import add_blocks_per_sm
from profkit.formats.records import Description, Gatherer, Track
from profkit.model.details import Details
from profkit.model.kinds import Kind
from profkit.model.privacy import without_hosts
from profkit.model.trace import Info, Stream, Thread, Trace

Number = int | None
_DEVICE_NUMBERS = 2**20  # A damaged number is wrapped, so that it fits the column of devices.
_NO_RANGES = ("roctxRangePop", "roctxRangeStop", "roctxGetThreadId")
_FREE_RANGES = ("roctxRangeStartA", "roctxProcessRangeA")


class _Bank(msgspec.Struct):
    size_in_bytes: int = 0


class Hardware(msgspec.Struct):
    """What both formats say of an agent in JSON."""

    product_name: str = ""
    cu_count: int = 0
    wave_front_size: int = 0
    mem_banks: list[_Bank] = []


@dataclass
class Process:
    keep: Keep
    pid: int = 0
    host_name: str = ""
    gpus: dict[Number, int] = field(default_factory=dict)  # Each GPU agent has a device number.
    hardware: dict[Number, Hardware] = field(default_factory=dict)
    kernels: dict[Number, tuple[str, Number]] = field(default_factory=dict)  # name and registers
    thread_names: dict[Number, str] = field(default_factory=dict)

    def call(self, tid: Number, domain: str, name: str, text: str | None) -> Description | None:
        """`text` is what the program gave to roctx."""
        domain, details = domain.upper(), Details()
        if name in _NO_RANGES:
            return None
        if "MARKER" in domain:
            is_mark = name == "roctxMarkA" or "CONTROL" in domain or "NAME" in domain
            meaning, details = rocm.marker(text or name, is_mark)
        elif "RCCL" in domain:
            meaning = nvtx.meaning(name, "NCCL")[0]._replace(category="RCCL API")
        else:
            library = rocm.HIP if "HIP" in domain else rocm.HSA if "HSA" in domain else domain
            meaning = Meaning(
                Kind.RUNTIME if "API" in domain else Kind.RANGE, name, category=library
            )
        track = (self.pid, tid or 0)
        return Description(meaning, track, self._kept(details), name in _FREE_RANGES)

    def dispatch(
        self, agent: Number, stream: Number, queue: Number, kernel: Number, *sizes: Number
    ) -> Description:
        """`sizes` are the grid's three, the workgroup's three, and that of the shared memory."""
        name, registers = self.kernels.get(kernel, (f"kernel {kernel}", None))
        details = rocm.launch(sizes[:3], sizes[3:6]) if sizes else {}
        if details and sizes[6] is not None:
            details["shared_memory"] = sizes[6]
        if details and registers:
            details["registers"] = registers
        track = (self.pid, self._device(agent), stream or 0, None if stream else queue)
        return Description(rocm.kernel(name), track, self._kept(details))

    def copy(
        self, name: str, source: Number, target: Number, stream: Number, size: Number = None
    ) -> Description:
        between_gpus = source != target and source in self.gpus and target in self.gpus
        device = self._device(source if source in self.gpus else target)
        details: Details = {"bytes": size} if byte_count(size) >= 0 else {}
        track = (self.pid, device, stream or 0, None)
        return Description(rocm.copy(name, between_gpus), track, self._kept(details))

    def _device(self, agent: Number) -> int:
        return self.gpus.get(agent, 0) % _DEVICE_NUMBERS

    def _kept(self, details: Details) -> bytes:
        return msgspec.json.encode(details) if self.keep else b"{}"

    def properties(self) -> dict[int, dict[str, Any]]:
        found = {}
        for agent, gpu in self.hardware.items():
            stated = {
                "name": gpu.product_name,
                "total_global_memory": byte_count(sum(b.size_in_bytes for b in gpu.mem_banks), 0),
                "sm_count": byte_count(gpu.cu_count, 0),
                "warp_size": byte_count(gpu.wave_front_size, 0),
            }
            number = self._device(agent)
            found[number] = {"id": number} | {key: value for key, value in stated.items() if value}
        return found


def finish(found: Gatherer, processes: list[Process], keep: Keep) -> Trace:
    if not found.threads and not found.streams:
        raise ProfkitError(
            "this output of rocprofv3 has no kernels, copies, calls or ranges; "
            "record with `rocprofv3 --runtime-trace`"
        )
    queues = Counter(track[:2] for track in found.streams if track[3] is not None)

    def stream_of(track: Track) -> Stream:
        """Where streams were not traced all work is on stream 0, and only its queue is known."""
        _, device, stream, queue = track
        return Stream(
            device, stream if queue is None or queues[track[:2]] < 2 else f"queue {queue}"
        )

    trace = found.trace(stream_of)
    names = {(one.pid, tid): name for one in processes for tid, name in one.thread_names.items()}
    trace.threads = [Thread(pid, tid, names.get((pid, tid), "")) for pid, tid in found.threads]
    gpus = {number: gpu for one in processes for number, gpu in one.properties().items()}
    trace.info = Info("rocprofv3", device_properties=[gpus[number] for number in sorted(gpus)])
    add_blocks_per_sm(trace)
    rocm.link_to_hip_calls(trace)
    build.assemble(trace)
    hosts = [one.host_name for one in processes]
    return trace if keep == Keep.EVERYTHING else without_hosts(trace, hosts)
