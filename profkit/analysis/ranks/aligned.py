"""The ranks of one job on one clock, with their collectives matched."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from profkit.analysis.ranks import clocks, matching
from profkit.analysis.ranks.calls import POINT_TO_POINT, ROOTED, Signature
from profkit.analysis.ranks.digest import Digest
from profkit.enrich.launches import SLACK_NS
from profkit.model.arrays import MISSING, Interner, Ints, Mask, append, lookup
from profkit.model.groups import Groups
from profkit.model.notices import Notices
from profkit.model.ranks import listed
from profkit.model.units import counted

# Every rank puts the same number of bytes into these, so the size helps to tell calls apart.
_SAME_SIZE = ("all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce")
_DRIFT = 25e-6  # how much faster than true time an ordinary quartz clock may run


class AlignedRanks:
    """Arrays have one value for each call of each rank, in the order of `calls`."""

    def __init__(self, digests: Mapping[int, Digest], world_size: int | None = None) -> None:
        self.ranks = sorted(digests)
        self.digests = [digests[rank] for rank in self.ranks]
        self.world_size = world_size
        self.has_steps = all(len(one.step_numbers) for one in self.digests)
        self.on_device = any(one.calls.on_device for one in self.digests)
        numbers = Interner[Signature]()
        self.signature = np.concatenate(
            [numbers.numbers(d.calls.signatures)[d.calls.signature] for d in self.digests]
        )
        self.signatures = list(numbers)
        keys = self._keys()
        knows_groups = all(one.group_count == 1 for one in self.digests) or all(
            one.group or one.members or one.peer is not None for one in self.signatures
        )
        self.clocks = clocks.align(list(map(_ends, self.digests, keys)), knows_groups)
        self.calls = self._timed(keys)
        self.collectives = Groups(matching.match(self.calls))

    def column(self, name: str) -> Ints:
        """One of the columns of `Calls`, for all ranks."""
        return np.concatenate([getattr(one.calls, name) for one in self.digests])

    def _keys(self) -> list[Ints]:
        by_size = all((d.calls.size >= 0).any() for d in self.digests if len(d.calls.size))
        numbers = Interner[object]({"step": clocks.STEP_KEY})

        def key(rank: int, one: Signature, size: int) -> object:
            if one.operation not in POINT_TO_POINT:
                sized = by_size and one.operation in _SAME_SIZE
                return one.operation, one.group, one.members, size if sized else -1
            return one.group, one.members, one.peer is not None and frozenset((rank, one.peer))

        keys = []
        for rank, one in zip(self.ranks, self.digests, strict=True):
            calls, groups = one.calls, Groups(one.calls.signature, one.calls.size)
            examples = zip(calls.signature[groups.example], calls.size[groups.example], strict=True)
            found = numbers.numbers(key(rank, calls.signatures[n], size) for n, size in examples)
            keys.append(found[groups.of_row])
        return keys

    def _timed(self, keys: list[Ints]) -> matching.Timed:
        pairs = list(zip(self.digests, self.clocks, strict=True))
        counts = list(map(len, keys))
        drift = _DRIFT * max(one.end[-1] - one.start[0] for one in self.digests)
        slack = [SLACK_NS + clock.noise + int(drift) for clock in self.clocks]
        operations = [one.operation for one in self.signatures]
        directions = [POINT_TO_POINT.get(name, 0) for name in operations]
        return matching.Timed(
            np.repeat(np.arange(len(keys), dtype=np.int32), counts),
            np.concatenate(keys),
            np.concatenate([one.calls.start + clock.offset for one, clock in pairs]),
            np.concatenate([one.calls.end + clock.offset for one, clock in pairs]),
            np.concatenate(
                [lookup(d.step_numbers + c.step_shift, d.calls.step, MISSING) for d, c in pairs]
            ),
            np.repeat(slack, counts),
            np.array([name in ROOTED for name in operations], bool)[self.signature],
            np.array(directions, np.int8)[self.signature],
        )

    @cached_property
    def matched(self) -> Mask:
        matched: Mask = self.collectives.sizes[self.collectives.of_row] > 1
        return matched

    @cached_property
    def wait(self) -> Ints:
        """Ranks leave a collective together, so the shortest call is the one that never waited."""
        duration = self.calls.end - self.calls.start
        wait: Ints = duration + self.collectives.max(-duration)[self.collectives.of_row]
        return wait

    @cached_property
    def needs_all(self) -> Mask:
        """The matched calls that no rank can leave before all have come."""
        needs_all: Mask = self.matched & ~self.calls.rooted & (self.calls.direction == 0)
        return needs_all

    @cached_property
    def is_last(self) -> Mask:
        """The call that came last to such a collective, unless several came at once."""
        first_to_go = self.needs_all & (self.wait == 0)
        last: Mask = first_to_go & (self.collectives.sum(first_to_go) == 1)[self.collectives.of_row]
        return last

    @cached_property
    def missing(self) -> list[int]:
        expected = range(self.world_size or (self.ranks[-1] + 1 if len(self.ranks) > 1 else 0))
        return sorted(set(expected) - set(self.ranks))

    @property
    def origin(self) -> int:
        """When the first rank's recording began."""
        return min(clock.offset for clock in self.clocks)

    @property
    def why_no_calls(self) -> str:
        if any(one.has_collectives for one in self.digests):
            return "The kernels of the collectives are not in the traces: record the GPU too."
        return "The traces have no collectives."

    def doubts(self) -> Notices:
        notices = Notices()
        if len(self.ranks) < 2:
            return notices
        pairs = list(zip(self.ranks, self.clocks, strict=True))
        if shifted := [(rank, clock.step_shift) for rank, clock in pairs if clock.step_shift]:
            rank, shift = shifted[0]
            number = int(self.digests[self.ranks.index(rank)].step_numbers[-1])
            message = (
                f"ranks number their steps differently: step {number} of rank {rank} ran with "
                f"step {number + shift} of rank {self.ranks[0]}"
            )
            notices.add("steps_differ", message, len(shifted))
        takes_part = np.bincount(self.calls.rank[self.matched], minlength=len(self.ranks)) > 0
        if len(self.signature) and not takes_part.all():
            apart = listed(np.array(self.ranks)[~takes_part].tolist())
            message = f"no collective of {apart} matches another rank's; is it all one run?"
            notices.add("no_common_collective", message)
        return notices

    def __str__(self) -> str:
        of_all = f" of {self.world_size:,}" if self.missing and self.world_size else ""
        return counted(len(self.ranks), "rank") + of_all


def _ends(one: Digest, key: Ints) -> clocks.Ends:
    steps = len(one.step_numbers)
    return clocks.Ends(
        append(key, np.full(steps, clocks.STEP_KEY)),
        append(one.calls.end, one.end[:steps]),
        append(lookup(one.step_numbers, one.calls.step, MISSING), one.step_numbers),
    )
