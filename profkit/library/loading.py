"""`profkit.load`."""

import os
from typing import Any

from profkit.formats import files, folders
from profkit.formats.files import StrPath
from profkit.formats.keep import Keep
from profkit.library.job import Job
from profkit.library.notices import warn
from profkit.library.trace import Trace


def load(path: StrPath) -> Trace | Any:  # a union with Job would make every caller check
    """A Trace in any format, or a Job for a folder or pattern of ranks. Raises ProfkitError."""
    loaded = _loaded(os.fspath(path))
    warn(path, loaded.warnings)
    return loaded


def _loaded(path: str) -> Trace | Job:
    if folders.names_many([path]):
        found, damaged = folders.search([path], list)
        if len(found) != 1 or damaged:
            return Job(path)
        (path,) = found
    return Trace(files.read(path, Keep.EVERYTHING))
