"""A job's ranks on one clock: who waits in each collective, and what some of the ranks do."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from profkit.analysis.explain import explain
from profkit.analysis.ranks.aligned import AlignedRanks
from profkit.analysis.ranks.tables import Analysis
from profkit.analysis.timeline.choice import nearest_to_median
from profkit.analysis.timeline.lanes import Events
from profkit.analysis.timeline.scenes import ALL_BOXES
from profkit.analysis.timeline.strip import packed, strip
from profkit.enrich.launches import clock_shift
from profkit.enrich.step_times import step_times
from profkit.errors import ProfkitError
from profkit.model import intervals
from profkit.model.arrays import MISSING, Ints, objects
from profkit.model.ranks import listed
from profkit.model.table import Report
from profkit.model.timeline import Lane, Look, Scene, Strip
from profkit.model.trace import Trace, Window
from profkit.model.units import counted

# So many ranks get a lane of collectives, and so many are read again and drawn in full.
MAX_RANKS, MAX_WHOLE_RANKS = 32, 3
_MAX_AT_ONCE = 4  # Further collectives that run at once share the last row.
_BOXES = ALL_BOXES // 2 // (MAX_WHOLE_RANKS + 1)


class Plan(NamedTuple):
    job: AlignedRanks
    windows: dict[str, Window]  # by the scene's name, on the job's clock
    positions: list[int]  # of the ranks that get a lane, the latest first
    late: list[int]  # the ranks that the report names

    def own_windows(self) -> Iterator[tuple[int, list[Window]]]:
        """For each rank that is drawn in full, the windows from its trace's origin."""
        chosen = self.positions[:MAX_WHOLE_RANKS]
        for position in sorted(chosen, key=lambda n: (self.job.ranks[n] not in self.late, n)):
            offset = self.job.clocks[position].offset
            windows = [Window(start - offset, end - offset) for start, end in self.windows.values()]
            yield self.job.ranks[position], windows


def plan(job: AlignedRanks) -> Plan:
    analysis = Analysis(job)
    late = [job.ranks.index(verdict.rank) for verdict in analysis.verdicts]
    lateness = np.nan_to_num([analysis.late.typical(n) for n in range(len(job.ranks))])
    latest = [*late, int(lateness.argmax()), int(lateness.argmin()), *range(len(job.ranks))]
    positions = list(dict.fromkeys(latest))[:MAX_RANKS]
    return Plan(job, _windows(analysis, late), positions, [job.ranks[n] for n in late])


def _windows(analysis: Analysis, late: list[int]) -> dict[str, Window]:
    job = analysis.job
    pairs = list(zip(job.digests, job.clocks, strict=True))
    start = np.concatenate([one.start + clock.offset for one, clock in pairs])
    end = np.concatenate([one.end + clock.offset for one, clock in pairs])
    if not job.has_steps:
        return {"Whole recording": Window(int(start.min()), int(end.max()) + 1)}
    numbers, step, ranks = np.unique(
        np.concatenate([one.step_numbers + clock.step_shift for one, clock in pairs]),
        return_inverse=True,
        return_counts=True,
    )
    first, last = np.full(len(numbers), end.max()), np.full(len(numbers), start.min())
    np.minimum.at(first, step, start)
    np.maximum.at(last, step, end)
    whole, took = ranks == ranks.max(), last - first
    # With a straggler, the typical step is one in which it is as late as it usually is.
    usual = np.nan_to_num(analysis.late.excess[late[0]]).astype(np.int64) if late else took
    chosen = {nearest_to_median(usual, whole): "Typical"}
    chosen.setdefault(int(np.where(whole, took, -1).argmax()), "Slowest")
    return {
        f"{name}: step {numbers[n]}": Window(int(first[n]), int(max(last[n], first[n] + 1)))
        for n, name in chosen.items()
    }


