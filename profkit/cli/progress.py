"""The bar that shows how far reading has come."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_QUIET_SECONDS = 1.0  # Nobody wonders about a shorter wait, and the bar takes time to import.
_REDRAW_SECONDS = 0.1  # This looks smooth, and takes no time from reading.


@contextmanager
def progress_bar(total_bytes: int | None) -> Iterator[Callable[[int], None] | None]:
    """The bar shows only on a terminal, and only if reading takes a while."""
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
                due = time.monotonic() + _REDRAW_SECONDS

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
        auto_refresh=False,  # It would start a thread, and the readers fork.
        transient=True,
        redirect_stdout=False,
    )
    bar.add_task("", total=total_bytes)
    return bar
