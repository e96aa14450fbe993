"""Work that only some steps do, such as evaluation, checkpoints and garbage collection."""

import numpy as np

from profkit.analysis.explain.causes import Suspect
from profkit.analysis.explain.causes.host_work import explained_elsewhere, stalls
from profkit.analysis.explain.examples import span_example, time_a_step
from profkit.analysis.explain.owners import owners
from profkit.analysis.explain.program import program_of
from profkit.analysis.explain.replay import Change, Replay
from profkit.enrich.stages import stages_of
from profkit.enrich.typical import HABIT
from profkit.enrich.vocabulary import COLLECTS_GARBAGE
from profkit.model import intervals
from profkit.model.arrays import Ints, Mask, append, lookup, median, run_starts
from profkit.model.groups import Groups
from profkit.model.intervals import Intervals
from profkit.model.kinds import Kind, Role
from profkit.model.timeline import NOWHERE
from profkit.model.units import counted, time_text

_HEAVY = 1.25  # times the median step; less is within the noise of a busy machine


def find(replay: Replay) -> Suspect | None:
    times = replay.scope.times
    if replay.count < HABIT:
        return None
    usual = median(times.step_ns[replay.counted])
    is_heavy = replay.counted & (times.step_ns > _HEAVY * usual)
    if not is_heavy.any():
        return None
    calls, pauses = _rare_calls(replay, is_heavy), _rare_stalls(replay, is_heavy)
    spans = intervals.union(calls, pauses)
    spans = intervals.subtract(spans, explained_elsewhere(replay))
    launched = intervals.covered(spans, replay.work.issue, replay.work.issue + 1) > 0

    # It must account for most of what makes its steps slow.
    time = np.maximum(
        intervals.covered(spans, times.steps.start, times.steps.end),
        np.bincount(
            times.of_work[replay.work.rows][launched] + 1,
            replay.work.events.duration[launched],
            len(times.steps) + 1,
        )[1:].astype(np.int64),
    )
    is_heavy &= 2 * time > times.step_ns - usual
    spans = _within(spans, times.steps.start[is_heavy], times.steps.end[is_heavy])
    if not len(spans.start):
        return None
    launched &= lookup(is_heavy, times.of_work[replay.work.rows], False)
    example = span_example(replay, spans, int(np.argmax(spans.end - spans.start)))
    remedy = Change(host=replay.with_helpers(spans), work=launched, unblocked=spans)
    return Suspect(
        f"{_which_steps(replay, is_heavy)} {time_text(time[is_heavy].mean())} of work that the "
        f"others do not, which is {time_a_step(replay, time[is_heavy])}. See {example}.",
        _advice(replay, example.event, intervals.length(calls) > intervals.length(pauses)),
        (remedy,),
        example,
        least=(Change(0.5, spans, launched),),
    )


def _within(spans: Intervals, start: Ints, end: Ints) -> Intervals:
    """A span can begin in the step before the one that it slows down."""
    threads = np.unique(spans.group)
    steps = np.tile(start, len(threads)), np.tile(end, len(threads))
    return intervals.intersect(spans, intervals.of(*steps, np.repeat(threads, len(start))))


def _which_steps(replay: Replay, is_heavy: Mask) -> str:
    numbers = replay.scope.times.steps.number[is_heavy]
    gaps = np.diff(numbers)
    if len(gaps) and (gaps == gaps[0]).all() and gaps[0] > 1:
        return f"One step in {gaps[0]:,}, from step {numbers[0]} on, does"
    return f"Of {counted(replay.count, 'step')}, {len(numbers):,} {'do' if len(gaps) else 'does'}"


def _is_rare(replay: Replay, key: Ints, step: Ints) -> tuple[Mask, Ints]:
    """Whether each row's key is missing from most steps, and in how many it is."""
    keys = Groups(key)
    steps = keys.distinct(step)[keys.of_row]
    return 2 * steps <= replay.count, steps


def _is_surplus(replay: Replay, key: Ints, step: Ints, duration: Ints) -> Mask:
    """The calls beyond the number that most steps agree on: the last or, if longer, the first."""
    cells, keys = Groups(key, step), Groups(key)
    of_cell = keys.of_row[cells.example]
    alike = Groups(of_cell, cells.sizes)
    is_usual = 2 * alike.sizes[alike.of_row] > replay.count
    usual = np.full(len(keys), len(key))
    usual[of_cell[is_usual]] = cells.sizes[is_usual]
    order, position = np.argsort(cells.of_row, kind="stable"), np.empty(len(key), np.int64)
    position[order] = np.arange(len(key))
    position -= (cells.sizes.cumsum() - cells.sizes)[cells.of_row]
    last = position >= usual[keys.of_row]
    first = position < cells.sizes[cells.of_row] - usual[keys.of_row]
    surplus: Mask = first if duration[first].sum() > duration[last].sum() else last
    return surplus


