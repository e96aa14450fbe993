"""`profkit.load`."""

import os
from typing import Any

from profkit.formats import files, folders
from profkit.formats.files import StrPath
from profkit.formats.keep import Keep
from profkit.library.job import Job
from profkit.library.trace import Trace


def load(path: StrPath) -> Trace | Any:  # a union with Job would make every caller check
    """A Trace in any format, or a Job for a folder or pattern of ranks. Raises ProfkitError."""
    name = os.fspath(path)
    if folders.names_many([name]):
        found, damaged = folders.search([name], list)
        if len(found) != 1 or damaged:
            return Job(name)
        (name,) = found
    return Trace(files.read(name, Keep.EVERYTHING))
