"""One side of a comparison: a trace, a folder of repeated runs, or a baseline."""

import os
import sys
from pathlib import Path

from profkit.analysis.diff.names import without_private
from profkit.analysis.diff.reduce import reduce
from profkit.analysis.selection import select
from profkit.cli import reading
from profkit.cli.options import Part
from profkit.cli.output import warn
from profkit.errors import ProfkitError
from profkit.formats import baseline, files
from profkit.formats.compression import CODECS
from profkit.formats.detect import reader_for
from profkit.formats.keep import Keep
from profkit.model.notices import Notices
from profkit.model.run import Run

_SUFFIXES = {".json", ".pb", ".sqlite", *(codec.suffix for codec in CODECS)}


def paths_of(side: str) -> list[str]:
    """A folder's traces are told by name, so that a damaged one is an error and not passed over."""
    if not os.path.isdir(side):
        return [side]
    try:
        found = [
            p for p in Path(side).iterdir() if p.suffix.lower() in _SUFFIXES and not p.is_dir()
        ]
    except OSError as error:
        raise ProfkitError(f"{side}: {error.strerror}") from error
    paths = sorted(str(path) for path in found if not path.name.startswith("."))
    if not (paths := [path for path in paths if not is_baseline(path)]):
        raise ProfkitError(f"{side}: the folder holds no trace (.json, .pb or .sqlite)")
    return paths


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
