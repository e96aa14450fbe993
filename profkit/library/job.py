"""The ranks of a job, as `profkit.load` returns them for a folder or a pattern."""

import os

from profkit import jobs
from profkit.analysis.explain import across_ranks as explaining
from profkit.analysis.ranks import JOB_VIEWS, tables
from profkit.analysis.ranks.aligned import AlignedRanks
from profkit.analysis.ranks.digest import digest
from profkit.analysis.views import Request
from profkit.enrich.selection import select
from profkit.errors import ProfkitError
from profkit.formats import files
from profkit.formats.keep import Keep
from profkit.library.tables import Report
from profkit.library.trace import Trace
from profkit.model import trace as model
from profkit.model.notices import Notices
from profkit.model.ranks import listed
from profkit.model.selection import Selection


class Job(Report):
    """The tables of a job, such as `job.collectives`. No trace is kept in memory."""

    def __init__(self, path: str, selection: Selection | None = None) -> None:
        self._selection = chosen = selection or Selection()
        found = jobs.gather(
            [path], lambda paths: [jobs.reduced(one, digest, Keep.DETAILS, chosen) for one in paths]
        ).as_runs()
        run = found.latest_job()
        self._files = {rank: os.path.abspath(one.path) for rank, one in run.items()}
        self._stamps = {rank: _stamp(file) for rank, file in self._files.items()}
        job = found.joined({rank: one.value for rank, one in run.items()})
        self._world_size = job.world_size
        analysis = tables.Analysis(job)
        report = tables.report(analysis, {}, list(JOB_VIEWS), Request())
        report.headline, report.warnings = tables.headline(analysis), found.notices
        super().__init__(report)

    def trace(self, rank: int) -> Trace:
        return Trace(self._read(rank, Keep.EVERYTHING))

    def explain(self, *what_ifs: str) -> Report:
        """The job's `findings` and `what_if`. This reads every trace again."""
        ranks = {
            rank: explaining.of_rank(self._read(rank, Keep.DETAILS), what_ifs, ())
            for rank in self._files
        }
        job = AlignedRanks({rank: one.digest for rank, one in ranks.items()}, self._world_size)
        report = explaining.explain(job, ranks, what_ifs, ())
        report.warnings = Notices(self.warnings)
        return Report(report)

    def _read(self, rank: int, keep: Keep) -> model.Trace:
        if rank not in self._files:
            raise ProfkitError(
                f"no trace of rank {rank!r}: the job has {listed(list(self._files))}"
            )
        trace = files.read(path := self._files[rank], keep)
        if _stamp(path) != self._stamps[rank]:
            raise ProfkitError(f"{path}: it has changed since the job was loaded")
        return select(trace, self._selection)


def _stamp(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns
