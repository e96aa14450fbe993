"""Give each call its index in the program, by name and occurrence."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from profkit.enrich.identity import undecorated
from profkit.model.arrays import (
    Interner,
    Ints,
    Mask,
    append,
    find,
    inverse,
    pack,
    run_starts,
    running_max,
    runs,
)
from profkit.model.groups import Groups

# Aligning takes a bit for each pair of a program's line and a call.
_MAX_ALIGNED_PAIRS = 2**31


def occurrences(key: Ints) -> Ints:
    """How many earlier rows have the same key."""
    order, position = np.argsort(key, kind="stable"), np.arange(len(key))
    count = np.empty(len(key), np.int64)
    count[order] = position - np.maximum.accumulate(np.where(run_starts(key[order]), position, 0))
    return count


def _sequences(run: Ints, key: Ints) -> list[list[slice]]:
    """The calls of each run, grouped with those of the runs that did the same. Commonest first."""
    alike: defaultdict[bytes, list[slice]] = defaultdict(list)
    for calls in runs(run):
        alike[key[calls].tobytes()].append(calls)
    return sorted(alike.values(), key=len, reverse=True)


def by_runs(run: Ints, name: Ints) -> Ints:
    """The program is the commonest run, with what only other runs have put where it ran."""
    operators = Groups(name, occurrences(pack(run, name)))
    key, end = operators.of_row, len(operators)
    sequences = [key[alike[0]] for alike in _sequences(run, key)]
    before = np.full(end + 1, -2)  # a linked list from `end` back to -1; -2 is not in it yet
    before[end] = -1
    for number, sequence in enumerate(sequences):
        closed = append(sequence, end)
        if not number:
            before[closed] = append(-1, sequence)
            continue
        for at in np.flatnonzero(before[sequence] == -2)[::-1].tolist():
            new, successor = closed[at : at + 2]
            before[new], before[successor] = before[successor], new
    index, links, at = [0] * end, before.tolist(), end
    for position in reversed(range(end)):
        at = links[at]
        index[at] = position
    # Where runs disagree on the order, a name's later occurrences still follow its earlier ones.
    place = running_max(name[operators.example], np.array(index, np.int64))
    return inverse(np.argsort(place, kind="stable"), end)[key]


def _spellings(name: str) -> tuple[str, str, str]:
    """As written, without what a framework adds, and without case and underscores too."""
    bare = undecorated(name)
    return name, bare, bare.replace("_", "").casefold() or bare


class Program:
    """Operator types in order, and the event names that they stand for."""

    def __init__(self, lines: Iterable[str]) -> None:
        self.lines = list(lines)
        kinds = Interner[str]()
        self.kinds = kinds.numbers(self.lines)
        self._spelt: list[dict[str, int]] = [{}, {}, {}]
        for line, kind in kinds.items():
            for known, spelling in zip(self._spelt, _spellings(line), strict=True):
                known.setdefault(spelling, kind)

    def kind_of(self, event: str) -> int:
        """The number in `kinds` of the line whose spelling is closest, or -1."""
        spellings = zip(self._spelt, _spellings(event), strict=True)
        return next((known[one] for known, one in spellings if one in known), -1)


def by_program(run: Ints, name: Ints, texts: Sequence[str | None], program: Program) -> Ints:
    """-1 for a call that the program does not list."""
    kind_of, used = np.full(len(texts), -1), np.unique(name)
    kind_of[used] = [program.kind_of(texts[number] or "") for number in used.tolist()]
    index, rows = np.full(len(name), -1), np.flatnonzero(kind_of[name] >= 0)
    ran = kind_of[name[rows]]
    for alike in _sequences(run[rows], ran):
        lines = _line_up(program.kinds, ran[alike[0]])
        for calls in alike:
            index[rows[calls]] = lines
    return index


def _line_up(listed: Ints, ran: Ints) -> Ints:
    """The line of each call of one run: the nth call of a name has its nth line.

    Where a name has more lines than calls, or more calls than lines, its neighbours say which
    are the odd ones out.
    """
    lines = np.flatnonzero(np.isin(listed, ran))
    listed, kinds = listed[lines], int(ran.max()) + 1
    due, made = (np.bincount(side, minlength=kinds) for side in (listed, ran))
    repeats = (made >= 2 * due).all()  # then the first pass through the program is the match
    if (due == made).all() or repeats or len(listed) * len(ran) > _MAX_ALIGNED_PAIRS:
        aligned = np.zeros(len(listed), bool), np.zeros(len(ran), bool)
    else:
        aligned = _common_subsequence(listed, ran)
    keys, chosen = [], []
    for side, preferred in zip((listed, ran), aligned, strict=True):
        order = np.argsort(~preferred, kind="stable")
        rows = np.sort(order[occurrences(side[order]) < np.minimum(due, made)[side[order]]])
        keys.append(occurrences(side[rows]) * kinds + side[rows])
        chosen.append(rows)
    index = np.full(len(ran), -1)
    index[chosen[1]] = lines[chosen[0][find(*keys)]]
    return index


def _common_subsequence(a: Ints, b: Ints) -> tuple[Mask, Mask]:
    """A longest one, as early as can be in both. Each row of the usual table is one integer."""
    left, right = a[::-1].tolist(), b[::-1].tolist()
    where: defaultdict[int, int] = defaultdict(int)
    for position, value in enumerate(right):
        where[value] |= 1 << position
    every = (1 << len(right)) - 1
    rows = [every]  # bit j is clear where right[j] makes the subsequence longer
    for value in left:
        matches = rows[-1] & where[value]
        rows.append(((rows[-1] + matches) | (rows[-1] - matches)) & every)
    in_a, in_b = np.zeros(len(a), bool), np.zeros(len(b), bool)
    i, j = len(left), len(right)
    while i and j:
        if left[i - 1] == right[j - 1]:
            in_a[len(a) - i] = in_b[len(b) - j] = True
            i, j = i - 1, j - 1
        elif rows[i] >> (j - 1) & 1:
            j -= 1
        else:
            i -= 1
    return in_a, in_b
