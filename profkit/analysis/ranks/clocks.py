"""Put ranks on one clock, by the collectives that they leave together."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from profkit.enrich.launches import PAUSE_NS
from profkit.model.arrays import (
    INT_MAX,
    MISSING,
    Floats,
    Ints,
    Mask,
    append,
    find,
    last_not_after,
    run_starts,
    sort_order,
    sorted_by_group,
)
from profkit.model.groups import Groups

STEP_KEY = 0
"""Steps end at about the same time too, which settles doubts and serves where nothing else does."""

# Every candidate offset is tried on every sample, so these bound the work for one rank.
_SAMPLES, _PROBES, _CANDIDATES = 48, 6, 48
_OFTEN = 4  # calls of one key, so that their agreeing is no luck
_EXACT_NS = 2000  # ends that are closer than this agree no better
_EXACT_WEIGHT = 3  # where ends can agree exactly, such a hit must outweigh several near ones
_CLEARLY_BETTER = 1.1  # a later peer replaces an earlier one only by more than noise
_AGREEING_SPREAD = 4  # times the distance of the closest third, which covers their scatter
_CONVINCING_NS = 10_000  # a peer whose ends are this close is in the same collectives
# Step numbers and order are believed unless ends agree about twice as well without them, and
# overall by more than a few lucky hits can bring. These are natural logarithms.
_GAIN_EACH, _GAIN_IN_ALL = 0.7, 16


class Ends(NamedTuple):
    """When a rank left its calls and steps. Calls that may be the same one share a key."""

    key: Ints
    time: Ints
    step: Ints  # its number, or MISSING

    def take(self, rows: Ints | Mask) -> "Ends":
        return Ends(self.key[rows], self.time[rows], self.step[rows])


class Clock(NamedTuple):
    """What to add to a rank's times and step numbers to get the job's."""

    offset: int = 0
    step_shift: int = 0
    noise: int = 0  # how far its ends typically lie from those of its peers
    by_collectives: bool = False


def nearest(key: Ints, time: Ints, ask_key: Ints, ask_time: Ints) -> Ints:
    """For each question, the row of its key that is nearest in time, or -1."""
    before = last_not_after(key, time, ask_key, ask_time)
    after = last_not_after(key, -time, ask_key, -ask_time)
    back = np.where(before >= 0, ask_time - time[before], INT_MAX)
    return np.where((after < 0) | (back <= time[after] - ask_time), before, after)


def ordinals(*keys: Ints) -> Ints:
    """Each row's position in its stretch of equal keys."""
    rows = np.arange(len(keys[0]))
    position: Ints = rows - np.maximum.accumulate(np.where(run_starts(*keys), rows, 0))
    return position


def align(ranks: Sequence[Ends], keys_are_groups: bool) -> list[Clock]:
    """Set each rank's clock by that of a rank which is already set and makes the same calls.

    Unless `keys_are_groups`, ranks may share a key and no collective, so several are tried.
    """
    ranks = [ends.take(sort_order(ends.key, ends.time)) for ends in ranks]
    keys = [set(np.unique(ends.key).tolist()) - {STEP_KEY} for ends in ranks]
    clocks: dict[int, Clock] = {}
    first: dict[int, int] = {}  # for each key, the rank that was set first
    waiting = sorted(range(len(ranks)), key=lambda rank: not keys[rank])

    def settle(rank: int, peers: list[int], by_collectives: bool) -> None:
        best, clock = -1.0, Clock()
        for peer in dict.fromkeys(peers):
            score, other = _fit(ranks[rank], _on_job_clock(ranks[peer], clocks[peer]))
            if score > _CLEARLY_BETTER * best:
                best, clock = score, other
            if clock.noise <= _CONVINCING_NS:
                break
        clocks[rank] = clock._replace(by_collectives=by_collectives)
        for key in keys[rank]:
            first.setdefault(key, rank)

    while waiting:
        settle(waiting[0], list(islice(clocks, 1)), not clocks)  # it shares no call with those
        count = 0
        while count != len(waiting := [rank for rank in waiting if rank not in clocks]):
            count = len(waiting)
            for rank in waiting:
                if not (sharing := Counter(first[key] for key in keys[rank] & first.keys())):
                    continue
                peers = [peer for peer, _ in sharing.most_common(2)]
                if not keys_are_groups:  # the members of a group are mostly a power of two apart
                    near = (rank - 2**power for power in range(rank.bit_length()))
                    peers += [peer for peer in near if peer in clocks and keys[peer] & keys[rank]]
                settle(rank, peers, True)
    return [clocks[rank] for rank in range(len(ranks))]


def _on_job_clock(ends: Ends, clock: Clock) -> Ends:
    step = np.where(ends.step == MISSING, MISSING, ends.step + clock.step_shift)
    return Ends(ends.key, ends.time + clock.offset, step)


