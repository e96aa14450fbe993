"""Read a trace or a job once, for a caller who will ask several questions of it."""

import os
from typing import NamedTuple

from profkit.analysis.views import Request
from profkit.driver import sources
from profkit.driver.caller import Caller
from profkit.driver.sources import Loaded, Source, stamp_of
from profkit.errors import ProfkitError
from profkit.formats import folders
from profkit.formats.keep import Keep
from profkit.model.ranks import listed
from profkit.model.table import Report


class LoadedRanks(NamedTuple):
    """The tables of a job. No trace stays in memory, so `source` says how to read them again."""

    source: Source
    files: dict[int, str]
    report: Report

    def trace(self, rank: int, caller: Caller) -> Loaded:
        if rank not in self.files:
            raise ProfkitError(f"no trace of rank {rank!r}: the job has {listed(list(self.files))}")
        return _load_trace(self.source.only(self.files[rank]), caller)


def load(source: Source, caller: Caller) -> Loaded | LoadedRanks:
    if source.is_many:
        paths, damaged = folders.search(source.paths, list)
        if len(paths) != 1 or damaged:
            return _load_job(source, caller)
        source = source.only(*paths)
    return _load_trace(source, caller)


def _load_trace(source: Source, caller: Caller) -> Loaded:
    return sources.read(source, Keep.DETAILS, caller, may_write=True)


def _load_job(source: Source, caller: Caller) -> Loaded | LoadedRanks:
    from profkit.analysis.ranks import JOB_VIEWS, tables
    from profkit.analysis.ranks.digest import digest
    from profkit.driver.many import Found

    found = Found(source, digest, caller)
    if found.lone_trace:
        return load(source.only(found.lone_trace), caller)
    job = found.latest_job(lambda one: one)
    analysis = tables.Analysis(job.aligned)
    report = tables.report(analysis, {}, list(JOB_VIEWS), Request())
    report.headline, report.warnings = tables.headline(analysis), job.warnings
    # The paths are absolute, since the caller may change its folder before the next question.
    stamps = {path: stamp_of(path) for path in map(os.path.abspath, found.paths)}
    files = {rank: os.path.abspath(one.path) for rank, one in job.run.items()}
    return LoadedRanks(Source(tuple(stamps), source.selection, source.name, stamps), files, report)
