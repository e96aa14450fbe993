"""A trace's host and device events as one list of calls, with the time that each one cost."""

import math
import re
from typing import NamedTuple

import numpy as np

from profkit.analysis import keys
from profkit.enrich import device_time, identity
from profkit.enrich.graphs.graft import CAPTURED
from profkit.enrich.shapes import MOST_ELEMENTS, Inputs, shapes
from profkit.enrich.step_times import StepTimes
from profkit.enrich.work import work_of
from profkit.model import intervals, tree
from profkit.model.arrays import Floats, Interner, Ints, Mask, append, lookup, sum_by
from profkit.model.details import Details, Field
from profkit.model.groups import Groups
from profkit.model.intervals import Intervals
from profkit.model.kinds import Kind, Role
from profkit.model.run import REPLAYED, SEPARATOR, UNTRACED, WorkKind
from profkit.model.trace import Trace

# Saved baselines hold paths and shapes that were cut to these lengths, so they must not change.
_PATH_RANGES = 5
_LONGEST_SHAPES = 4000
_LONGEST_SIZE = 40

_FLOPS_A_BYTE = 10  # Moving a byte takes about as long as this many FLOPs, on a CPU.
_ASSUMED_BYTES = 4  # of an element, where the work model has no figure


class Name(NamedTuple):
    name: str
    kind: WorkKind
    owner: str = ""


class Calls(NamedTuple):
    """One row a call. Paths and shapes are numbers into `texts`, and names into `names`."""

    step: Ints
    name: Ints
    path: Ints
    shapes: Ints
    ns: Ints
    total_ns: Ints  # 0 inside another call of the same name
    background: Mask
    size: Floats
    host: Ints  # the row that it is charged to, or -1
    device: Ints  # its own row, or -1


