"""One side of a comparison: a trace, a baseline, or a folder of repeated runs, ranks or both."""

import os
import sys

from msgspec import structs

from profkit.analysis.diff.reduce import reduce
from profkit.cli import ranks, reading
from profkit.cli.options import Part
from profkit.cli.output import clean_termination, refuse_to_overwrite, warn
from profkit.cli.ranks import Reading
from profkit.enrich.identity import without_private
from profkit.enrich.selection import select
from profkit.errors import ProfkitError
from profkit.formats import baseline, files, folders
from profkit.formats.detect import is_baseline, reader_for
from profkit.formats.keep import Keep
from profkit.formats.runs import of_job
from profkit.jobs import warnings_of
from profkit.model.notices import Notices
from profkit.model.run import Run


def read(side: str, how: Reading[Run], warnings: Notices) -> list[Run]:
    """What is said of the traces is added to `warnings`."""
    if not folders.names_many([side]):
        refuse_to_overwrite(how.output, [side])
        return read_file(side, how.part, warnings)
    results = ranks.read_all([side], how)
    notices = results.notices()
    try:
        job = of_job(results.traces, notices)
    except ProfkitError as error:
        raise ProfkitError(f"{side}: {error}") from error
    if job:
        notices.extend(warnings_of(job))
        _warn(side, notices, how.part, warnings)
        return [structs.replace(one.value, rank=one.rank) for one in job]
    for failure in results.damaged:  # to pass a run over could change the verdict
        raise ProfkitError(f"{failure.path}: {failure.cause}")
    if len({one.rank for one in results.traces}) > 1:
        raise ProfkitError(f"{side}: some of these traces state a rank, and some do not")
    for one in results.traces:
        _warn(one.path, one.warnings, how.part, warnings)
    return [one.value for one in results.traces]


def _warn(subject: str, notices: Notices, part: Part, warnings: Notices) -> None:
    warn(subject, notices, part.strict)
    warnings.extend(one._replace(message=without_private(one.message)) for one in notices)


def read_file(path: str, part: Part, warnings: Notices) -> list[Run]:
    name = files.display_name(path)
    if path == "-" and sys.stdin.isatty():
        raise ProfkitError("standard input is a terminal: pipe a trace in, or name a file")
    if os.path.isfile(path) and folders.is_merged(path):
        raise ProfkitError(f"{name}: this is a merged timeline: name the folder of its ranks")
    with (
        clean_termination(),
        reading.progress_bar(path) as progress,
        files.opened(path, progress) as source,
    ):
        if is_baseline(source):
            return baseline.read(source)
        trace = reader_for(source)(source, Keep.DETAILS)
    _warn(name, trace.warnings, part, warnings)
    try:
        return [reduce(select(trace, part.selection))]
    except ProfkitError as error:
        raise ProfkitError(f"{name}: {error}") from error


def reading_of(part: Part, scheduler: str | None, output: str | None) -> Reading[Run]:
    return Reading(reduce, Keep.DETAILS, part, scheduler, output)
