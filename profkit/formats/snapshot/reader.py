"""Read a memory snapshot. Each allocation lies under a mark that is named after the user's line."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from profkit.enrich import build
from profkit.errors import ProfkitError
from profkit.formats.inputs import Input
from profkit.formats.keep import Keep
from profkit.formats.snapshot import history
from profkit.formats.snapshot.contents import Contents, Device, contents_of
from profkit.formats.snapshot.history import NO_STACK, Changes
from profkit.formats.snapshot.layout import Layout
from profkit.formats.snapshot.stacks import BACKWARD_PASS, UNKNOWN, Origin, origins
from profkit.model import tree
from profkit.model.arrays import Interner, Ints, Mask, inverse, lookup, run_starts
from profkit.model.events import CounterSamples, HostEvents, MemoryEvents
from profkit.model.kinds import Kind, Role
from profkit.model.pools import EARLIER, FORWARD_PASS, MAX_AMOUNT, Moment, Pool
from profkit.model.repair import MAX_TIME_NS
from profkit.model.trace import Info, Thread, Trace

MAX_FAILURES = 8  # Each costs a pass over the history, and a search for a batch size has hundreds.
_EMPTY_STACK, _POOL = NO_STACK - 1, NO_STACK - 2  # These stand in place of a stack's number.
_STEP = re.compile(r"ProfilerStep#\d+")


class _Rows(NamedTuple):
    """One device's memory events, in order."""

    changes: Changes
    time: Ints
    is_pool: Mask
    allocated: Ints
    reserved: Ints


def read(source: Input, keep: Keep) -> Trace:
    contents = contents_of(source)
    if not contents.devices:
        raise ProfkitError("the snapshot is empty: it was taken before the program used a GPU")
    source.count_events(sum(len(one.action) for one in contents.devices.values()))
    return _Builder(contents, keep).trace()


class _Builder:
    def __init__(self, contents: Contents, keep: Keep) -> None:
        self._contents, self._keep = contents, keep
        self._trace = Trace(info=Info("PyTorch"))
        self._names = Interner[str]()
        self._names.numbers([""])
        self._host: list[HostEvents] = []
        self._memory: list[MemoryEvents] = []
        self._counters: list[CounterSamples] = []
        self._describe(origins(contents))
        times = [one.time_us[history.has_time(one)] for one in contents.devices.values()]
        self._first_ns = min((1000 * int(one.min()) for one in times if len(one)), default=None)

    def _describe(self, found: list[Origin]) -> None:
        """Columns by stack. The last but one is for a history's entry with an empty stack."""
        # Autograd's threads run no Python, so where other entries have frames, that is theirs.
        self._is_empty = np.array([not stack for stack in self._contents.stacks] + [False] * 2)
        found.insert(-1, found[-1]._replace(name=BACKWARD_PASS, role=Role.BACKWARD))
        self._origins = found
        self._has_frames = np.array([bool(one.stack) for one in found])
        self._name = self._names.numbers(one.name for one in found)
        self._library = self._names.numbers(one.library for one in found)
        self._role = np.array([one.role for one in found], np.int8)
        stacks = Interner[tuple[str, ...]]()
        self._details = stacks.numbers([(), *(tuple(one.stack) for one in found)])[1:]
        self._trace.details = [{"stack": list(stack)} if stack else {} for stack in stacks]
        entered: dict[str, int] = {}
        for line in filter(None, (one.model_line for one in found)):
            entered[line.file] = min(line.number, entered.get(line.file, line.number))
        lines = [one.model_line for one in found]
        self._is_first_line = np.array([bool(a and a.number == entered[a.file]) for a in lines])

    def trace(self) -> Trace:
        trace, devices = self._trace, self._contents.devices
        for number, device in devices.items():
            self._add(number, device)
        trace.names = list(self._names)
        trace.memory = MemoryEvents.join(self._memory)
        trace.counters = CounterSamples.join(self._counters)
        trace.host = host = HostEvents.join(self._host)
        is_mark = host.is_a(Kind.MARK)
        order = tree.time_order(host.thread, host.start, host.end, is_mark, False)
        host.reorder(order)
        host.parent = tree.nest(host.thread, host.start, host.end, is_mark[order])
        trace.relink(inverse(order, len(order)))
        owners = trace.memory.parent[trace.memory.change > 0]
        trace.info.options = {
            "memory": True,
            "stacks": bool(lookup(host.details, owners, 0).any()),
            "history": any(one.does("alloc").any() for one in devices.values()),
            "times": self._first_ns is not None,
        }
        return build.assemble(trace, stored_tree=True)

    def _add(self, number: int, device: Device) -> None:
        place, thread = f"gpu:{number}", len(self._trace.threads)
        self._trace.threads.append(Thread(0, number, place, "PyTorch's allocator"))
        blocks = history.blocks(device, self._trace.warnings)
        rows = _rows(device, blocks, self._first_ns)
        changes = rows.changes
        asks = ~rows.is_pool & (changes.change >= 0)
        stack = changes.stack[asks]
        if self._has_frames[device.stack].any():
            stack[self._is_empty[stack] & ~changes.is_implied[asks]] = _EMPTY_STACK
        parent = np.full(len(asks), -1)
        parent[asks] = sum(map(len, self._host)) + np.arange(len(stack))
        time, role = rows.time[asks], self._role[stack]
        columns = {"name": self._name, "category": self._library, "details": self._details}
        marks = {key: column[stack] for key, column in columns.items()}
        seen = ~changes.is_implied[asks]
        if seen.any():
            marks["name"][~seen & (marks["name"] == self._names[UNKNOWN])] = self._names[EARLIER]
        self._mark(time, thread, role=role, **marks)
        begins = time[seen][self._begins_pass(stack[seen])]
        self._mark(begins, thread, name=self._names[FORWARD_PASS])
        if self._first_ns is not None:
            self._host.append(self._ranges(number, thread, int(rows.time[0]), int(rows.time[-1])))
        kind = np.where(changes.is_implied, Role.IMPLIED, Role.NONE)
        self._memory.append(
            MemoryEvents.of(
                start=rows.time,
                name=self._names[place],
                thread=thread,
                parent=parent,
                role=np.where(rows.is_pool, Role.RESERVE, kind),
                address=changes.address,
                change=np.where(rows.is_pool & changes.is_implied, 0, changes.change),
                allocated=rows.allocated,
                reserved=rows.reserved,
            )
        )
        if self._keep == Keep.EVERYTHING:
            self._count(f"{place} allocated", thread, rows.time, rows.allocated)
            self._count(f"{place} reserved", thread, rows.time, rows.reserved)
        failures = np.flatnonzero(asks & (changes.change == 0))
        lines = [self._origins[one].name for one in stack[changes.change[asks] == 0].tolist()]
        self._trace.info.pools += _pools(place, device, blocks, rows, failures, lines)

    def _mark(self, time: Ints, thread: int, **columns: Ints | int) -> None:
        marks = HostEvents.of(start=time, end=time, kind=Kind.MARK, thread=thread, **columns)
        self._host.append(marks)

    def _count(self, name: str, thread: int, time: Ints, level: Ints) -> None:
        """Trace viewers draw counters, and not memory events."""
        moves = run_starts(level)
        samples = {"start": time[moves], "value": level[moves], "thread": thread}
        self._counters.append(CounterSamples.of(name=self._names[name], **samples))

    def _begins_pass(self, stack: Ints) -> Mask:
        """Where the outermost `forward` comes back to its first line, or runs after other work.

        Other work proves nothing alone: a model's own threads and hooks have stacks without it.
        """
        role = self._role[stack]
        rows = np.flatnonzero(role == Role.FORWARD)
        is_first, begins = self._is_first_line[stack[rows]], np.zeros(len(stack), bool)
        trained = np.cumsum((role == Role.BACKWARD) | (role == Role.OPTIMIZATION))[rows]
        follows_other = run_starts(rows - np.arange(len(rows)))
        begins[rows] = run_starts(trained) | (is_first & (run_starts(is_first) | follows_other))
        return begins

    def _ranges(self, number: int, thread: int, first: int, last: int) -> HostEvents:
        """The annotations of one device. The history may have lost either end of one."""
        opened: dict[str, list[int]] = {}
        spans = []
        for device, time_us, is_start, name in self._contents.annotations:
            if device == number and 0 < (time := 1000 * time_us) < MAX_TIME_NS:
                if is_start:
                    opened.setdefault(name, []).append(time)
                else:  # Times are cut to microseconds.
                    spans.append((name, (opened.get(name) or [first]).pop(), time + 999))
        spans += [(name, time, last + 1) for name, times in opened.items() for time in times]
        # Annotations are kept apart from the history, and can go back much further.
        spans = [(name, max(a, first), b) for name, a, b in spans if b > max(a, first)]
        return HostEvents.of(
            start=[start for _, start, _ in spans],
            end=[end for _, _, end in spans],
            name=self._names.numbers(name for name, _, _ in spans),
            kind=[Kind.STEP if _STEP.fullmatch(name) else Kind.RANGE for name, _, _ in spans],
            thread=thread,
        )


