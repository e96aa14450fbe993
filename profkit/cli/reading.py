"""Read a command's traces: progress, warnings, and the part that was asked for."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from profkit.cli.options import Part
from profkit.cli.output import clean_termination, warn
from profkit.enrich.selection import select
from profkit.errors import ProfkitError
from profkit.formats import files
from profkit.formats.inputs import Progress
from profkit.formats.keep import Keep
from profkit.model.trace import Trace

_QUIET_SECONDS = 1.0


def read(path: str, keep: Keep, part: Part) -> Trace:
    name = files.display_name(path)
    if path == "-" and sys.stdin.isatty():
        raise ProfkitError("standard input is a terminal: pipe a trace in, or name a file")
    with clean_termination(), progress_bar(path) as progress:  # a reader may have scratch files
        trace = files.read(path, keep, progress)
    warn(name, trace.warnings, part.strict)
    try:
        return select(trace, part.selection)
    except ProfkitError as error:
        raise ProfkitError(f"{name}: {error}") from error


def progress_bar(path: str) -> AbstractContextManager[Progress | None]:
    return progress_of(os.path.getsize(path) if os.path.isfile(path) else None)


@contextmanager
def progress_of(total_bytes: int | None) -> Iterator[Progress | None]:
    """A bar on a terminal, once reading has taken long enough to wonder."""
    if not sys.stderr.isatty():
        yield None
        return
    due, bar = time.monotonic() + _QUIET_SECONDS, None
    with ExitStack() as stack:

        def update(done: int) -> None:
            nonlocal due, bar
            if time.monotonic() >= due:
                bar = bar or stack.enter_context(_bar(total_bytes))
                bar.update(bar.task_ids[0], completed=done, refresh=True)
                due = time.monotonic() + 0.1

        yield update


def _bar(total_bytes: int | None) -> Any:
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("Reading"),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        auto_refresh=False,  # no thread, since readers fork
        transient=True,
        redirect_stdout=False,
    )
    bar.add_task("", total=total_bytes)
    return bar
