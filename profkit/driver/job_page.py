"""The timeline of a job. Its step is chosen once all ranks are aligned, so a few are read again."""

from functools import partial
from typing import Any

from profkit.driver.caller import Caller
from profkit.driver.many import Ranks, gather
from profkit.driver.sources import Source
from profkit.model.table import Report


def add_timeline(report: Report, job: Ranks[Any], source: Source, caller: Caller) -> None:
    if caller.format != "html":
        return
    from profkit.analysis.timeline import job as timeline

    planned, by_rank = timeline.plan(job.aligned), {}
    on_device, explains = job.aligned.on_device, "findings" in report.table_names
    for rank, windows in planned.own_windows():
        draw = partial(
            timeline.strips_of_rank, windows=windows, on_device=on_device, explains=explains
        )
        by_rank[rank] = gather(source.only(job.run[rank].path), draw, caller).traces[0].value
    report.timeline = timeline.scenes(planned, by_rank)
