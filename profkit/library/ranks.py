"""The ranks of a job, as `profkit.load` returns them for a folder or a pattern."""

from profkit.driver.load import LoadedRanks
from profkit.library.arguments import Script
from profkit.library.recording import Recording
from profkit.library.tables import Report
from profkit.library.trace import Trace


class Job(Report, Recording):
    """The tables of a job, such as `job.collectives`. Each method reads the traces again."""

    def __init__(self, ranks: LoadedRanks) -> None:
        super().__init__(ranks.report, Script())
        self._ranks, self._source = ranks, ranks.source

    def trace(self, rank: int) -> Trace:
        return Trace(self._ranks.trace(rank, Script()))
