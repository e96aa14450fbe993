"""`profkit.load`."""

from typing import Any, Unpack

from profkit.driver import load as driver
from profkit.library import arguments
from profkit.library.arguments import Rating, Traces
from profkit.library.ranks import Job
from profkit.library.trace import Trace


def load(path: Traces, **options: Unpack[Rating]) -> Trace | Any:
    """A Trace in any format, or a Job for a folder, pattern or list of ranks.

    The result is not typed as a union with Job, because every caller would then have to check.
    """
    loaded = driver.load(arguments.source(path, options), arguments.caller(options, Rating))
    return Job(loaded) if isinstance(loaded, driver.LoadedRanks) else Trace(loaded)
