"""Read the JSON of rocprofv3. Its command line and its settings are never decoded."""

from typing import Any, NamedTuple

import msgspec
import numpy as np

from profkit.errors import ProfkitError
from profkit.formats.chrome.batch import integers
from profkit.formats.chrome.dialects import nvtx
from profkit.formats.chrome.document import JOINED
from profkit.formats.chrome.mend import TOO_DEEP
from profkit.formats.inputs import Input
from profkit.formats.keep import Keep
from profkit.formats.piles import Pile
from profkit.formats.records import Description, Gatherer, events_of, keys_of
from profkit.formats.rocprof.process import Hardware, Number, Process, finish
from profkit.formats.rocprof.scanner import CutShort, Scanner
from profkit.model.arrays import MISSING, Array, Interner, Ints, find, lookup
from profkit.model.notices import Notices
from profkit.model.trace import Trace

_GPU = 2


# Being frozen, the parts of a record can be keys.
class _Handle(msgspec.Struct, frozen=True, gc=False):
    handle: Number = None


class _Extent(msgspec.Struct, frozen=True, gc=False):
    x: int = 0
    y: int = 0
    z: int = 0


class _Ids(msgspec.Struct, frozen=True, gc=False):
    internal: int = 0


class _Target(msgspec.Struct, frozen=True, gc=False):
    agent_id: _Handle = _Handle()
    queue_id: _Handle = _Handle()
    kernel_id: Number = None


class _Launch(_Target, frozen=True):
    grid_size: _Extent = _Extent()
    workgroup_size: _Extent = _Extent()
    group_segment_size: Number = None


class _Record(msgspec.Struct, gc=False):
    start_timestamp: int = MISSING
    end_timestamp: int = MISSING
    correlation_id: _Ids = _Ids()
    kind: int = -1
    operation: int = -1
    thread_id: Number = None
    stream_id: _Handle = _Handle()


class _Dispatch(_Record):
    dispatch_info: _Target = _Target()


class _DetailedDispatch(_Record):
    dispatch_info: _Launch = _Launch()


class _Copy(_Record):
    src_agent_id: _Handle = _Handle()
    dst_agent_id: _Handle = _Handle()
    bytes: Number = None


class _Agent(Hardware):
    id: _Handle = _Handle()
    type: int = 0
    node_id: int = 0
    logical_node_type_id: Number = None  # Files of 2024 lack it.


class _Node(msgspec.Struct):
    hostname: str = ""


class _Metadata(msgspec.Struct):
    pid: int = 0
    node: _Node = msgspec.field(default_factory=_Node)


class _Domain(msgspec.Struct):
    kind: str = ""
    operations: list[str] = []


class _Text(msgspec.Struct, gc=False):
    key: int = 0
    value: str = ""


class _Symbol(msgspec.Struct, gc=False):
    kernel_id: Number = None
    formatted_kernel_name: str = ""
    demangled_kernel_name: str = ""
    kernel_name: str = ""
    arch_vgpr_count: Number = None


class _Piece(NamedTuple):
    columns: dict[str, Array]
    keys: list[Any]


def _piece(records: list[Any], keys: list[Any]) -> _Piece:
    numbers = Interner[Any]()
    columns = {
        "key": numbers.numbers(keys),
        "start": integers([one.start_timestamp for one in records], MISSING),
        "end": integers([one.end_timestamp for one in records], MISSING),
        "correlation": integers([one.correlation_id.internal or -1 for one in records]),
    }
    return _Piece(columns, list(numbers))


def _calls(records: list[_Record]) -> _Piece:
    return _piece(records, [(one.thread_id, one.kind, one.operation) for one in records])


def _dispatches(records: list[_Dispatch]) -> _Piece:
    return _piece(records, [(one.stream_id.handle, one.dispatch_info) for one in records])


def _copies(records: list[_Copy]) -> _Piece:
    keys = [
        (
            r.kind,
            r.operation,
            r.src_agent_id.handle,
            r.dst_agent_id.handle,
            r.stream_id.handle,
            r.bytes,
        )
        for r in records
    ]
    return _piece(records, keys)


def _kernels(symbols: list[_Symbol]) -> dict[Number, tuple[str, Number]]:
    return {
        one.kernel_id: (
            one.formatted_kernel_name or one.demangled_kernel_name or one.kernel_name,
            one.arch_vgpr_count,
        )
        for one in symbols
    }


def read(source: Input, keep: Keep) -> Trace:
    scanner, found, runs = Scanner(source), Gatherer(Notices()), list[_Run]()
    is_cut = source.cut_short
    try:
        for key in scanner.members():
            if key != b"rocprofiler-sdk-tool":
                scanner.skip()
                continue
            for _ in scanner.entries():
                runs.append(_Run(source, scanner, keep))
                runs[-1].read()
        if scanner.peek():
            raise ProfkitError(JOINED)
    except CutShort:
        is_cut = True
    except RecursionError:
        raise ProfkitError(TOO_DEEP) from None
    for run in runs:
        run.add_to(found)
    if is_cut or source.cut_short:
        if not found.threads and not found.streams:
            raise ProfkitError("the file is cut short before its first event")
        message = (
            "the file is cut short: only the records before the cut count, and rocprofv3 writes "
            "all kernels first, then calls, ranges and copies"
        )
        found.notices.add("cut_short", message)
    return finish(found, [run.process for run in runs], keep)


