"""The line that shows, on a terminal, that a long command is still at work."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

_QUIET_SECONDS = 1.0  # Nobody wonders about a shorter wait, and the bar takes time to import.
_REDRAW_SECONDS = 0.1  # This looks smooth, and takes no time from the work.

_drawing = threading.RLock()
if hasattr(os, "register_at_fork"):  # A worker must not inherit the locks that drawing takes.
    os.register_at_fork(
        before=_drawing.acquire, after_in_parent=_drawing.release, after_in_child=_drawing.release
    )


class _Line:
    """A thread draws it, since most of the work has no loop that could."""

    def __init__(self) -> None:
        self.stage, self.done = "", 0
        self.total: int | None = None
        self._bar: Any = None
        self._began, self._ended = time.monotonic(), threading.Event()
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        if hasattr(signal, "pthread_sigmask"):  # The main thread holds signals off at times.
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        self._ended.wait(_QUIET_SECONDS)
        with suppress(OSError):  # The terminal has gone.
            while not self._ended.wait(_REDRAW_SECONDS):
                with _drawing:
                    if not self._ended.is_set():
                        self._draw()

    def _draw(self) -> None:
        from rich.console import Console
        from rich.filesize import decimal
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table

        if not self._bar:
            self._bar = Live(
                console=Console(stderr=True),
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._bar.start()
        sizes = " of ".join(decimal(size) for size in (self.done, self.total) if size)
        bar, row = ProgressBar(self.total, self.done, width=30), Table.grid(padding=(0, 1))
        row.add_row(self.stage, bar, f"{time.monotonic() - self._began:.0f} s", sizes)
        self._bar.update(row, refresh=True)

    def clear(self) -> None:
        bar, self._bar = self._bar, None
        if bar:
            with suppress(OSError):
                bar.stop()

    def end(self) -> None:
        self._ended.set()
        with _drawing:
            self.clear()


_lines: list[_Line] = []  # There is at most one.


def show(stage: str, total_bytes: int | None = None) -> None:
    """Say what the command is doing, until `end`."""
    if not _lines and sys.stderr.isatty():
        _lines.append(_Line())
    for line in _lines:
        line.stage, line.total, line.done = stage, total_bytes, 0


def end() -> None:
    while _lines:
        _lines.pop().end()


@contextmanager
def cleared() -> Iterator[None]:
    """Make room for a message."""
    with _drawing:
        for line in _lines:
            line.clear()
        yield


@contextmanager
def reading(total_bytes: int | None) -> Iterator[Callable[[int], None]]:
    def update(done: int) -> None:
        for line in _lines:
            line.done = done

    show("Reading", total_bytes)
    yield update
    show("Working")
