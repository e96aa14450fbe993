"""One process's trace: the steps to keep, with its spans in the framework's tree."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from profkit.agent.options import MODEL
from profkit.collector import segments
from profkit.collector.segments import Clock, Segment
from profkit.enrich import build, window
from profkit.enrich.identity import spelling_of
from profkit.formats.journal import events, steps
from profkit.formats.journal.log import Log
from profkit.formats.journal.reader import PRODUCER, describe
from profkit.model.arrays import Ints, append
from profkit.model.events import HostEvents
from profkit.model.kinds import Kind, Role
from profkit.model.notices import Notices
from profkit.model.trace import Info, Thread, Trace, Window

RECORDED = {"Recorded by": "profkit"}
"""Tells an earlier recording, which may be replaced, from a trace that was converted."""
_NO_KERNELS = (
    "the program used a GPU, but no kernel was recorded; if these steps ran any, another profiler "
    "such as Nsight or DCGM may hold the GPU's tracing, or this user may not be allowed to use it"
)


@dataclass(eq=False)
class Process:
    log: Log
    folder: Path
    helpers: list[Log] = field(default_factory=list)  # whose spans go into this one's trace
    warnings: Notices = field(default_factory=Notices)
    is_idle: bool = False  # it imported a framework, and nothing of it was recorded

    @cached_property
    def segments(self) -> list[Segment]:
        """If none could be started for the steps, the set-up's are not passed off for them."""
        log, found = self.log, segments.read(self.log, self.folder, self.warnings)
        if (reasons := segments.obstacles(log)) and not len(self._kept_of(found)):
            self.warnings.add("events_lost", reasons[0], int(bool(log.step_source or not found)))
            return [] if log.step_source else found
        return found

    @cached_property
    def kept(self) -> Ints:
        """The numbers of the steps that were asked for and that the profiler saw whole."""
        options = self.log.options
        if options.chosen_steps and not self.log.facts["began"]:
            return np.arange(len(self.log.step_rows))[options.skip :][: options.steps]
        return self._kept_of(self.segments)

    def _kept_of(self, found: list[Segment]) -> Ints:
        log, count = self.log, len(self.log.step_rows)
        source, first = log.last("first_step") or (None, 0)
        if not found or source != log.step_source:
            return np.arange(0)
        ends = log.value[log.step_rows]
        numbers = np.arange(first, min(first + (log.options.steps or count), count))
        return numbers[ends[numbers] <= found[-1].end]

    @property
    def stop_reason(self) -> str:
        return self.segments[-1].reason if self.segments else ""

    def trace(self, failed: bool) -> Trace:
        """If the program `failed`, what came after the last whole step is kept as well."""
        log, found = self.log, self._segments_to_use()
        clock = Clock(log, found)
        main = max((one.trace for one in found), key=lambda trace: len(trace.host), default=None)
        info = describe(log, replace(main.info) if main else Info(PRODUCER))
        info.extra_info = info.extra_info | RECORDED
        own = events.tables([log, *self.helpers], log.step_source == MODEL)
        own.info = info
        own.warnings.extend(self.warnings)
        used_gpu = any(log.facts["used_gpu"]) and log.options.device != "cpu"
        if (
            used_gpu
            and found
            and not any(one.trace.device.is_a(Kind.KERNEL).any() for one in found)
        ):
            own.warnings.add("no_kernels", _NO_KERNELS)
        if self.is_idle:
            _add_the_whole_run(own, log)
        for table in (own.host, own.frames, own.timers):
            table.start, table.end = clock(table.start), clock(table.end)
        own.memory.start = clock(own.memory.start)
        bounds = self._add_steps(own, found, clock)
        part = self._part(bounds, found, clock, failed)
        if part:  # so that nothing outside it is warned of
            own.host, own.timers = (_overlapping(one, part) for one in (own.host, own.timers))
        if log.step_source == MODEL:
            for one in found:
                segments.give_static_operators_roles(one.trace)
        theirs = [one.trace for one in found]
        merged = segments.merge(own, theirs) if theirs else build.assemble(own)
        if part and merged.source:  # what is wrong inside the part, its readers will find again
            ours = (*(one.code for one in own.warnings), "open_slice")
            merged.warnings = Notices(one for one in merged.warnings if one.code in ours)
        return window.cut(merged, part, by_launch=True) if part else merged

    def _segments_to_use(self) -> list[Segment]:
        """The warm-up's are only of use where the program got no further."""
        if not len(self.kept) or not self.kept[0]:
            return self.segments
        start = self.log.value[self.log.step_rows[self.kept[0] - 1]]
        return [one for one in self.segments if one.end >= start]

    def _add_steps(self, own: Trace, found: list[Segment], clock: Clock) -> Window | None:
        log, rows = self.log, self.log.step_rows
        if not len(rows):
            return None
        thread = events.thread_of(own, log, int(log.track[rows[0]]))
        track, tables = own.threads[thread][:2], []
        for trace in (own, *(one.trace for one in found)):
            here = np.array([one[:2] == track for one in trace.threads], bool)
            tables.append(trace.host.take(here[trace.host.thread]))
        others, ends = HostEvents.join(tables), clock(log.value[rows])
        first = self._first_start(others, int(ends[0]), clock)
        start, end = steps.place(first, ends, others.start, others.end)

        numbers = self.kept if len(self.kept) else np.arange(len(rows))
        if found and not len(self.kept) and "events_lost" not in self.warnings:
            numbers = numbers[_seen_whole(log.value[rows], found)]
        prefix = spelling_of(own.info.producer).step_prefix
        steps.add(own, prefix, numbers, start[numbers], end[numbers], thread)
        return Window(int(start[numbers[0]]), int(end[numbers[-1]])) if len(numbers) else None

    def _first_start(self, others: HostEvents, first_end: int, clock: Clock) -> int:
        """Setting up is no part of a step, so step 0 starts with its data or its model."""
        log = self.log
        loads = others.start[(others.role == Role.DATALOADER) & (others.start < first_end)]
        if (called := log.last("first_model_call")) and clock.at(called) < first_end:
            loads = loads[loads < clock.at(called)]
            return int(loads.max()) if len(loads) else clock.at(called)
        work = loads if len(loads) else others.start[~others.is_a(Kind.MARK)]
        work = work[work < first_end]
        return int(work.min()) if len(work) else clock.at(log.process["start"])

    def _part(
        self, bounds: Window | None, found: list[Segment], clock: Clock, failed: bool
    ) -> Window | None:
        """What to keep, or None for all."""
        log, options = self.log, self.log.options
        end = clock.at(found[-1].end if found else log.end)
        if bounds is None or not len(self.kept) or (options.steps is None and not self.kept[0]):
            stopped_early = self.stop_reason not in ("", "exit") and not self.warnings
            return Window(clock.at(log.process["start"]), end) if stopped_early else None
        if options.steps is None or (failed and len(self.kept) < options.steps):
            return Window(bounds.start, max(end, bounds.end))
        return bounds


def _add_the_whole_run(own: Trace, log: Log) -> None:
    if not own.warnings:
        own.warnings.add("events_lost", "the program ran no operator while it was recorded")
    own.threads = [Thread(log.process["pid"], log.process["pid"])]
    own.names = [*own.names, "(the whole program)"]
    times = {"start": [log.process["start"]], "end": [log.end]}
    own.host = HostEvents.of(**times, name=len(own.names) - 1, kind=Kind.RANGE)


def _seen_whole(ends: Ints, found: list[Segment]) -> Ints:
    """The steps that lie in one unbroken stretch of recording."""
    stretches: list[list[int]] = []
    for before, one in zip([None, *found], found, strict=False):
        if before and (before.reason == "restart" or before.end > one.start):
            stretches[-1][1] = one.end
        else:
            stretches.append([one.start, one.end])
    starts = append(stretches[0][0], ends[:-1])
    is_inside = [(a <= starts) & (a < ends) & (ends <= b) for a, b in stretches]
    return np.flatnonzero(np.any(is_inside, axis=0))


def _overlapping(events: HostEvents, part: Window) -> HostEvents:
    return events.take((events.end >= part.start) & (events.start < part.end))
