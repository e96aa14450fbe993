"""What an export says beside its events: strings, threads, GPUs, and the recording itself."""

import re
from functools import cached_property
from typing import Any

from profkit.formats.database import Database, record, text
from profkit.formats.records import HALF_MAX_TIME_NS
from profkit.model.notices import QUOTED_CHARACTERS, Notices
from profkit.model.trace import Info, Thread

_DEVICE_NUMBERS = 2**20  # A damaged id is wrapped, so that it fits the column of devices.
_ID_BITS = 24  # A global id has the machine, then the process, then the thread.
_ID_MASK = 0xFFFFFF
_THREAD_NAME, _DOMAIN_NAME = 39, 75
_ERROR, _WARNING = 3, 2
_LOSS = re.compile(r"(?i)not all .{0,40}collected|dropped|\blost\b")
# A complaint about a launch can quote the environment, which holds secrets.
_ENVIRONMENT = re.compile(r"(?<=[A-Za-z0-9_]=).*", re.DOTALL)
_RANK = re.compile(r"(?:^|;)(RANK|OMPI_COMM_WORLD_RANK|PMI_RANK)=(\d{1,9})(?=;|$)")
_WORLD_SIZES = {
    "RANK": "WORLD_SIZE",
    "OMPI_COMM_WORLD_RANK": "OMPI_COMM_WORLD_SIZE",
    "PMI_RANK": "PMI_SIZE",
}
_PROPERTIES = {
    "name": "name",
    "totalMemory": "total_global_memory",
    "computeMajor": "compute_major",
    "computeMinor": "compute_minor",
    "smCount": "sm_count",
    "threadsPerWarp": "warp_size",
    "maxThreadsPerBlock": "max_threads_per_block",
    "maxRegistersPerBlock": "regs_per_block",
    "maxRegistersPerSm": "regs_per_multiprocessor",
    "maxShmemPerBlock": "shared_memory_per_block",
    "maxShmemPerBlockOptin": "shared_memory_per_block_optin",
    "maxShmemPerSm": "shared_memory_per_multiprocessor",
    "memoryBandwidth": "memory_bandwidth",
}


def process_of(global_id: int) -> int:
    return global_id >> _ID_BITS & _ID_MASK


class Session:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._strings: dict[int, bytes] = dict(database.whole_rows("StringIds", "id", "value"))
        self._gpus = {
            (pid, cuda_id): gpu
            for pid, cuda_id, gpu in database.whole_rows(
                "TARGET_INFO_CUDA_DEVICE", "pid cudaId gpuId"
            )
        }
        # With CUDA_VISIBLE_DEVICES each process has a GPU 0 of its own.
        pairs = {(cuda_id, gpu) for (_, cuda_id), gpu in self._gpus.items()}
        self._numbers_agree = len(pairs) == len(dict(pairs)) == len({gpu for _, gpu in pairs})
        self.domains: dict[tuple[int, int], str] = {}
        self._thread_names = {
            thread: self.string(name)
            for thread, name in database.whole_rows("ThreadNames", "globalTid nameId")
        }
        self._take_nvtx_names()

    def _take_nvtx_names(self) -> None:
        table, numbers = "NVTX_EVENTS", "eventType globalTid domainId textId"
        event_type = self._database.select(table, "eventType", "INTEGER")
        names = f"{event_type} IN ({_THREAD_NAME}, {_DOMAIN_NAME})"
        for kind, thread, domain, number, own in self._database.rows(table, numbers, "text", names):
            name = text(own or self.stored(number))
            if kind == _THREAD_NAME:
                self._thread_names[thread] = name
            else:
                self.domains[process_of(thread or 0), domain] = name

    def string(self, number: int | None) -> str:
        return text(self.stored(number))

    def stored(self, number: int | None) -> bytes:
        return b"" if number is None else self._strings.get(number, b"")

    @cached_property
    def _process_names(self) -> dict[int, bytes]:
        return dict(self._database.whole_rows("PROCESSES", "pid", "name"))

    def thread(self, global_id: int) -> Thread:
        pid, name = process_of(global_id), self._thread_names.get(global_id, "")
        process_name = text(self._process_names.get(pid, b""))
        return Thread(pid, global_id & _ID_MASK, name, process_name)

    def device(self, pid: int, cuda_id: int) -> int:
        """CUDA's number, or the machine's where the processes mean different GPUs by it."""
        return (
            cuda_id if self._numbers_agree else self._gpus.get((pid, cuda_id), cuda_id)
        ) % _DEVICE_NUMBERS

    def start_ns(self) -> int:
        starts = self._database.whole_rows("TARGET_INFO_SESSION_START_TIME", "utcEpochNs")
        return next((start for (start,) in starts if 0 <= start < HALF_MAX_TIME_NS), 0)

    def setting(self, name: str, *tables: str) -> str:
        rows = (
            row for table in tables for row in self._database.whole_rows(table, texts="name value")
        )
        return next((text(value) for key, value in rows if text(key) == name), "")

    def info(self, working_processes: int) -> Info:
        version = self.setting("EXPORT_PRODUCT_VERSION", "META_DATA_EXPORT", "EXPORT_META_DATA")
        info = Info("Nsight Systems", version or None, device_properties=self._properties())
        environment = self.setting("DeviceEnvironment", "TARGET_INFO_SYSTEM_ENV")
        if working_processes == 1 and (rank := _RANK.search(environment)):
            size = re.search(rf"(?:^|;){_WORLD_SIZES[rank[1]]}=(\d{{1,9}})", environment)
            info.rank, info.world_size = int(rank[2]), int(size[1]) if size else None
        return info

    def _properties(self) -> list[dict[str, Any]]:
        numbers = {gpu: self.device(*known) for known, gpu in self._gpus.items()}
        found = {}
        columns = ["id", "cuDevice", *_PROPERTIES]
        columns.remove("name")
        for row in self._database.rows("TARGET_INFO_GPU", " ".join(columns), "name"):
            gpu = record([*columns, "name"], row)
            number = numbers.get(row[0], -1) if numbers else gpu.get("cuDevice", gpu.get("id", -1))
            if number >= 0:
                known = {ours: gpu[key] for key, ours in _PROPERTIES.items() if key in gpu}
                found[number] = {"id": number} | known
        return [found[number] for number in sorted(found)]

    def complaints(self) -> Notices:
        notices = Notices()
        for severity, stored in self._database.whole_rows("DIAGNOSTIC_EVENT", "severity", "text"):
            if severity == _ERROR or (severity == _WARNING and _LOSS.search(text(stored))):
                said = _ENVIRONMENT.sub("…", text(stored))[:QUOTED_CHARACTERS]
                notices.add("profiler_warning", f"the profiler reported {said!r}")
        return notices
