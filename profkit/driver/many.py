"""The traces of a folder, a pattern or a list, each reduced on its own to a small result."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Generic, NamedTuple, TypeVar

from profkit.analysis.ranks.aligned import AlignedRanks
from profkit.analysis.ranks.digest import Digest
from profkit.driver.caller import Caller
from profkit.driver.sources import Item, Loaded, Source, about, path_of
from profkit.enrich.selection import select
from profkit.errors import ProfkitError
from profkit.formats import existing, files, folders
from profkit.formats.folders import Failure
from profkit.formats.keep import Keep
from profkit.formats.runs import Reduced, Run, runs_of
from profkit.model.notices import Notice, Notices
from profkit.model.ranks import listed
from profkit.model.selection import Selection
from profkit.model.trace import Trace
from profkit.model.units import counted

Value = TypeVar("Value")

UNREADABLE_RANK = "unreadable_rank"
_MOST_NAMED = 5  # A warning names this many files and causes, so that it stays one readable line.


class Gathered(NamedTuple, Generic[Value]):
    """Every trace that a search found, before they are sorted into runs and ranks."""

    traces: list[Reduced[Value]]  # There is at least one.
    damaged: list[Failure]

    @property
    def paths(self) -> list[str]:
        return [one.path for one in self.traces] + [one.path for one in self.damaged]

    def notices(self) -> Notices:
        notices = Notices()
        notices.add(UNREADABLE_RANK, _left_out(self.damaged), len(self.damaged))
        return notices


class Ranks(NamedTuple, Generic[Value]):
    """The latest recording of a job."""

    run: Run[Value]
    aligned: AlignedRanks
    warnings: Notices

    @property
    def values(self) -> dict[int, Value]:
        return {rank: one.value for rank, one in self.run.items()}


class Found(Generic[Value]):
    """The traces of a source as runs, each of which has one or more ranks."""

    def __init__(self, source: Source, reduce: Callable[[Trace], Value], caller: Caller) -> None:
        self._source, self._caller = source, caller
        gathered = gather(source, reduce, caller)
        self.paths, self._notices = gathered.paths, gathered.notices()
        with about(source.name):
            self._runs = runs_of(gathered.traces, self._notices)

    @property
    def lone_trace(self) -> str | None:
        """The path, if the search came down to one trace and there is no job to speak of."""
        paths = [one.path for run in self._runs for one in run.values()]
        is_lone = len(paths) == 1 and not self._notices and os.path.isfile(paths[0])
        return paths[0] if is_lone else None

    def latest_job(self, digest_of: Callable[[Value], Digest]) -> Ranks[Value]:
        """Align the ranks of the latest run, and warn of all that is doubtful about them."""
        name, runs, warnings = self._source.name, self._runs, Notices(self._notices)
        if len(runs) > 1 and max(map(len, runs)) == 1:
            raise ProfkitError(
                f"{name}: these {len(runs)} traces are separate runs, not the ranks "
                "of a job: they state the same rank or none. Name one, or compare runs with "
                "`profkit diff`; ranks may also be named rank0.pb, rank1.pb and so on"
            )
        if len(runs) > 1:
            message = f"the job was recorded {len(runs)} times, and this is the last"
            warnings.add("several_runs", message)
        traces = list(runs[-1].values())
        digests = {rank: digest_of(one.value) for rank, one in runs[-1].items()}
        aligned = AlignedRanks(digests, _world_size(traces))
        warnings.extend([*warnings_of(traces), *aligned.doubts()])
        self._caller.warn(name, warnings, already_shown=self._source.was_loaded)
        return Ranks(runs[-1], aligned, warnings)


def gather(source: Source, reduce: Callable[[Trace], Value], caller: Caller) -> Gathered[Value]:
    """Find the traces of a source and reduce each. `reduce` must be picklable."""
    task = partial(_reduced, reduce=reduce, selection=source.selection)
    traces: list[Reduced[Value]] = []
    damaged: list[Failure] = []
    if source.paths:
        found, damaged = folders.search(source.paths, partial(_map, task, caller))
        source.check_unchanged()
        traces += found.values()
    for result in (task(item) for item in source.items if isinstance(item, Loaded)):
        if isinstance(result, Failure):
            damaged.append(result)
        else:
            traces.append(result)
    if not traces and damaged:
        raise ProfkitError(f"{damaged[0].path}: {damaged[0].cause}")
    if not traces:
        raise ProfkitError(f"{source.name}: no trace is there")
    gathered = Gathered(traces, damaged)
    existing.refuse_to_overwrite(caller.output_file, gathered.paths)
    return gathered


def _reduced(
    item: Item, reduce: Callable[[Trace], Value], selection: Selection
) -> Reduced[Value] | Failure:
    path = path_of(item)
    try:
        if isinstance(item, str):
            item = Loaded.of(item, files.read(item, Keep.DETAILS))
        trace = item.with_captures(selection.capture).trace
        if trace.span.start == trace.span.end:
            raise ProfkitError("the trace has no events")
        return Reduced.of(path, trace, reduce(select(trace, selection)))
    except ProfkitError as error:
        return Failure.of(path, error)
    except MemoryError:
        return Failure(path, "out of memory")


def _map(
    task: Callable[[str], Reduced[Value] | Failure], caller: Caller, paths: list[str]
) -> list[Reduced[Value] | Failure]:
    if caller.scheduler:
        from profkit.formats import cluster

        results = cluster.each(task, paths, caller.scheduler, caller.say)
    elif caller.reads_in_processes:
        from profkit.formats import processes

        for module in ("profkit.formats.chrome.reader", "numpy.ma"):
            import_module(module)  # Otherwise every process would import it again.
        results = processes.each(task, paths)
    else:
        results = ((path, task(path)) for path in paths)
    sizes = {path: os.path.getsize(path) if os.path.isfile(path) else 0 for path in paths}
    found, done = {}, 0
    with closing(results), caller.progress(sum(sizes.values())) as show:
        for path, result in results:
            found[path] = replace(result, path=path)  # A cluster was given the absolute path.
            done += sizes[path]
            if show:
                show(done)
    return [found[path] for path in paths]


def _left_out(damaged: list[Failure]) -> str:
    names = defaultdict(list)
    for one in damaged:
        names[one.cause].append(os.path.basename(one.path))
    parts = []
    for cause, some in list(names.items())[:_MOST_NAMED]:
        others = f" and {counted(len(some) - _MOST_NAMED, 'other')}" if some[_MOST_NAMED:] else ""
        parts.append(f"{', '.join(some[:_MOST_NAMED])}{others} ({cause})")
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
