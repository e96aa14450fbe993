"""The time in which a rank's program ran no operator and no collective, and where it lies."""

from collections.abc import Callable

import numpy as np

from profkit.agent.sampler import PERIOD_SECONDS
from profkit.enrich.code import has_stacks, line_during
from profkit.enrich.device_time import host_transfers
from profkit.enrich.frames import SAMPLE, is_noted
from profkit.enrich.launches import LONGEST_DISPATCH_NS
from profkit.enrich.names import without_address
from profkit.enrich.stages import stages_of
from profkit.enrich.step_times import active, main_thread
from profkit.model import intervals, tree
from profkit.model.arrays import INT_MIN, Interner, Ints, append, lookup, sum_by
from profkit.model.groups import Groups
from profkit.model.intervals import Intervals
from profkit.model.kinds import LEAF_KINDS, Kind, Role
from profkit.model.trace import Trace

# Clearing the gradients counts as optimization, so these gaps are not next to the weights' update.
_AROUND_ZERO_GRAD = ((Role.FORWARD, Role.OPTIMIZATION), (Role.OPTIMIZATION, Role.BACKWARD))
AT_LINE, IN_CALL = " (at ", " (in "
_MOST_SITES, _LEAST_SAMPLES = 5, 3


def untraced(trace: Trace) -> tuple[Callable[[int], str], Ints, Ints, Ints]:
    """The words for each place, and each gap's place, start and length."""
    host = trace.host
    if not len(host):
        return str, host.name, host.start, host.duration
    main = main_thread(trace)
    rows, start, end = _borders(trace, main)
    whole = intervals.of(*np.array(active(trace))[:, None])
    gaps = intervals.subtract(whole, intervals.of(start, end))
    transfers = host.take(host_transfers(trace))
    waiting = intervals.covered(intervals.of(transfers.start, transfers.end), gaps.start, gaps.end)

    reach = np.where(host.is_a(*LEAF_KINDS), INT_MIN, host.end - 1)
    on_main = np.full(len(gaps.start), main)
    inside = tree.enclosing(host.parent, host.thread, host.start, reach, on_main, gaps.start)
    by_end, by_start = np.argsort(end, kind="stable"), np.argsort(start, kind="stable")
    before = lookup(rows[by_end], np.searchsorted(end[by_end], gaps.start, "right") - 1, -1)
    following = np.searchsorted(start[by_start], gaps.end)
    after, after_that = (append(rows[by_start], [-1, -1])[following + n] for n in (0, 1))
    before, after = (np.where(side == inside, -1, side) for side in (before, after))

    stages = stages_of(trace)
    left, entered, entered_next = (
        np.where(side >= 0, stages.at(trace, side, lookup(host.start, side, 0)), 0)
        for side in (before, after, after_that)
    )
    if stages.forward_inferred:  # the operator that seeds a backward pass passes for forward
        entered[(entered == Role.FORWARD) & (entered_next == Role.BACKWARD)] = Role.BACKWARD
    names = (
        np.where(lookup(host.kind, side, Kind.STEP) == Kind.STEP, 0, lookup(host.name, side, 0))
        for side in (inside, before, after)
    )
    sites, site = _sites(trace, gaps, on_main, Groups(*(keys := (*names, left, entered))))
    keys += (site,)
    groups, texts = Groups(*keys), Interner[str]()
    examples = zip(*(key[groups.example].tolist() for key in keys), strict=True)
    place = texts.numbers(_words(trace.names, *where) + sites[site] for *where, site in examples)
    time = gaps.end - gaps.start - waiting
    return list(texts).__getitem__, place[groups.of_row], gaps.start, time


def _borders(trace: Trace, main: int) -> tuple[Ints, Ints, Ints]:
    """What ends a gap: a call of the program's or of autograd's, or either edge of a range."""
    host = trace.host
    is_call = host.is_a(Kind.OPERATOR, Kind.RUNTIME)
    call = tree.nearest(host.parent, is_call)
    outside_calls = lookup(call, host.parent, -1) < 0
    threads = append(np.unique(host.thread[host.role == Role.BACKWARD]), main)
    calls = np.flatnonzero(is_call & outside_calls & np.isin(host.thread, threads))
    is_range = host.is_a(Kind.STEP, Kind.STAGE, Kind.RANGE, Kind.INTERNAL)
    ranges = np.flatnonzero(is_range & outside_calls & (host.thread == main))
    return (
        np.concatenate([calls, ranges, ranges]),
        np.concatenate([host.start[calls], host.start[ranges], host.end[ranges] - 1]),
        np.concatenate([host.end[calls], host.start[ranges] + 1, host.end[ranges]]),
    )


def _sites(trace: Trace, gaps: Intervals, thread: Ints, alike: Groups) -> tuple[list[str], Ints]:
    """The words for where in the program's code the gaps lie, and the number of each gap's."""
    if not is_noted(trace, SAMPLE).any() or has_stacks(trace):
        names, site = np.unique(_frames(trace, gaps, thread), return_inverse=True)
        calls = map(without_address, trace.text(names))
        return [f"{IN_CALL}{call})" if call else "" for call in calls], site
    time = sum_by(alike.of_row, gaps.end - gaps.start, len(alike))
    sites, spans = [""] * len(alike), intervals.of(gaps.start, gaps.end, thread)
    for place in np.argsort(-time)[:_MOST_SITES].tolist():
        if time[place] >= PERIOD_SECONDS * 1e9 * _LEAST_SAMPLES:
            line = line_during(trace, spans.take(alike.of_row == place))
            sites[place] = f"{AT_LINE}{line})" if line else ""
    return sites, alike.of_row


def _frames(trace: Trace, gaps: Intervals, thread: Ints) -> Ints:
    """The name of the innermost Python call that spans the middle half of each long gap, or 0."""
    frames, quarter = trace.frames, (gaps.end - gaps.start) // 4
    frame = tree.enclosing(
        frames.parent, frames.thread, frames.start, frames.end, thread, gaps.start + quarter
    )
    frame[4 * quarter < LONGEST_DISPATCH_NS] = -1
    rows = np.flatnonzero(frame >= 0)
    while len(rows := rows[frames.end[frame[rows]] < (gaps.end - quarter)[rows]]):
        frame[rows] = frames.parent[frame[rows]]
        rows = rows[frame[rows] >= 0]
    return lookup(frames.name, frame, 0)


def _words(names: list[str], inside: int, before: int, after: int, left: int, entered: int) -> str:
    if left and entered and left != entered and (left, entered) not in _AROUND_ZERO_GRAD:
        return f"between {Role(left).name.lower()} and {Role(entered).name.lower()}"
    if before and after:
        within = f" in {names[inside]}" if inside else ""
        return f"between {names[before]} and {names[after]}{within}"
    whole = names[inside] if inside else "the step"
    if before:
        return f"at the end of {whole}, after {names[before]}"
    return f"at the start of {whole}, before {names[after]}" if after else f"in {whole}"