def _fit(own: Ends, peer: Ends) -> tuple[float, Clock]:
    """The clock under which `own` agrees best with `peer`, and how well it does."""
    own, peer = own.take(np.isin(own.key, peer.key)), peer.take(np.isin(peer.key, own.key))
    if not len(own.key):
        return 0, Clock()
    by_order = _offsets_by_order(own, peer)
    offsets = append(by_order, _offsets_by_rhythm(own, peer))
    sample = own.take(_evenly(np.argsort(own.time, kind="stable"), _SAMPLES))
    agreement = _agreement(sample, peer, offsets)
    # Every offset was made to fit one call, so its best hit proves nothing.
    agreement[np.arange(len(offsets)), agreement.argmax(1)] = 0
    # Each key has one vote, or a pipeline's many sends would outvote the collective that ends it.
    keys = Groups(sample.key)
    agreement *= len(sample.key) / len(keys) / keys.sizes[keys.of_row]
    score = agreement.sum(1)
    usual, best = score[: len(by_order)].argmax(), score.argmax()
    moved = sample.time + offsets[best]
    overlap = (peer.time.min() <= moved) & (moved <= peer.time.max())
    gain = (agreement[best] - agreement[usual])[overlap].sum()
    chosen = best if gain > max(_GAIN_EACH * overlap.sum(), _GAIN_IN_ALL) else usual
    return score[chosen], _refined(own, peer, int(offsets[chosen]))


def _evenly(values: Ints, count: int) -> Ints:
    if len(values) <= count:
        return values
    # Golden-ratio strides, since a fixed one could meet the same call of every step.
    return values[(np.arange(count) * 0.6180339887 % 1 * len(values)).astype(np.int64)]


def _offsets_by_order(own: Ends, peer: Ends) -> Ints:
    """The offsets that follow if the nth call of a step is the same call on both ranks."""
    by_step = np.isin(own.step[own.step != MISSING], peer.step).any()
    steps = [ends.step * by_step for ends in (own, peer)]
    key, step = append(own.key, peer.key), np.concatenate(steps)
    position = append(ordinals(own.key, steps[0]), ordinals(peer.key, steps[1]))
    slot = Groups(key, np.maximum(step, -1), position).of_row
    same = find(slot[len(own.key) :], slot[: len(own.key)])
    offsets = (peer.time[same] - own.time)[same >= 0]
    return _evenly(offsets, _CANDIDATES) if len(offsets) else peer.time[:1] - own.time[:1]


def _offsets_by_rhythm(own: Ends, peer: Ends) -> Ints:
    """The offsets that match a call after a long pause with the peer's calls after such pauses."""
    pause, peer_pause = (
        np.where(run_starts(ends.key), 0, np.diff(ends.time, prepend=0)) for ends in (own, peer)
    )
    offsets = []
    for part in np.array_split(np.argsort(own.time, kind="stable"), min(_PROBES, len(pause))):
        probe = part[pause[part].argmax()]
        rows = np.flatnonzero(peer.key == own.key[probe])
        rows = rows[np.argsort(abs(peer_pause[rows] - pause[probe]), kind="stable")[:_CANDIDATES]]
        offsets.append(peer.time[rows] - own.time[probe])
    return np.concatenate(offsets)


def _agreement(sample: Ends, peer: Ends, offsets: Ints) -> Floats:
    """For each offset and call, how much nearer the peer's end is than chance would put it."""
    time, key = (offsets[:, None] + sample.time).ravel(), np.tile(sample.key, len(offsets))
    distance = abs(peer.time[nearest(peer.key, peer.time, key, time)] - time)
    count = np.searchsorted(peer.key, key, "right") - np.searchsorted(peer.key, key)
    spacing = max(np.ptp(peer.time), np.ptp(sample.time)) / count
    agreement: Floats = np.log(np.maximum(spacing / (distance + _EXACT_NS), 1))
    # Ranks that merely keep the same pace end together exactly only by luck. Among the many
    # offsets some are lucky, but they have few exact hits, and more that are merely close.
    exact, close = (
        (distance <= most).reshape(len(offsets), -1).sum(1) for most in (_EXACT_NS, PAUSE_NS)
    )
    if ((exact >= _OFTEN) & (2 * exact > close)).any():
        agreement[distance <= _EXACT_NS] *= _EXACT_WEIGHT
    return agreement.reshape(len(offsets), -1)


def _refined(own: Ends, peer: Ends, offset: int) -> Clock:
    """Take the median over all calls that agree, not only the one that gave the offset."""
    if (own.key != STEP_KEY).any():
        own = own.take(own.key != STEP_KEY)
    same = nearest(peer.key, peer.time, own.key, own.time + offset)
    apart = peer.time[same] - own.time - offset
    # Calls of another group, or with another peer, lie further apart than those that are shared.
    keys = Groups(own.key)
    third = sorted_by_group(keys.of_row, abs(apart))[
        np.cumsum(keys.sizes) - keys.sizes * 2 // 3 - 1
    ]
    close = third[keys.sizes >= _OFTEN].min(initial=np.sort(abs(apart))[len(apart) // 3])
    agrees = abs(apart) <= _AGREEING_SPREAD * close + _EXACT_NS
    middle = int(np.median(apart[agrees]))
    in_steps = agrees & (own.step != MISSING) & (peer.step[same] != MISSING)
    shifts, counts = np.unique(peer.step[same[in_steps]] - own.step[in_steps], return_counts=True)
    shift = int(shifts[counts.argmax()]) if len(shifts) else 0
    return Clock(offset + middle, shift, int(abs(apart[agrees] - middle).max()))
