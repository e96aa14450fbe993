"""The ranks of a job, as `profkit.load` returns them for a folder or a pattern."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from profkit import jobs
from profkit.analysis.explain import job as explaining
from profkit.analysis.ranks import JOB_VIEWS, tables
from profkit.analysis.ranks.digest import digest
from profkit.analysis.views import Request
from profkit.formats import files
from profkit.formats.keep import Keep
from profkit.library.tables import Report
from profkit.library.trace import Trace
from profkit.model import trace as model

Value = TypeVar("Value")


class Job(Report):
    """The tables of a job, such as `job.collectives`. No trace is kept in memory."""

    def __init__(self, path: str) -> None:
        self._path = path
        found = self._each(digest)
        run = found.latest_job()
        self._files = {rank: one.path for rank, one in run.items()}
        job = found.joined({rank: one.value for rank, one in run.items()})
        report = tables.report(job, {}, list(JOB_VIEWS), Request())
        report.headline, report.warnings = tables.headline(tables.Analysis(job)), found.notices
        super().__init__(report)

    def trace(self, rank: int) -> Trace:
        return Trace(files.read(self._files[rank], Keep.EVERYTHING))

    def explain(self, *what_ifs: str) -> Report:
        """The job's `findings` and `what_if`. This reads every trace again."""
        found = self._each(partial(explaining.of_rank, what_ifs=what_ifs, views=()))
        ranks = {rank: one.value for rank, one in found.latest_job().items()}
        job = found.joined({rank: one.digest for rank, one in ranks.items()})
        return Report(explaining.explain(job, ranks, what_ifs, ()))

    def _each(self, reduce: Callable[[model.Trace], Value]) -> jobs.Found[Value]:
        return jobs.gather(
            [self._path], lambda paths: [jobs.reduced(path, reduce, Keep.DETAILS) for path in paths]
        ).as_runs()
