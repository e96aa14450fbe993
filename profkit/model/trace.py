"""The one Trace that every reader builds and every analysis reads."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from profkit.model import intervals, tree
from profkit.model.arrays import (
    BLOCK_ROWS,
    Array,
    Floats,
    Interner,
    Ints,
    Mask,
    append,
    lookup,
    objects,
    sum_by,
)
from profkit.model.details import Details, Field
from profkit.model.events import CounterSamples, DeviceEvents, HostEvents, MemoryEvents
from profkit.model.kinds import WORK_KINDS, Kind, Repair, Role
from profkit.model.notices import Notices
from profkit.model.pools import Pool


class Thread(NamedTuple):
    pid: int | str
    tid: int | str
    name: str = ""
    process_name: str = ""

    def __str__(self) -> str:
        return self.name if str(self.tid) in self.name else f"{self.tid} {self.name}".rstrip()


class Stream(NamedTuple):
    device: int
    id: int | str
    name: str = ""


@dataclass
class Info:
    """What the file says about the recording as a whole."""

    producer: str = "Chrome JSON"
    version: str | None = None
    span_index: int | None = None
    rank: int | None = None
    world_size: int | None = None
    group_count: int | None = None  # of process groups
    process_cpu_utilization: float | None = None
    system_cpu_utilization: float | None = None
    options: dict[str, bool] = field(default_factory=dict)  # shapes, stacks, memory
    device_properties: list[dict[str, Any]] = field(default_factory=list)
    extra_info: dict[str, str] = field(default_factory=dict)
    pools: list[Pool] = field(default_factory=list)  # Only a memory snapshot has these.
    # For each of the program's files: its CRC-32, and what `enrich.source_files.calls_in` found.
    sources: dict[str, tuple[int, list[tuple[int, int, str]]]] = field(default_factory=dict)
    # When the monotonic clock read 0. It tells machines apart, and names none.
    booted_ns: int | None = None


def unnumbered(step_name: str) -> str:
    """The name that all steps share."""
    return re.sub(r"[\s#_:]*\d+$", "", step_name) or step_name


class Window(NamedTuple):
    start: int
    end: int


class Part(NamedTuple):
    """Where the events of a cut trace lie in the whole one."""

    whole: "Trace"
    host_rows: Ints
    device_rows: Ints
    clips_work: bool  # device events were clipped to a window, and not chosen by their launch


@dataclass(eq=False, repr=False)
class Trace:
    """Readers fill one in and hand it to `build.assemble`. After that nothing changes it."""

    names: list[str] = field(default_factory=lambda: [""])
    details: list[Details] = field(default_factory=lambda: [{}])
    threads: list[Thread] = field(default_factory=list)
    streams: list[Stream] = field(default_factory=list)
    host: HostEvents = field(default_factory=HostEvents.of)
    device: DeviceEvents = field(default_factory=DeviceEvents.of)
    memory: MemoryEvents = field(default_factory=MemoryEvents.of)
    frames: HostEvents = field(default_factory=HostEvents.of)  # Python calls: a second tree
    timers: HostEvents = field(default_factory=HostEvents.of)  # may overlap, so in no tree
    counters: CounterSamples = field(default_factory=CounterSamples.of)
    info: Info = field(default_factory=Info)
    warnings: Notices = field(default_factory=Notices)
    operator_kinds: tuple[Kind, ...] = (Kind.OPERATOR,)
    window: Window | None = None  # set on a part cut out of a longer trace
    whole_span: Window | None = None  # of that longer trace
    part: Part | None = None
    phase: Role = Role.NONE  # the phase of a server's steps that the user asked about
    roof: str | None = None  # the peak rates that the user gave, in place of the known ones
    machine: str = ""  # its host name, only to tell machines apart; it is never shown or written
    source: object = None  # what only a writer needs; opaque outside `formats`
    facts: dict[object, object] = field(default_factory=dict, init=False)  # kept by `enrich`

    @property
    def whole(self) -> "Trace":
        """The trace that this one was cut from, or else itself."""
        return self.part.whole if self.part else self

    @property
    def is_snapshot(self) -> bool:
        """Whether it records an allocator's blocks, and no work."""
        return bool(self.info.pools)

    @property
    def has_times(self) -> bool:
        """An old snapshot has only the order of its events."""
        return self.info.options.get("times", True)

    def relink(self, moved_to: Ints) -> None:
        """Follow host events to their new rows. `moved_to` ends with -1, for no row."""
        self.device.relink(moved_to)
        self.memory.relink(moved_to)

    def text(self, name: Ints) -> Array:
        """The text of interned names."""
        return self._name_objects[name]

    def name_matches(self, name: Ints, test: Callable[[str], object]) -> Mask:
        """Apply a test to interned names, once for each distinct one."""
        return self.name_codes(name, lambda text: bool(test(text))).view(bool)

    def name_codes(self, name: Ints, code: Callable[[str], int]) -> Ints:
        """A small number for each interned name, worked out once for each distinct one."""
        codes = np.zeros(len(self.names), np.int8)
        codes[name] = True
        used = np.flatnonzero(codes)
        codes[used] = list(map(code, self.text(used)))
        return codes.take(name)

    def outermost(self, rows: Ints) -> Ints:
        """Those of the ascending host rows that lie inside none of the others."""
        return rows[tree.outermost(rows, np.zeros_like(rows), self.stop)]

    def detail_numbers(self, details: Ints, key: Field) -> Floats:
        """One numeric detail for a `details` column, NaN where it was not recorded."""
        values = (entry.get(key) for entry in self.details)
        known = [v if isinstance(v, int | float) and abs(v) < 2**63 else np.nan for v in values]
        return np.array(known, np.float64)[details]

    @cached_property
    def _name_objects(self) -> Array:
        return objects(self.names)

    @cached_property
    def span(self) -> Window:
        """From the first event's start to the last one's end."""
        slices = [t for t in (self.host, self.device, self.frames, self.timers) if len(t)]
        moments = [t.start for t in (self.memory, self.counters) if len(t)]
        return Window(
            min((int(t.min()) for t in [*(s.start for s in slices), *moments]), default=0),
            max((int(t.max()) for t in [*(s.end for s in slices), *moments]), default=0),
        )

    @property
    def origin(self) -> int:
        """What the times that users see count from. Cutting a trace does not move it."""
        return (self.whole_span or self.span).start

    @cached_property
    def process_of(self) -> Ints:
        """A number for each thread's process, then -1 for no thread."""
        return append(Interner[int | str]().numbers(thread.pid for thread in self.threads), -1)

    # One value for each host event

    @cached_property
    def stop(self) -> Ints:
        """The row after the last descendant."""
        return tree.subtree_stops(self.host.parent)

    @cached_property
    def is_operator(self) -> Mask:
        return self.host.is_a(*self.operator_kinds)

    @cached_property
    def operator_of(self) -> Ints:
        """The event itself if it is an operator, else the nearest operator above it, else -1."""
        return tree.nearest(self.host.parent, self.is_operator)

    @property
    def is_top_operator(self) -> Mask:
        """The operators that the program itself called, and no other operator."""
        return self.is_operator & (lookup(self.operator_of, self.host.parent, -1) < 0)

    @cached_property
    def collective_of(self) -> Ints:
        """As `operator_of`, for collectives."""
        return tree.nearest(self.host.parent, self.host.role == Role.COLLECTIVE)

    @cached_property
    def frame_of(self) -> Ints:
        """The innermost Python frame that was running when the event started, or -1."""
        host, frames = self.host, self.frames
        return tree.enclosing(
            frames.parent, frames.thread, frames.start, frames.end - 1, host.thread, host.start
        )

    @cached_property
    def cpu_self_ns(self) -> Ints:
        return self.uncovered_ns(self.host.parent)

    @cached_property
    def gpu_total_ns(self) -> Ints:
        return self.launched_ns(self.kernel_ns)

    @cached_property
    def device_total_ns(self) -> Ints:
        return self.launched_ns(self.work_ns)

    @cached_property
    def gpu_self_ns(self) -> Ints:
        return sum_by(self.device.owner, self.kernel_ns, len(self.host))

    @cached_property
    def device_self_ns(self) -> Ints:
        return sum_by(self.device.owner, self.work_ns, len(self.host))

    def launched_ns(self, time: Ints) -> Ints:
        """What each event and those inside it own. A runtime call has what it launched."""
        total, by_call = tree.subtree_sums(self.stop, self.device.owner, time), self.is_from_call
        np.add.at(total, self.device.launch[by_call], time[by_call])
        return total

    def uncovered_ns(self, parent: Ints) -> Ints:
        """Each host event's duration less the union of the events that `parent` puts under it."""
        host = self.host
        uncovered = host.duration
        # Whole top-level subtrees at a time, which bounds the engine's scratch memory.
        tops = append(np.flatnonzero(host.parent < 0), len(host))
        cuts = tops[np.searchsorted(tops, [*range(0, len(host), BLOCK_ROWS), len(host)])].tolist()
        for first, last in pairwise(cuts):
            rows = first + np.flatnonzero(parent[first:last] >= 0)
            above = parent.take(rows).astype(np.int64)
            start = np.maximum(host.start.take(rows), host.start.take(above))
            end = np.minimum(host.end.take(rows), host.end.take(above))
            children = intervals.of(start, end, above - first)
            uncovered[first:last] -= intervals.total(children, last - first)
        return uncovered

    # One value for each device event

    @cached_property
    def is_work(self) -> Mask:
        return self.device.is_a(*WORK_KINDS)

    @cached_property
    def is_timed_work(self) -> Mask:
        timed: Mask = self.device.repair != Repair.UNTIMED
        return self.is_work & timed

    @property
    def is_from_call(self) -> Mask:
        """Its launch is a runtime call."""
        found: Mask = lookup(self.host.kind, self.device.launch, -1) == Kind.RUNTIME
        return found

    @cached_property
    def kernel_ns(self) -> Ints:
        return np.where(self.device.is_a(Kind.KERNEL), self.device.duration, 0)

    @cached_property
    def work_ns(self) -> Ints:
        return np.where(self.is_work, self.device.duration, 0)

    @cached_property
    def device_number(self) -> Ints:
        return np.array([stream.device for stream in self.streams], np.int64)[self.device.stream]

    @cached_property
    def charged_to(self) -> Ints:
        """The owner, or the launch if that was made outside every other event, or -1."""
        return np.where(self.device.owner >= 0, self.device.owner, self.device.launch)

    @cached_property
    def has_device_work(self) -> bool:
        return bool(self.is_work.any())
