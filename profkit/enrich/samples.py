"""From a few sampled lines to the line of every operator, and of the time between them.

A program repeats itself. The third operator after one call of a layer is the same in every step
and in every block, so a sample that met it once speaks for all of its calls.
"""

from typing import NamedTuple

import numpy as np

from profkit.agent.sampler import PERIOD_SECONDS
from profkit.enrich.frames import LINE, innermost, nested
from profkit.enrich.guesses import Step, guesses
from profkit.enrich.own_code import KnownLines, Line
from profkit.model import tree
from profkit.model.arrays import Array, Ints, Mask, last_not_after, lookup, run_starts, sort_order
from profkit.model.events import HostEvents
from profkit.model.groups import Groups
from profkit.model.intervals import Intervals
from profkit.model.kinds import Kind, Role, among
from profkit.model.trace import Trace

_REACH_NS = round(PERIOD_SECONDS * 1e9 / 2)
_LAST_PART = 10  # of the time between two operators
_STARTS_A_PASS = ("backward", "manual_backward", "grad")
_ONE_CALL = (Role.DATALOADER, Role.BACKWARD, Role.OPTIMIZATION)


class Placed(NamedTuple):
    pieces: Intervals  # by thread
    line: Ints
    is_guess: Mask


class Sampled(NamedTuple):
    placed: Placed
    of_holder: Ints  # for each host row that is an operator with layers inside, a line, else -1
    in_backward: Ints  # the lines that a backward pass calls: hooks and autograd functions


def pieces_between(*tables: HostEvents) -> Intervals:
    """Each thread's time, cut wherever one of these events starts or ends."""
    time = np.concatenate([*(one.start for one in tables), *(one.end for one in tables)])
    thread = np.concatenate([one.thread for one in tables * 2])
    order = sort_order(thread, time)
    time, thread = time[order], thread[order]
    pieces = Intervals(time[:-1], time[1:], thread[1:])
    return pieces.take((thread[:-1] == thread[1:]) & (time[:-1] < time[1:]))