def _rare_calls(replay: Replay, is_heavy: Mask) -> Intervals:
    """From the first to the last of a series of calls that most steps do not make.

    Forward, backward and the optimizer are the training itself, even if some steps skip them.
    """
    trace, host, steps = replay.trace, replay.trace.host, replay.scope.times.steps
    is_call = host.is_a(Kind.OPERATOR, Kind.RANGE) & (owners(trace) == np.arange(len(host)))
    rows = np.flatnonzero(is_call & (host.thread == replay.scope.main))
    rows = rows[replay.in_steps(host.start[rows])]
    step, is_staged = (
        steps.at(host.start[rows]),
        stages_of(trace).at(trace, rows, host.start[rows]) > 0,
    )
    key, duration = (np.where(is_staged, 0, c[rows]) for c in (host.name, host.duration))
    is_rare = _is_rare(replay, key, step)[0] | _is_surplus(replay, key, step, duration)
    is_rare &= ~is_staged
    is_rare &= is_heavy[step] & (host.role[rows] != Role.COLLECTIVE)
    # A range around the training itself is only a label.
    staged_before = append(0, np.cumsum(is_staged))
    is_rare &= staged_before[np.searchsorted(rows, trace.stop[rows])] == staged_before[:-1]
    # It goes on after its last call until the program makes one of its usual calls again.
    usual = append(host.start[rows[~is_rare]], trace.span.end)
    series, rows = Groups(step[is_rare], staged_before[:-1][is_rare]), rows[is_rare]
    start, end = -series.max(-host.start[rows]), series.max(host.end[rows])
    end = np.minimum(usual[np.searchsorted(usual[:-1], end)], steps.end[steps.at(start)])
    spans = intervals.of(start, end, host.thread[rows[series.example]])
    collections = trace.name_matches(trace.frames.name, COLLECTS_GARBAGE.fullmatch)
    frames = trace.frames.take(collections)
    return intervals.union(spans, intervals.of(frames.start, frames.end, frames.thread))


def _rare_stalls(replay: Replay, is_heavy: Mask) -> Intervals:
    """Once, a stall may be the machine's. It must come back in its place, or often."""
    spans, place = stalls(replay)
    if not len(place):
        return NOWHERE
    times = replay.scope.times
    step = times.steps.at((spans.start + spans.end) // 2)  # It can begin in the step before.
    # Where most steps stall, only what a stall has beyond the usual one counts.
    length, places = spans.end - spans.start, Groups(place)
    usual = places.spread("", length)["p50_ns"][places.of_row] * ~_is_rare(replay, place, step)[0]
    spans = spans._replace(start=spans.start + usual)
    is_long = length - usual > (_HEAVY - 1) * median(times.step_ns[replay.counted])
    spans, place, step = spans.take(is_long), place[is_long], step[is_long]
    is_rare, steps = _is_rare(replay, place, step)
    is_rare &= lookup(is_heavy, step, False)
    is_frequent = np.count_nonzero(run_starts(np.sort(step[is_rare]))) >= HABIT
    return spans.take(is_rare & ((steps > 1) | is_frequent))


def _advice(replay: Replay, event: str | None, runs_operators: bool) -> str:
    program = program_of(replay.trace)
    garbage = "call gc.freeze() after start-up, so that the garbage collector has less to scan"
    if event and COLLECTS_GARBAGE.fullmatch(event):
        return f"Python is collecting garbage: {garbage}, or raise gc.set_threshold()."
    if runs_operators:
        return program.advice(
            "It is no part of the training, so it may be evaluation or a checkpoint. "
            * program.trains
            + "Do it less often, on less data, or in another process.",
            server="See which requests need this work, and whether they can do without it.",
        )
    return program.advice(
        f"{'Save checkpoints and write' if program.trains else 'Write'} logs less often, or in the "
        f"background. If the program does no such thing there, {garbage}.",
        server=f"Write logs and statistics less often, and {garbage}.",
    )
