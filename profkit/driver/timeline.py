"""The ranks of a job on one timeline. Each is read once to set its clock, and again to write it."""

from collections.abc import Iterator
from typing import BinaryIO

from profkit.analysis.ranks.digest import Digest
from profkit.driver import sources
from profkit.driver.caller import Caller
from profkit.driver.many import Ranks
from profkit.driver.sources import Source
from profkit.enrich.selection import select
from profkit.errors import ProfkitError
from profkit.formats.chrome import merge
from profkit.formats.keep import Keep
from profkit.model.notices import Notice, Notices
from profkit.model.ranks import listed
from profkit.model.selection import Bounds, Selection


class Timeline:
    def __init__(self, source: Source, ranks: Ranks[Digest], caller: Caller) -> None:
        self._source, self._run, self._caller = source, ranks.run, caller
        job = ranks.aligned
        # The first rank keeps its clock. Ranks that share no collective have only their own.
        zero = job.digests[0].origin - job.clocks[0].offset
        self._offsets = {
            rank: zero + clock.offset - one.origin if clock.by_collectives else 0
            for rank, one, clock in zip(job.ranks, job.digests, job.clocks, strict=True)
        }
        self._step_shifts = {r: c.step_shift for r, c in zip(job.ranks, job.clocks, strict=True)}
        self._start = min(one.value.origin + self._offsets[r] for r, one in self._run.items())
        if loose := [r for r, c in zip(job.ranks, job.clocks, strict=True) if not c.by_collectives]:
            self._warn(f"{listed(loose)}: no shared collective sets the clock, so it is kept")

    def _warn(self, message: str) -> None:
        self._caller.warn(self._source.name, Notices([Notice("timeline", 1, message)]))

    def write(self, file: BinaryIO) -> None:
        merge.write(self._placed(), self._offsets, self._start, file)

    def _placed(self) -> Iterator[merge.Placed]:
        outside: dict[int, ProfkitError] = {}
        for rank, one in self._run.items():
            trace = sources.fetch(self._source.only(one.path), Keep.EVERYTHING, self._caller).stored
            try:
                trace = select(trace, self._own_part(rank))
            except ProfkitError as error:
                outside[rank] = error
            else:
                yield merge.Placed(rank, trace, self._offsets[rank])
            del trace  # Its memory is free before the next one is read.
        if len(outside) == len(self._run):
            raise ProfkitError(f"{self._source.name}: {outside[min(outside)]}")
        if outside:
            self._warn(f"left out {listed(list(outside))}: {outside[min(outside)]}")

    def _own_part(self, rank: int) -> Selection:
        """The user counts steps and times on the merged timeline, and a rank on its own."""

        def less(bounds: Bounds | None, amount: int) -> Bounds | None:
            if bounds is None:
                return None
            return (bounds[0] or 0) - amount, None if bounds[1] is None else bounds[1] - amount

        late_by = self._run[rank].value.origin + self._offsets[rank] - self._start
        steps, window, step_name, *_ = self._source.selection
        return Selection(less(steps, self._step_shifts[rank]), less(window, late_by), step_name)
