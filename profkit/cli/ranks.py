"""Read many traces for a command: in local processes or on a cluster, with progress."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Generic, NamedTuple, TypeVar

from profkit import jobs
from profkit.cli import output, reading
from profkit.cli.options import Part
from profkit.formats import cluster, processes
from profkit.formats.folders import Failure
from profkit.formats.keep import Keep
from profkit.formats.runs import Reduced
from profkit.model.trace import Trace

Value = TypeVar("Value")


class Reading(NamedTuple, Generic[Value]):
    """How to reduce each trace, and where. `reduce` must be picklable."""

    reduce: Callable[[Trace], Value]
    keep: Keep
    part: Part
    scheduler: str | None = None
    output: str | None = None  # which must not be one of the traces


def find(paths: Sequence[str], how: Reading[Value]) -> jobs.Found[Value]:
    return read_all(paths, how).as_runs()


def read_all(paths: Sequence[str], how: Reading[Value]) -> jobs.Results[Value]:
    results = jobs.gather(paths, partial(_reduce_all, how=how))
    seen = [one.path for one in results.traces] + [one.path for one in results.damaged]
    output.refuse_to_overwrite(how.output, seen)
    return results


def _reduce_all(paths: list[str], how: Reading[Value]) -> list[Reduced[Value] | Failure]:
    task = partial(jobs.reduced, reduce=how.reduce, keep=how.keep, selection=how.part.selection)
    if how.scheduler:
        results = cluster.each(task, paths, how.scheduler, output.say)
    else:
        for module in ("profkit.formats.chrome.reader", "numpy.ma"):
            import_module(module)  # once, and not in every process
        results = processes.each(task, paths)
    sizes = {path: os.path.getsize(path) if os.path.isfile(path) else 0 for path in paths}
    found, done = {}, 0
    with (
        output.clean_termination(),
        closing(results),
        reading.progress_of(sum(sizes.values())) as show,
    ):
        for path, result in results:
            found[path] = replace(result, path=path)  # a cluster was given the absolute one
            done += sizes[path]
            if show:
                show(done)
    return [found[path] for path in paths]