def place(trace: Trace, frames: HostEvents, seen: HostEvents, known: KnownLines) -> Sampled:
    """The names of the LINE and FUNCTION `frames`, and of the samples `seen`, are lines."""
    host = trace.host
    noted = np.isin(host.thread, np.concatenate([frames.thread, seen.thread]))
    of_holder = _holders(trace, frames)
    plain = trace.is_operator & (of_holder < 0)
    is_nested = lookup(plain, lookup(trace.operator_of, host.parent, -1), False)
    operators = nested(host, noted & plain & ~is_nested)
    outside = noted & (trace.operator_of < 0)
    ranges = nested(host, outside & among(host.role, _ONE_CALL))
    steps = host.take(outside & host.is_a(Kind.STEP))
    threads = np.unique(seen.thread)
    whole = HostEvents.of(start=np.full(len(threads), trace.span.start), thread=threads)
    whole.end[:] = trace.span.end
    pieces = pieces_between(operators, frames, ranges, steps, whole)
    frame, operator, within = (
        innermost(table, pieces.group, pieces.start) for table in (frames, operators, ranges)
    )
    is_line = trace.name_matches(frames.category, LINE.__eq__)
    piece = last_not_after(pieces.group, pieces.start, seen.thread, seen.start)
    seen, piece = seen.take(piece >= 0), piece[piece >= 0]

    exact = np.where(lookup(is_line, frame, False), lookup(frames.name, frame, -1), -1)
    # All of a backward pass, an optimizer's step or a batch's loading comes from one call.
    is_inner = lookup(ranges.start, within, 0) >= lookup(frames.start, frame, 0)
    call = np.where(is_inner & (within >= 0), lookup(ranges.name, within, 0), -1)
    is_backward = (lookup(operators.role, operator, 0) == Role.BACKWARD) & (frame < 0)
    call[is_backward] = len(trace.names)
    elsewhere = np.concatenate([frames.name, seen.name[~is_backward[piece]]])
    hooks = _hooks(trace, known, seen.name[is_backward[piece]], elsewhere)
    name = lookup(operators.name, operator, -1)
    keys = _positions(pieces, name, frames, frame, ranges, steps), call
    line = _known(exact, *keys, piece, seen.name, hooks)
    # On a busy machine the sampler's turn may come only when the next operator gives way to it.
    left, length = pieces.end[piece] - seen.start, (pieces.end - pieces.start)[piece]
    is_late = (operator[piece] < 0) & (_LAST_PART * left < length)
    is_late &= np.roll((operator >= 0) | (exact >= 0) | (call >= 0), -1)[piece]
    if (is_late := is_late & (np.roll(line, -1)[piece] == seen.name)).any():
        seen, piece = seen.take(~is_late), piece[~is_late]
        line = _known(exact, *keys, piece, seen.name, hooks)
    is_guess = line < 0
    function = lookup(tree.nearest(frames.parent, ~is_line), frame, -1)
    # On the way into a layer, a sample still sees the line that called it.
    caller = lookup(frames.name, lookup(tree.nearest(frames.parent, is_line), function, -1), -1)
    calls = Groups(pieces.group, function + 1).of_row
    near, after, is_between = _from_neighbours(_telling(line, caller, hooks), calls)
    is_guess &= ~is_between
    # Each distinct position once, in the order of the first call that has it.
    key = np.where((call >= 0) & (exact < 0), len(line) + call, keys[0])
    rows = np.flatnonzero(np.where(exact < 0, (operator >= 0) | (call >= 0), run_starts(frame)))
    rows = np.sort(rows[np.unique(key[rows], return_index=True)[1]])
    own_start = lookup(frames.name, function, -1)
    hint = np.where(line >= 0, line, np.where(near >= 0, near, own_start))
    columns = (
        np.where(function < 0, -1 - calls, calls),
        np.where(exact >= 0, 0, np.where(call >= 0, call, name)),
        hint,
        ~is_guess,
        after,
    )
    by_key = np.full(len(line) + len(trace.names) + 1, -1)
    by_key[key[rows]] = _by_name(trace, known, *(one[rows] for one in columns))
    line = np.where(is_guess, by_key[key], line)
    near = _from_neighbours(_telling(line, caller, hooks), calls)[0]
    line = np.where(line >= 0, line, np.where(near >= 0, near, own_start))
    placed = _split(Placed(pieces, line, is_guess & (line >= 0)), piece, seen)
    return Sampled(placed, of_holder, hooks)


def _holders(trace: Trace, frames: HostEvents) -> Ints:
    """A checkpoint is one operator around a whole block. It gets the first line inside it."""
    host, none = trace.host, len(frames)
    first, tops = np.full(len(host), none), nested(trace.host, trace.is_top_operator)
    around = innermost(tops, frames.thread, frames.start)
    held = np.flatnonzero((around >= 0) & (frames.end <= lookup(tops.end, around, 0)))
    row = innermost(host, frames.thread[held], frames.start[held])
    while len(row):
        covers = trace.is_operator[row] & (frames.end[held] <= host.end[row])
        np.minimum.at(first, row[covers], held[covers])
        row, held = host.parent[row][host.parent[row] >= 0], held[host.parent[row] >= 0]
    return lookup(frames.name, np.where(first < none, first, -1), -1)


def _hooks(trace: Trace, known: KnownLines, in_backward: Ints, elsewhere: Ints) -> Ints:
    """Lines of the functions that were only ever seen in backward work, and did not start it."""
    outer = {(one.file, one.function) for one in map(known.lines.__getitem__, np.unique(elsewhere))}
    hooks = []
    for number in np.unique(in_backward).tolist():
        line = known.lines[number]
        calls = trace.info.sources.get(line.file, (0, []))[1]
        starts = any(at == line.number and name in _STARTS_A_PASS for _, at, name in calls)
        if elsewhere.size and not starts and (line.file, line.function) not in outer:
            hooks.append(number)
    return np.array(hooks, np.int64)


def _telling(line: Ints, caller: Ints, hooks: Ints) -> Ints:
    """Only the lines that say something of their neighbours."""
    return np.where((line == caller) | np.isin(line, hooks), -1, line)