class Collector:
    def __init__(self, trace: Trace, times: StepTimes) -> None:
        self.trace, self.steps, self._of_work = trace, times.steps, times.of_work
        self.main = int(times.steps.thread[0])
        self.names, self.texts = Interner[Name](), Interner[str]({"": 0})
        self.step = self.steps.at(trace.host.start, trace.host.thread)
        self.name, self.charged = self._host_names()
        self.untraced = self.names[Name(UNTRACED, "range")]
        self.own = (self.charged == np.arange(len(self.charged))) & (self.step >= 0)
        self.path, self.size = self._paths(), self._sizes()
        self.types: dict[int, set[str]] = {}
        """Of the tensors in each of the texts that are shapes."""
        self.shapes = self._shapes()
        self.gaps: Intervals
        """The untraced time of the steps, which `calls` finds."""

    def calls(self) -> Calls:
        parts = self._host(), self._device()
        return Calls(*(np.concatenate(column) for column in zip(*parts, strict=True)))

    def _host_names(self) -> tuple[Ints, Ints]:
        """Each host event's name, and the event under which its self time is counted, or -1."""
        trace, host = self.trace, self.trace.host
        is_captured = trace.name_matches(host.category, CAPTURED.__eq__)
        groups = Groups(host.name, 2 * host.kind + is_captured)
        owners = [REPLAYED * bool(one) for one in is_captured[groups.example]]
        texts = self._without_counters(groups)
        kinds = [_host_kind(Kind(kind)) for kind in host.kind[groups.example]]
        spelling, first = identity.spelling_of(trace.info.producer), dict[object, Name]()
        name = self.names.numbers(
            first.setdefault(
                (spelling.identity(text, k == "stage"), k, owner), Name(text, k, owner)
            )
            for text, k, owner in zip(texts, kinds, owners, strict=True)
        )[groups.of_row]
        is_part = host.is_a(Kind.STEP, Kind.MARK)
        is_part |= np.array([bool(spelling.is_glue(text)) for text in texts], bool)[groups.of_row]
        is_part |= (
            host.is_a(Kind.PHASE, Kind.RUNTIME) & ~trace.is_operator & (trace.operator_of >= 0)
        )
        # Some releases record a call twice, under two spellings of its name.
        text = Interner[str]().numbers(texts)[groups.of_row]
        is_part |= (name == lookup(name, host.parent, -1)) & (text != lookup(text, host.parent, -1))
        return name, tree.nearest(host.parent, ~is_part)

    def _without_counters(self, groups: Groups) -> list[str]:
        """`batch 17` is `batch *` if such names come and go from step to step."""
        texts = [identity.clean(t) for t in self.trace.text(self.trace.host.name[groups.example])]
        rows = np.flatnonzero(self.step >= 0)
        pairs = rows[Groups(groups.of_row[rows], self.step[rows]).example]
        steps_seen = np.bincount(groups.of_row[pairs], minlength=len(groups))
        families = Interner[str]()
        family = families.numbers(map(identity.family, texts))
        fleeting = steps_seen <= len(self.steps) // 2
        fleeting &= np.bincount(family, fleeting)[family] > 1
        shared = list(families)
        return [shared[f] if go else t for t, f, go in zip(texts, family, fleeting, strict=True)]

    def _paths(self) -> Ints:
        """For each host event, the innermost ranges above it."""
        host, known = self.trace.host, list(self.names)
        is_range = self.own & host.is_a(Kind.RANGE, Kind.STAGE, Kind.INTERNAL)
        above = lookup(tree.nearest(host.parent, is_range), host.parent, -1)
        rows = np.flatnonzero(is_range)
        parent = np.where(above[rows] < 0, -1, np.searchsorted(rows, above[rows]))
        groups = Groups(tree.paths(parent, tree.depths(parent), self.name[rows]))
        chains: list[tuple[str, ...]] = []
        for row in groups.example.tolist():  # a parent's number is below its child's
            outer = chains[groups.of_row[parent[row]]] if parent[row] >= 0 else ()
            chains.append((*outer[1 - _PATH_RANGES :], known[self.name[rows[row]]].name))
        inside = np.zeros(len(host) + 1, np.int32)
        inside[rows] = self.texts.numbers(map(SEPARATOR.join, chains))[groups.of_row]
        return inside[above]

    def _shapes(self) -> Ints:
        """For each charged event, its inputs. Some producers record them on one of its parts."""
        trace = self.trace
        distinct, of_details = shapes(trace)
        types = [_types(inputs) for inputs in distinct]
        texts = self.texts.numbers(map(_inputs, distinct, types))
        self.types = dict(zip(texts.tolist(), map(set, types), strict=True))
        stated = texts[of_details[trace.host.details]]
        of_parts = np.zeros(len(stated) + 1, np.int32)
        np.maximum.at(of_parts, self.charged, stated)
        return np.where(stated > 0, stated, of_parts[:-1])

    def _sizes(self) -> Floats:
        """The work of each host event: by the model, else by its inputs, else 0."""
        trace, work = self.trace, work_of(self.trace)
        distinct, of_details = shapes(trace)
        read = np.array([_ASSUMED_BYTES * inputs.elements for inputs in distinct], float)
        size: Floats = _FLOPS_A_BYTE * read[of_details][trace.host.details]
        flops, moved = (np.maximum(c, 0.0) for c in (work.calls.flops, work.calls.moved_bytes))
        known = (work.calls.host >= 0) & (moved > 0)
        size[work.calls.host[known]] = (flops + _FLOPS_A_BYTE * moved)[known]
        return size

    def _waited_ns(self, helping: Intervals) -> Ints:
        """The part of each host event's self time that is counted under other rows."""
        trace, host = self.trace, self.trace.host
        waited, runtime = np.zeros(len(host), np.int64), host.is_a(Kind.RUNTIME)
        # A runtime call that lasts while the device is busy waits for it, or is hidden by it.
        waited[runtime] = intervals.covered(
            device_time.busy(trace), host.start[runtime], host.end[runtime]
        )
        # The step's thread also waits while other threads do its work, such as a backward pass.
        waiting = (host.thread == self.main) & ~trace.is_operator & ~runtime
        rows = np.flatnonzero(waiting | lookup(waiting, host.parent, False))
        during = np.zeros(len(host), np.int64)
        during[rows] = intervals.covered(helping, host.start[rows], host.end[rows])
        return np.where(waiting, during - sum_by(host.parent, during, len(host)), waited)

    def _host(self) -> Calls:
        trace, host, steps = self.trace, self.trace.host, self.steps
        rows = np.flatnonzero(self.own)
        helping, background = _other_threads(trace, self.main)
        charged = np.where(lookup(self.own, self.charged, False), self.charged, -1)
        ns = sum_by(charged, np.maximum(trace.cpu_self_ns - self._waited_ns(helping), 0), len(host))
        is_top = lookup(charged, host.parent[rows], -1) < 0
        tops = rows[is_top & (host.thread[rows] == self.main)]
        traced = intervals.union(intervals.of(host.start[tops], host.end[tops]), helping)
        untraced = steps.end - steps.start - intervals.covered(traced, steps.start, steps.end)
        self.gaps = intervals.subtract(intervals.of(steps.start, steps.end), traced)
        count = len(untraced) if len(host) else 0  # only the device may have been recorded
        untraced = untraced[:count]
        total = np.maximum(host.duration, trace.device_total_ns)[rows]
        nothing = np.zeros(count, np.int32)
        return Calls(
            append(self.step[rows], np.arange(count)),
            append(self.name[rows], nothing + self.untraced),
            append(self.path[rows], nothing),
            append(self.shapes[rows], nothing),
            append(ns[rows], untraced),
            append(total * tree.outermost(rows, self.name[rows], trace.stop), untraced),
            append(background[host.thread[rows]], nothing > 0),
            append(np.maximum(self.size[rows], 1), nothing + 1),
            append(rows, nothing - 1),
            np.full(len(rows) + count, -1, np.int32),
        )

    def _device(self) -> Calls:
        trace, known = self.trace, list(self.names)
        step = self._of_work
        rows = np.flatnonzero(trace.is_work & (step >= 0))
        work = trace.device.take(rows)
        owner = lookup(self.charged, trace.device.owner[rows], -1)
        owner[~lookup(self.own, owner, False)] = -1
        owner_name = lookup(self.name, owner, -1)
        is_kernel = work.is_a(Kind.KERNEL) & (work.role != Role.COLLECTIVE)
        groups = Groups(work.name, owner_name, is_kernel.astype(np.int8))
        name = self.names.numbers(
            Name(
                identity.clean(trace.names[work.name[row]]),
                "kernel" if is_kernel[row] else "transfer",
                known[owner_name[row]].name if owner[row] >= 0 else "",
            )
            for row in groups.example.tolist()
        )[groups.of_row]
        # Without shapes, a launch's grid still tells how large its inputs were.
        grid = keys.by_details(trace, work.details, _launch_size, "")
        sizes = self.texts.numbers(text or "" for text in grid.values)[grid.number]
        inputs = lookup(self.shapes, owner, 0)
        devices = max(len(np.unique(trace.device_number[rows])), 1)
        ns = work.duration // devices  # devices work side by side
        path = lookup(self.path, owner, 0)
        inputs, size = np.where(inputs, inputs, sizes), lookup(self.size, owner, 0)
        launched = np.array([_product(text or "") for text in grid.values])[grid.number]
        size = np.where(size, size, launched)
        return Calls(step[rows], name, path, inputs, ns, ns, ns < 0, size, owner, rows)


