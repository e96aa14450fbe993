"""`profkit.load`."""

import os
from typing import Any

from profkit.enrich.selection import select
from profkit.formats import files, folders
from profkit.formats.files import StrPath
from profkit.formats.keep import Keep
from profkit.library.job import Job
from profkit.library.notices import warn
from profkit.library.trace import Trace
from profkit.model.selection import Selection


def load(path: StrPath, *, step_name: str | None = None, phase: str | None = None) -> Trace | Any:
    """A Trace in any format, or a Job for a folder or pattern of ranks. Raises ProfkitError.

    `step_name` names the range that is one step, and `phase` chooses among a server's steps.
    The result is not typed as a union with Job, which would make every caller check.
    """
    loaded = _loaded(os.fspath(path), Selection(step_name=step_name, phase=phase))
    warn(path, loaded.warnings)
    return loaded


def _loaded(path: str, selection: Selection) -> Trace | Job:
    if folders.names_many([path]):
        found, damaged = folders.search([path], list)
        if len(found) != 1 or damaged:
            return Job(path, selection)
        (path,) = found
    return Trace(select(files.read(path, Keep.EVERYTHING), selection))
