"""One side of a comparison: a trace, a folder of repeated runs, or a baseline."""

import sys

from profkit.analysis.diff.names import without_private
from profkit.analysis.diff.reduce import reduce
from profkit.analysis.selection import select
from profkit.cli import reading
from profkit.cli.options import Part
from profkit.cli.output import warn
from profkit.errors import ProfkitError
from profkit.formats import baseline, files, folders
from profkit.formats.detect import reader_for
from profkit.formats.keep import Keep
from profkit.model.notices import Notices
from profkit.model.run import Run


def paths_of(side: str) -> list[str]:
    """A damaged trace among them is an error: to pass it over could change the verdict."""
    if side == "-" or not folders.names_many([side]):
        return [side]
    for level in folders.by_depth([side]):
        paths, failures = folders.sift(level)
        for failure in folders.worth_naming(failures, paths):
            raise ProfkitError(f"{failure.path}: {failure.cause}")
        if paths:
            return paths
    raise ProfkitError(f"{side}: no trace was found there")


def is_baseline(path: str) -> bool:
    with files.opened(path) as source:
        return baseline.is_baseline(source)


def read(side: str, part: Part, warnings: Notices) -> list[Run]:
    """One trace at a time is in memory. What is said of them is added to `warnings`."""
    runs = [run for path in paths_of(side) for run in read_file(path, part, warnings)]
    if len({run.rank for run in runs}) > 1:
        raise ProfkitError(f"{side}: these are different ranks, not repeated runs: name one rank's")
    return runs


def read_file(path: str, part: Part, warnings: Notices) -> list[Run]:
    name = files.display_name(path)
    if path == "-" and sys.stdin.isatty():
        raise ProfkitError("standard input is a terminal: pipe a trace in, or name a file")
    with reading.progress_bar(path) as progress, files.opened(path, progress) as source:
        if baseline.is_baseline(source):
            return baseline.read(source)
        trace = reader_for(source)(source, Keep.DETAILS)
    warn(name, trace.warnings, part.strict)
    warnings.extend(one._replace(message=without_private(one.message)) for one in trace.warnings)
    try:
        return [reduce(select(trace, part.steps, part.window))]
    except ProfkitError as error:
        raise ProfkitError(f"{name}: {error}") from error