def _host_kind(kind: Kind) -> WorkKind:
    if kind in (Kind.OPERATOR, Kind.RUNTIME, Kind.PHASE):
        return "operator"
    return "stage" if kind == Kind.STAGE else "range"


def _types(inputs: Inputs) -> list[str]:
    types = (one.type for one in inputs.arguments if one.type and not one.name and str(one))
    return list(dict.fromkeys(types))


def _inputs(inputs: Inputs, types: list[str]) -> str:
    return " ".join([str(inputs), *types])[:_LONGEST_SHAPES]


def _product(launch_size: str) -> float:
    return min(math.prod(max(float(n), 1) for n in re.findall(r"\d+", launch_size)), MOST_ELEMENTS)


def _launch_size(details: Details) -> str:
    key: Field = "grid" if details.get("grid") else "bytes"
    return f"{key}={str(details[key]).replace(' ', '')[:_LONGEST_SIZE]}" if details.get(key) else ""


def _other_threads(trace: Trace, main: int) -> tuple[Intervals, Mask]:
    """The times at which `main` waits for other threads, and the threads that run beside it."""
    host = trace.host
    rows = np.flatnonzero(trace.is_top_operator)
    spans = intervals.of(host.start[rows], host.end[rows], host.thread[rows])
    beside = intervals.covered(spans.take(spans.group == main), spans.start, spans.end)
    count = len(trace.threads) + 1
    background = 2 * sum_by(spans.group, beside, count) >= intervals.total(spans, count)
    background[main] = False
    helping = spans.take(~background[spans.group] & (spans.group != main))
    return intervals.of(helping.start, helping.end), background