def _rows(device: Device, blocks: Changes, first_ns: int | None) -> _Rows:
    """A failure is a change of nothing. What was there at the start shares one level."""
    pool, failed = history.segments(device), np.flatnonzero(device.does("oom"))
    nothing, stack = np.zeros_like(failed), history.stack_of_entry(device)[failed]
    failures = Changes(failed, nothing - 1, nothing, stack, nothing > 0)
    pool.stack = np.full(len(pool.entry), _POOL)
    changes = Changes.in_order(pool, blocks, failures)
    is_pool, count = changes.stack == _POOL, np.arange(len(changes.entry))
    allocated = np.cumsum(np.where(is_pool, 0, changes.change))
    before = int(np.searchsorted(changes.entry, 0))
    allocated[:before] = allocated[before - 1]
    # Nanoseconds keep the order of entries that share a microsecond, through any sort.
    time = history.entry_times(device, first_ns)[changes.entry]
    time[:before] -= before * (first_ns is not None)
    time = np.maximum.accumulate(time - count) + count
    return _Rows(changes, time, is_pool, allocated, np.cumsum(changes.change * is_pool))


def _pools(
    place: str, device: Device, blocks: Changes, rows: _Rows, failures: Ints, lines: list[str]
) -> list[Pool]:
    layout, entries = Layout(device, blocks), rows.changes.entry

    def pool(moment: Moment, row: int) -> Pool:
        allocated, free = int(rows.allocated[row]), layout.free_after(int(entries[row]))
        padding = int(rows.reserved[row]) - allocated - free.fragmented - free.cached
        time = int(rows.time[row])
        return Pool(place, moment, time, allocated, max(padding, 0), *free, layout.is_expandable)

    peak = max(int(rows.allocated.argmax()), int(np.searchsorted(entries, 0)) - 1)
    found = [pool("peak", peak)]
    for row, free, line in list(zip(failures, device.device_free, lines, strict=True))[
        -MAX_FAILURES:
    ]:
        found.append(
            replace(
                pool("failure", row),
                request_bytes=min(max(int(device.size[entries[row]]), 0), MAX_AMOUNT),
                device_free_bytes=int(free) if 0 <= free <= MAX_AMOUNT else None,
                line=line,
            )
        )
    return [*found, pool("end", len(entries) - 1)]
