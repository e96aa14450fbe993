"""Say which calls of different ranks are one and the same collective."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from profkit.analysis.ranks.clocks import nearest, ordinals
from profkit.model.arrays import (
    INT_MAX,
    MISSING,
    Ints,
    Mask,
    append,
    find,
    last_not_after,
    pack,
    run_starts,
    sort_order,
)
from profkit.model.groups import Groups

_ROUNDS = 8  # each takes up calls that the ranks before it did not record
_CHUNK = 2**16  # calls at a time, which bounds the scratch memory
_NEIGHBOURS = 4  # among which the other side of a send or a receive is looked for


class Timed(NamedTuple):
    """The calls of all ranks on the job's clock, rank by rank in order of start."""

    rank: Ints  # the position among the job's ranks
    key: Ints  # calls that may be the same one share it
    start: Ints
    end: Ints
    step: Ints  # the job's number for it, or MISSING
    slack: Ints  # how wrong its times may be
    rooted: Mask
    direction: Ints  # 1 sends, 2 receives, 3 may do both, and 0 is not point to point

    def take(self, rows: Ints) -> "Timed":
        return Timed(*(column[rows] for column in self))  # type: ignore[arg-type]


def match(calls: Timed) -> Ints:
    """For each call, the row of one call of its collective: its own if it has no match."""
    leader = np.arange(len(calls.key))
    order = np.argsort(calls.key, kind="stable")
    keys = calls.key[order]
    cuts = append(np.unique(np.searchsorted(keys, keys[::_CHUNK])), len(keys))
    for first, last in pairwise(cuts.tolist()):
        chunk = order[first:last]
        is_pair = calls.direction[chunk] > 0
        for rows, matcher in ((chunk[~is_pair], _collectives), (chunk[is_pair], _pairs)):
            if len(rows):
                leader[rows] = rows[matcher(calls.take(rows))]
    return leader


def _collectives(calls: Timed) -> Ints:
    """Match each key's calls with those of the rank that has the most: by order, then by time."""
    leader = open_rows = np.arange(len(calls.key))
    leader = leader.copy()
    for turn in range(_ROUNDS):
        if not len(open_rows):
            break
        part = calls.take(open_rows)
        leads = _leading(part)
        rows = np.flatnonzero(leads)
        partner = rows[nearest(part.key[rows], part.end[rows], part.key, part.end)]
        certain = np.zeros(len(partner), bool)
        if turn == 0:
            partner, certain = _by_order(part, leads, partner)
        partner[rows] = rows
        found = _overlapping(part, _one_a_rank(part, partner), certain & part.rooted)
        leader[open_rows] = open_rows[found]
        is_alone = np.bincount(found, minlength=len(found))[found] == 1
        open_rows = open_rows[is_alone & ~(leads & (turn > 0))]
    return leader


def _leading(calls: Timed) -> Mask:
    series = Groups(calls.key, calls.rank)
    key = calls.key[series.example]
    order = sort_order(key, -series.sizes)
    leads = np.zeros(len(series), bool)
    leads[order[run_starts(key[order])]] = True
    return leads[series.of_row]


def _by_order(calls: Timed, leads: Mask, by_time: Ints) -> tuple[Ints, Mask]:
    """Ends are too noisy to tell calls apart that run together, but ranks issue them in order."""
    rows = np.arange(len(leads))
    series = Groups(calls.key, calls.rank)
    first = rows - ordinals(series.of_row)
    last = first + series.sizes[series.of_row] - 1
    around = [(by_time - rows)[np.clip(rows + n, first, last)] for n in range(-2, 3)]
    partner = np.clip(rows + np.sort(around, axis=0)[2], 0, len(rows) - 1)
    partner = np.where(leads[partner] & (calls.key[partner] == calls.key), partner, by_time)

    # A step that holds as many calls on both ranks leaves no doubt.
    step = np.where(calls.step == MISSING, -(2**61), calls.step)
    blocks = Groups(series.of_row, step)
    order = np.argsort(blocks.of_row, kind="stable")
    position = np.empty_like(rows)
    position[order] = ordinals(blocks.of_row[order])
    slot = Groups(calls.key, step, blocks.sizes[blocks.of_row], position).of_row
    same = find(slot[leads], slot)
    certain = (same >= 0) & (calls.step != MISSING)
    return np.where(certain, rows[leads][same], partner), certain


def _one_a_rank(calls: Timed, partner: Ints) -> Ints:
    """Where several calls of a rank chose the same partner, the nearest keeps it."""
    choice = pack(partner, calls.rank)
    order = sort_order(choice, abs(calls.end - calls.end[partner]))
    losers = order[~run_starts(choice[order])]
    partner[losers] = losers
    return partner


def _overlapping(calls: Timed, partner: Ints, exempt: Mask) -> Ints:
    """Part the calls that ended before another began: they are not one collective.

    This undoes wrong matches, and tells groups apart that have no names.
    """
    start = np.where(exempt, calls.start.min(), calls.start - calls.slack)
    latest_begun = last_not_after(partner, start, partner, calls.end + calls.slack)
    together = Groups(latest_begun)
    return together.example[together.of_row]


def _pairs(calls: Timed) -> Ints:
    """A send and its receive overlap and end together. One that was buffered has no partner."""
    order = sort_order(calls.key, calls.end)
    calls, rows = calls.take(order), np.arange(len(order))
    leader = rows.copy()
    for _ in range(2):  # those whose nearest was taken try again
        is_free = np.bincount(leader, minlength=len(rows))[leader] == 1
        best, distance = rows, np.full(len(rows), INT_MAX)
        for shift in range(-_NEIGHBOURS, _NEIGHBOURS + 1):
            other = np.clip(rows + shift, 0, len(rows) - 1)
            apart = abs(calls.end[other] - calls.end)
            better = _could_pair(calls, other) & is_free & is_free[other] & (apart < distance)
            best, distance = np.where(better, other, best), np.where(better, apart, distance)
        leader = np.where(is_free & (best[best] == rows), np.minimum(best, rows), leader)
    unsorted = np.empty_like(rows)
    unsorted[order] = order[leader]
    return unsorted


def _could_pair(calls: Timed, other: Ints) -> Mask:
    slack = calls.slack + calls.slack[other]
    could: Mask = (
        (calls.key[other] == calls.key)
        & (calls.rank[other] != calls.rank)
        & (calls.direction[other] | calls.direction == 3)
        & (calls.start[other] <= calls.end + slack)
        & (calls.start <= calls.end[other] + slack)
    )
    return could
