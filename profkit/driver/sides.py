"""One side of a comparison: a trace, a baseline, or several runs, ranks or both."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from msgspec import structs

from profkit.analysis.diff import old_baselines
from profkit.analysis.diff.reduce import reduce_phases
from profkit.driver import many, sources
from profkit.driver.caller import Caller
from profkit.driver.sources import Loaded, Source, about
from profkit.enrich.identity import without_private
from profkit.enrich.selection import select
from profkit.errors import ProfkitError
from profkit.formats import baseline, files, folders
from profkit.formats.detect import is_baseline, reader_for
from profkit.formats.keep import Keep
from profkit.formats.runs import Reduced, of_job
from profkit.model.notices import Notices
from profkit.model.run import Run

_LARGE_BYTES = 2**20  # Anything smaller is read in about the time that a process takes to start.


def _is_saved(side: Source) -> bool:
    if side.is_many or not side.paths or not os.path.isfile(side.paths[0]):
        return False
    with files.opened(side.paths[0]) as stream:
        return is_baseline(stream)


def _is_large_trace(side: Source) -> bool:
    if side.is_many or not side.paths or not os.path.isfile(path := side.paths[0]):
        return False
    return (
        os.path.getsize(path) > _LARGE_BYTES and not _is_saved(side) and not folders.is_merged(path)
    )


class Sides:
    """Reads sides one after the other, and keeps their warnings for the report."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._reduce = partial(reduce_phases, drawn=caller.format == "html")
        self._ready: dict[str, Reduced[list[Run]]] = {}
        self.warnings = Notices()

    def read_all(self, sides: Sequence[Source]) -> list[list[Run]]:
        """Baselines are read first, since an old one decides how the traces are cut into steps."""
        runs = {}
        self._read_side_by_side(sides)
        for position in sorted(range(len(sides)), key=lambda n: not _is_saved(sides[n])):
            runs[position] = self.read(sides[position])
            if old_baselines.is_old(runs[position]):
                self._reduce = partial(old_baselines.reduce_alike, **self._reduce.keywords)
        return [runs[position] for position in range(len(sides))]

    def _read_side_by_side(self, sides: Sequence[Source]) -> None:
        """Reducing a trace takes one core, so two large files are quicker in two processes."""
        caller, both = self._caller, tuple(path for side in sides for path in side.paths)
        if not caller.reads_in_processes or caller.scheduler or len(sides) != 2:
            return
        if all(map(_is_large_trace, sides)):
            with suppress(ProfkitError):  # Each side is then read alone, which names the cause.
                gathered = many.gather(Source(both, sides[0].selection), self._reduce, caller)
                self._ready = {one.path: one for one in gathered.traces}

    def read(self, side: Source) -> list[Run]:
        return self._of_many(side) if side.is_many else self._of_one(side)

    def _of_many(self, side: Source) -> list[Run]:
        gathered = many.gather(side, self._reduce, self._caller)
        notices = gathered.notices()
        with about(side.name):
            job = of_job(gathered.traces, notices)
        if job:
            notices.extend(many.warnings_of(job))
            self._warn(side, side.name, notices)
            return [structs.replace(run, rank=one.rank) for one in job for run in one.value]
        for failure in gathered.damaged:  # Passing over a run could change the verdict.
            raise ProfkitError(f"{failure.path}: {failure.cause}")
        if len({one.rank for one in gathered.traces}) > 1:
            raise ProfkitError(f"{side.name}: some of these traces state a rank, and some do not")
        for one in gathered.traces:
            self._warn(side, one.path, one.warnings)
        return [run for one in gathered.traces for run in one.value]

    def _of_one(self, side: Source) -> list[Run]:
        (item,) = side.items
        if not isinstance(item, Loaded):
            if ready := self._ready.get(item):
                self._warn(side, files.display_name(side.name), ready.warnings)
                return ready.value
            if os.path.isfile(item) and folders.is_merged(item):
                raise ProfkitError(
                    f"{item}: this is a merged timeline: name the folder of its ranks"
                )
            with sources.opened(item, self._caller) as stream:
                if is_baseline(stream):
                    return baseline.read(stream)
                item = Loaded.of(item, reader_for(stream)(stream, Keep.DETAILS))
        trace = item.with_captures(side.selection.capture).trace
        self._warn(side, files.display_name(side.name), trace.warnings)
        with about(side.name):
            return self._reduce(select(trace, side.selection))

    def _warn(self, side: Source, subject: str, notices: Notices) -> None:
        self._caller.warn(subject, notices, already_shown=side.was_loaded)
        self.warnings.extend(one._replace(message=without_private(one.message)) for one in notices)