def strips_of_rank(
    trace: Trace, windows: Sequence[Window], on_device: bool, explains: bool
) -> list[Strip]:
    """Collectives that are kernels align the devices' clocks, which may differ from the hosts'."""
    report, times = Report([]), step_times(trace)
    with suppress(ProfkitError):
        report = explain(trace) if explains else report
    zero, strips = trace.origin + clock_shift(trace) * on_device, []
    for start, end in windows:
        window = Window(start + zero, end + zero)
        inside = np.minimum(times.done, window.end) - np.maximum(times.begin, window.start)
        strips.append(strip(trace, times, int(inside.argmax()), report, _BOXES, window))
    return strips


def scenes(planned: Plan, by_rank: Mapping[int, list[Strip]]) -> list[Scene]:
    found, notes, job = [], [], planned.job
    if len(by_rank) < len(job.ranks):
        notes.append(
            f"Of {len(job.ranks):,} ranks, only {listed(sorted(by_rank))} are drawn in full."
        )
    if not all(clock.by_collectives for clock in job.clocks[1:]):
        notes.append("Some ranks share no collectives, so they are only roughly aligned.")
    for number, (name, window) in enumerate(planned.windows.items()):
        strips = [_collectives(planned, window)]
        for rank, own in by_rank.items():
            own[number].caption = f"{_label(planned, rank)}: {own[number].caption}"
            strips.append(own[number])
        if strips := [one for one in strips if one.lanes]:
            strips[0].notes += notes
            found.append(Scene(name, strips))
    return found


def _label(planned: Plan, rank: int) -> str:
    return f"Rank {rank}" + " (late)" * (rank in planned.late)


def _collectives(planned: Plan, window: Window) -> Strip:
    """Each call is its wait for the last rank to come, and then its transfer."""
    job, calls, lanes = planned.job, planned.job.calls, []
    inside = np.flatnonzero((calls.start < window.end) & (calls.end > window.start))
    last = job.collectives.max(np.where(job.is_last, np.array(job.ranks)[calls.rank], MISSING))
    operations = objects(one.operation for one in job.signatures)
    for position in sorted(planned.positions):
        own = inside[calls.rank[inside] == position]
        start, end, wait = calls.start[own], calls.end[own], job.wait[own]
        awaited = last[job.collectives.of_row[own[wait > 0]]].tolist()
        names = (f"Waits for {'a peer' if n == MISSING else f'rank {n}'}" for n in awaited)
        row = _rows(start, end)
        lanes.append(
            Events(
                Lane(_label(planned, job.ranks[position])),
                np.concatenate([start[wait > 0], start + wait]),
                np.concatenate([(start + wait)[wait > 0], end]),
                np.concatenate([objects(names), operations[job.signature[own]]]),
                objects([Look.WAIT, Look.COMMUNICATION]).repeat([len(awaited), len(own)]),
                np.concatenate([row[wait > 0], row]),
            )
        )
    lanes = [one for one in lanes if len(one.start)]
    boxes, notes = packed(lanes, window.start, _BOXES)[:2]
    if left_out := len(job.ranks) - len(planned.positions):
        notes.append(f"The collectives of {counted(left_out, 'rank')} are not drawn.")
    waits = intervals.of(np.maximum(boxes.start, 0), boxes.end, boxes.lane)
    waits = intervals.merge(waits.take(boxes.look == Look.WAIT))
    return Strip(
        [one.lane for one in lanes],
        boxes,
        window.end - window.start,
        window.start - job.origin,
        "Collectives, with the ranks on one clock.",
        evidence=dict.fromkeys(("straggler", "pipeline_bubble") * bool(len(waits.start)), waits),
        notes=notes,
    )


def _rows(start: Ints, end: Ints) -> Ints:
    """The first row that is free when each call starts."""
    free_from, rows = [MISSING] * _MAX_AT_ONCE, []
    for begins, ends in zip(start.tolist(), end.tolist(), strict=True):
        rows.append(next((n for n, free in enumerate(free_from) if free <= begins), -1))
        free_from[rows[-1]] = max(free_from[rows[-1]], ends)
    return np.array(rows, np.int64) % _MAX_AT_ONCE