def _by_name(trace: Trace, known: KnownLines, *columns: Array) -> list[int]:
    lines, names = [*known.lines, Line("", 0, "")], [*trace.names, "backward"]
    rows = zip(*(one.tolist() for one in columns), strict=True)
    steps = (
        Step(call, names[name], lines[line], is_known, lines[after])
        for call, name, line, is_known, after in rows
    )
    calls = {file: found for file, (_, found) in trace.info.sources.items()}
    return list(map(known.number, guesses(steps, calls)))


def _known(exact: Ints, position: Ints, call: Ints, piece: Ints, seen: Ints, hooks: Ints) -> Ints:
    """Each piece's line by its own samples, else by those of its kind, or -1."""
    line = exact
    # A hook speaks for its own node, and not for the whole pass.
    for key, use in ((position, np.ones(len(seen), bool)), (call, ~np.isin(seen, hooks))):
        usual = _commonest(np.where(exact < 0, key, -1), piece[use], seen[use])
        line = np.where(line < 0, usual, line)
    line[piece] = seen
    return line


def _positions(
    pieces: Intervals, name: Ints, frames: HostEvents, frame: Ints, *others: HostEvents
) -> Ints:
    """A number that pieces share if they come at the same point of the same function."""
    marks = [(frames, frames.name), *((one, -1 - one.role.astype(np.int32)) for one in others)]
    thread = np.concatenate([one.thread for one, _ in marks * 2])
    time = np.concatenate([*(one.end for one, _ in marks), *(one.start for one, _ in marks)])
    kind = np.concatenate([2 * kind + is_end for is_end in (1, 0) for _, kind in marks])
    mark = last_not_after(thread, time, pieces.group, pieces.start)
    index = np.arange(len(name))
    since = index - np.maximum.accumulate(np.where(run_starts(mark, pieces.group), index, 0))
    context = lookup(frames.name, frame, -1), lookup(kind, mark, 0), since
    before, after = (np.where(name < 0, np.roll(name, by), name) for by in (1, -1))
    return Groups(*context, name, before, after).of_row


def _commonest(key: Ints, piece: Ints, line: Ints) -> Ints:
    """For each piece, the line that most samples saw in the pieces of its key, or -1."""
    has_key = key[piece] >= 0
    keys, lines = key[piece][has_key], line[has_key]
    pairs, best = Groups(keys, lines), np.full(int(key.max(initial=0)) + 2, -1)
    by_count = pairs.example[np.argsort(pairs.sizes, kind="stable")]
    best[keys[by_count]] = lines[by_count]
    return best[key]


def _from_neighbours(line: Ints, group: Ints) -> tuple[Ints, Ints, Mask]:
    """The nearest known line of the same group, the next one, and whether both sides agree."""
    index, known = np.arange(len(line)), np.flatnonzero(line >= 0)
    before = lookup(known, last_not_after(group[known], known, group, index), -1)
    after = lookup(known, last_not_after(group[known], -known, group, -index), -1)
    is_before = (after < 0) | (before >= 0) & (index - before <= after - index)
    agree = lookup(line, before, -1) == lookup(line, after, -2)
    return lookup(line, np.where(is_before, before, after), -1), lookup(line, after, -1), agree


def _split(placed: Placed, piece: Ints, seen: HostEvents) -> Placed:
    """Share a piece out among its samples. One that came late had waited for its own line to end,
    so it gets all of that wait."""
    pieces, is_first = placed.pieces, run_starts(piece)
    previous = np.roll(seen.start, 1)
    since = previous + np.minimum((seen.start - previous) // 2, _REACH_NS)
    unseen = np.ones(len(placed.line), bool)
    unseen[piece] = False
    whole = np.concatenate([np.flatnonzero(unseen), piece])
    start = np.concatenate([pieces.start[unseen], np.where(is_first, pieces.start[piece], since)])
    order = np.argsort(whole, kind="stable")
    whole, start = whole[order], start[order]
    end = np.where(np.roll(run_starts(whole), -1), pieces.end[whole], np.roll(start, -1))
    line = np.concatenate([placed.line[unseen], seen.name])[order]
    return Placed(Intervals(start, end, pieces.group[whole]), line, placed.is_guess[whole])