class _Run:
    """One process. Its records are described at the end, since the names may come after them."""

    def __init__(self, source: Input, scanner: Scanner, keep: Keep) -> None:
        self._source, self._scanner, self._keep = source, scanner, keep
        self.process = Process(keep)
        self._domains: list[_Domain] = []
        self._lists: list[tuple[bytes, Pile, Interner[Any]]] = []
        self._texts, self._markers = Interner[bytes](), Pile()

    def read(self) -> None:
        scanner, process = self._scanner, self.process
        for key in scanner.members():
            if key == b"metadata":
                metadata = scanner.value(_Metadata)
                process.pid, process.host_name = metadata.pid, metadata.node.hostname
            elif key == b"agents":
                self._take_agents(scanner.value(list[_Agent]))
            elif key == b"kernel_symbols":
                for kernels in scanner.items(_Symbol, _kernels):
                    process.kernels |= kernels
            elif key in (b"strings", b"buffer_records", b"callback_records"):
                read = self._read_strings if key == b"strings" else self._read_records
                for name in scanner.members():
                    read(name)
            else:
                scanner.skip()

    def _take_agents(self, agents: list[_Agent]) -> None:
        gpus = sorted((one for one in agents if one.type == _GPU), key=lambda one: one.node_id)
        for position, gpu in enumerate(gpus):
            stated = gpu.logical_node_type_id
            self.process.gpus[gpu.id.handle] = position if stated is None else stated
            self.process.hardware[gpu.id.handle] = gpu

    def _read_strings(self, name: bytes) -> None:
        if name == b"buffer_records":
            self._domains = self._scanner.value(list[_Domain])
        elif name == b"marker_api":
            for ids, number, texts in self._scanner.items(_Text, self._distinct_texts):
                self._markers.add({"id": ids, "text": self._texts.numbers(texts)[number]})
        else:
            self._scanner.skip()

    def _distinct_texts(self, entries: list[_Text]) -> tuple[Ints, Ints, list[bytes]]:
        texts, numbers = [one.value.encode() for one in entries], Interner[bytes]()
        if self._keep < Keep.EVERYTHING:
            texts = nvtx.without_serial_numbers(texts)
        return integers([one.key for one in entries]), numbers.numbers(texts), list(numbers)

    def _read_records(self, name: bytes) -> None:
        if name == b"kernel_dispatch":
            pieces = self._scanner.items(
                _DetailedDispatch if self._keep else _Dispatch, _dispatches
            )
        elif name == b"memory_copy":
            pieces = self._scanner.items(_Copy, _copies)
        elif name.endswith(b"_api"):
            pieces = self._scanner.items(_Record, _calls)
        else:
            self._scanner.skip()
            return
        pile, keys = Pile(), Interner[Any]()
        self._lists.append((name, pile, keys))
        for columns, own_keys in pieces:
            self._source.count_events(len(columns["key"]))
            pile.add(columns | {"key": keys.numbers(own_keys)[columns["key"]]})

    def add_to(self, found: Gatherer) -> None:
        for name, pile, keys in self._lists:
            if not len(pile):
                continue
            columns = pile.drain()
            if name == b"kernel_dispatch":
                described = [self._dispatch(*key) for key in keys]
            elif name == b"memory_copy":
                described = [self.process.copy(self._named(*key[:2])[1], *key[2:]) for key in keys]
            else:
                columns["key"], described = self._described_calls(name, columns, list(keys))
            found.add(events_of(described, **columns))

    def _described_calls(
        self, name: bytes, columns: dict[str, Array], keys: list[Any]
    ) -> tuple[Ints, list[Any]]:
        key, texts = columns["key"], [*(text.decode() for text in self._texts), None]
        text = np.full(len(key), -1)
        if name == b"marker_api" and len(self._markers):
            markers = self._markers.drain()
            text = lookup(markers["text"], find(markers["id"], columns["correlation"]), -1)
        key, pairs = keys_of([key, text], len(key))
        return key, [
            self.process.call(keys[call][0], *self._named(*keys[call][1:]), texts[number])
            for call, number in pairs
        ]

    def _dispatch(self, stream: Number, one: _Target) -> Description:
        sizes: tuple[Number, ...] = ()
        if isinstance(one, _Launch):
            extents = map(msgspec.structs.astuple, (one.grid_size, one.workgroup_size))
            sizes = (*(size for extent in extents for size in extent), one.group_segment_size)
        agent, queue = one.agent_id.handle, one.queue_id.handle
        return self.process.dispatch(agent, stream, queue, one.kernel_id, *sizes)

    def _named(self, kind: int, operation: int) -> tuple[str, str]:
        """The names of a record's domain and of its operation."""
        domain = self._domains[kind] if 0 <= kind < len(self._domains) else _Domain(f"API {kind}")
        is_known = 0 <= operation < len(domain.operations)
        return domain.kind, domain.operations[
            operation
        ] if is_known else f"{domain.kind} {operation}"
