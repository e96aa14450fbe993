"""One process's trace: the steps to keep, with its spans in the framework's tree."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from profkit.agent.options import MODEL
from profkit.collector import cores, phases, saved, segments, slowdown
from profkit.collector.bounds import of_steps
from profkit.collector.segments import Clock, Segment
from profkit.enrich import build, window
from profkit.enrich.identity import spelling_of
from profkit.enrich.recorded import RECORDED
from profkit.formats.journal import events, steps
from profkit.formats.journal.log import Log
from profkit.formats.journal.reader import PRODUCER, describe
from profkit.model import intervals
from profkit.model.arrays import Ints
from profkit.model.events import HostEvents
from profkit.model.kinds import Kind, Role
from profkit.model.notices import Notices
from profkit.model.trace import Info, Thread, Trace, Window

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
        found = sorted(_without_idle_frameworks(found), key=lambda one: one.end)
        reasons = segments.obstacles(log)
        free = [one for one in found if not any(why.startswith(one.framework) for why in reasons)]
        if reasons and not len(self._kept_of(found)) and not segments.has_operators(free):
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

        def steps_from(first: int) -> Ints:
            numbers = np.arange(first, min(first + (log.options.steps or count), count))
            return numbers[ends[numbers] <= found[-1].end]

        if log.options.exact_skip:
            return steps_from(first)
        # The steps move on to a warm prompt or past a capture, but the program may end too soon.
        is_prefill, seen = self.phases.role == Role.PREFILL, self._seen_whole(found)
        earlier = [one for its, one in reversed(log.facts["first_step"]) if its == source]
        choices = [steps_from(first), *(np.intersect1d(steps_from(one), seen) for one in earlier)]
        if log.options.steps or not is_prefill[choices[0]].any():
            prefills = np.flatnonzero(is_prefill[:first])[-1:]
            choices += [np.intersect1d(steps_from(one), seen) for one in prefills]
        return max(choices, key=lambda one: (is_prefill[one].any(), len(one)))

    @cached_property
    def phases(self) -> phases.Phases:
        return phases.phases_of(self.log)

    def _seen_whole(self, found: list[Segment]) -> Ints:
        """The steps that lie in one unbroken stretch of recording."""
        stretches: list[list[int]] = []
        for before, one in zip([None, *found], found, strict=False):
            if before and (before.reason == "restart" or before.end > one.start):
                stretches[-1] = [min(stretches[-1][0], one.start), one.end]
            else:
                stretches.append([one.start, one.end])
        starts, ends = self.phases.start.copy(), self.log.value[self.log.step_rows]
        starts[:1] = np.maximum(starts[:1], stretches[0][0])
        is_inside = [(a <= starts) & (a < ends) & (ends <= b) for a, b in stretches]
        return np.flatnonzero(np.any(is_inside, axis=0))

    @property
    def stop_reason(self) -> str:
        return self.segments[-1].reason if self.segments else ""

    def trace(self, failed: bool) -> Trace:
        """If the program `failed`, what came after the last whole step is kept as well."""
        log, found = self.log, self._segments_to_use()
        is_guest = {one.framework: one.framework in saved.ON_THE_JOURNALS_CLOCK for one in found}
        clock = Clock(log, [one for one in found if not is_guest[one.framework]])
        found = [
            one._replace(trace=saved.retimed(one.trace, clock)) if is_guest[one.framework] else one
            for one in found
        ]
        main = max((one.trace for one in found), key=lambda trace: len(trace.host), default=None)
        info = describe(log, replace(main.info) if main else Info(PRODUCER))
        info.extra_info = info.extra_info | RECORDED
        if (busy := cores.utilization(log, found)) is not None:
            info.system_cpu_utilization = busy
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
        own = saved.retimed(own, clock)
        bounds, found = self._add_steps(own, found, clock)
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
        if not part:
            return merged
        captures = clock(self._captures.ravel()).reshape(-1, 2)
        earlier = intervals.of(*captures[captures[:, 0] < part.start].T)
        return window.cut(merged, part, by_launch=True, also=earlier)

    @property
    def _captures(self) -> Ints:
        """The start and end of each capture of a graph."""
        return np.array(self.log.facts["captured"], np.int64).reshape(-1, 2)

    def _segments_to_use(self) -> list[Segment]:
        """The warm-up's are only of use for a capture, or where the program got no further."""
        if not len(self.kept) or not self.kept[0]:
            return self.segments
        start = self.log.value[self.log.step_rows[self.kept[0] - 1]]
        captured = self._captures[:, 0]
        return [
            one
            for one in self.segments
            if one.end >= start or ((one.start <= captured) & (captured <= one.end)).any()
        ]

    def _add_steps(
        self, own: Trace, found: list[Segment], clock: Clock
    ) -> tuple[Window | None, list[Segment]]:
        """Returns the time that they cover, and the segments that nest with them."""
        log, rows = self.log, self.log.step_rows
        if not len(rows):
            return None, found
        thread = events.thread_of(own, log, int(log.track[rows[0]]))
        start, end, done, found = of_steps(log, own, thread, found, clock)
        numbers = self.kept if len(self.kept) else np.arange(len(rows))
        if found and not len(self.kept) and "events_lost" not in self.warnings:
            numbers = numbers[self._seen_whole(found)]
        start, end = start[numbers], end[numbers]
        steps.add(own, spelling_of(own.info.producer).step_prefix, numbers, start, end, thread)
        phases.mark(own, self.phases.role[numbers], start, thread)
        if found and (cost := slowdown.measured(log, self.kept, self.segments, done)):
            own.info.extra_info |= cost.as_info()
        return Window(int(start[0]), int(end[-1])) if len(numbers) else None, found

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


def _without_idle_frameworks(found: list[Segment]) -> list[Segment]:
    """A program that runs one framework often imports another."""
    used = {one.framework for one in found if segments.has_operators([one])}
    return [one for one in found if one.framework in used or not used]


def _overlapping(events: HostEvents, part: Window) -> HostEvents:
    return events.take((events.end >= part.start) & (events.start < part.end))
