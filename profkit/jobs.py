"""The traces of a folder, a pattern or a list, each reduced on its own to a small result."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from profkit.analysis.ranks.aligned import AlignedRanks
from profkit.analysis.ranks.digest import Digest
from profkit.enrich.selection import select
from profkit.errors import ProfkitError
from profkit.formats import files, folders
from profkit.formats.folders import Failure
from profkit.formats.keep import Keep
from profkit.formats.runs import Reduced, Run, runs_of
from profkit.model.notices import Notice, Notices
from profkit.model.ranks import listed
from profkit.model.selection import Selection
from profkit.model.trace import Trace
from profkit.model.units import counted

Value = TypeVar("Value")
_NAMED_FAILURES = 5


class Found(NamedTuple, Generic[Value]):
    subject: str
    runs: list[Run[Value]]
    notices: Notices

    @property
    def lone_trace(self) -> str | None:
        """The path, if the search came down to one trace and there is no job to speak of."""
        paths = [one.path for run in self.runs for one in run.values()]
        is_lone = len(paths) == 1 and not self.notices and os.path.isfile(paths[0])
        return paths[0] if is_lone else None

    def latest_job(self) -> Run[Value]:
        run = self.runs[-1]
        if len(self.runs) > 1 and max(map(len, self.runs)) == 1:
            raise ProfkitError(
                f"{self.subject}: these {len(self.runs)} traces are separate runs, not the ranks "
                "of a job: they state the same rank or none. Name one, or compare runs with "
                "`profkit diff`; ranks may also be named rank0.pb, rank1.pb and so on"
            )
        if len(self.runs) > 1:
            message = f"the job was recorded {len(self.runs)} times, and this is the last"
            self.notices.add("several_runs", message)
        self.notices.extend(warnings_of(list(run.values())))
        return run

    def joined(self, digests: dict[int, Digest]) -> AlignedRanks:
        """The job of the latest run. After this, `notices` has all the warnings."""
        job = AlignedRanks(digests, _world_size(list(self.runs[-1].values())))
        self.notices.extend(job.doubts())
        return job


class Results(NamedTuple, Generic[Value]):
    subject: str
    traces: list[Reduced[Value]]  # at least one
    damaged: list[Failure]

    def notices(self) -> Notices:
        notices = Notices()
        notices.add("unreadable_rank", _left_out(self.damaged), len(self.damaged))
        return notices

    def as_runs(self) -> Found[Value]:
        notices = self.notices()
        try:
            return Found(self.subject, runs_of(self.traces, notices), notices)
        except ProfkitError as error:
            raise ProfkitError(f"{self.subject}: {error}") from error


def gather(
    paths: Sequence[str], reduce_all: Callable[[list[str]], Sequence[Reduced[Value] | Failure]]
) -> Results[Value]:
    subject = paths[0] + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")
    read, damaged = folders.search(paths, reduce_all)
    if not read:
        raise ProfkitError(
            f"{damaged[0].path}: {damaged[0].cause}" if damaged else f"{subject}: no trace is there"
        )
    return Results(subject, list(read.values()), damaged)


def reduced(
    path: str,
    reduce: Callable[[Trace], Value],
    keep: Keep,
    selection: Selection,
) -> Reduced[Value] | Failure:
    try:
        trace = files.read(path, keep)
        if trace.span.start == trace.span.end:
            raise ProfkitError("the trace has no events")
        return Reduced.of(path, trace, reduce(select(trace, selection)))
    except ProfkitError as error:
        return Failure.of(path, error)
    except MemoryError:
        return Failure(path, "out of memory")


def _left_out(damaged: list[Failure]) -> str:
    names = defaultdict(list)
    for one in damaged:
        names[one.cause].append(os.path.basename(one.path))
    parts = [
        ", ".join(some[:_NAMED_FAILURES])
        + (
            f" and {counted(len(some) - _NAMED_FAILURES, 'other')}"
            if some[_NAMED_FAILURES:]
            else ""
        )
        + f" ({cause})"
        for cause, some in list(names.items())[:_NAMED_FAILURES]
    ]
    return f"left out {'; '.join(parts)}"


def _world_size(traces: Sequence[Reduced[Value]]) -> int | None:
    return max(one.world_size or 0 for one in traces) or None


def warnings_of(traces: Sequence[Reduced[Value]]) -> Notices:
    """Each kind of warning once, with the ranks that have it, and which ranks are missing."""
    by_code: dict[str, list[tuple[int, Notice]]] = defaultdict(list)
    for one in traces:
        for notice in one.warnings:
            by_code[notice.code].append((one.rank or 0, notice))
    notices = Notices()
    for code, found in by_code.items():
        message = f"{listed(list(dict(found)))}: {min(found)[1].message}"
        notices.add(code, message, sum(notice.count for _, notice in found))
    present = {one.rank or 0 for one in traces}
    missing = sorted(set(range(_world_size(traces) or max(present))) - present)
    if missing and len(present) > 1:
        notices.add("missing_ranks", f"there is no trace of {listed(missing)}")
    return notices
