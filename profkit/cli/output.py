"""The result goes to stdout or a file, and everything else to stderr."""

import os
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import fields
from typing import Any, BinaryIO

from profkit.cli import progress, streams
from profkit.driver.caller import Caller, Progress
from profkit.errors import ProfkitError
from profkit.model.notices import Notices
from profkit.model.privacy import anonymous
from profkit.render.cells import printable

# Opened as files, these would replace the file that the shell has redirected stdout to.
_STANDARD_OUTPUT = ("-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1")
_ENDING_SIGNALS = ("SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK")


def say(message: str) -> None:
    with progress.cleared(), streams.standard_error():
        print(f"profkit: {printable(message)}", file=sys.stderr, flush=True)


def warn(subject: str, notices: Notices) -> None:
    for notice in notices:
        times = f" ({notice.count:,} times)" if notice.count > 1 else ""
        say(f"warning: {subject}: {anonymous(notice.message)}{times}")


class Console(Caller):
    """The command line, as the driver sees it."""

    reads_in_processes = True

    def say(self, message: str) -> None:
        say(message)

    def show_warnings(self, subject: str, notices: Notices) -> None:
        warn(subject, notices)

    def spell(self, switch: str) -> str:
        return f"--{switch}"

    def progress(self, total_bytes: int | None) -> AbstractContextManager[Progress | None]:
        return progress.reading(total_bytes)

    @property
    def output_file(self) -> str | None:
        return None if self.output in _STANDARD_OUTPUT else self.output

    @property
    def terminal_encoding(self) -> str | None:
        return sys.stdout.encoding if not self.output_file and sys.stdout.isatty() else None

    @contextmanager
    def open_output(self, replace: bool = True) -> Iterator[BinaryIO]:
        """A reader that stops early, as `head` does, causes no message and no other status."""
        target = self.output_file or "/dev/stdout"
        if os.path.isfile(target) or (self.output_file and not os.path.exists(target)):
            progress.show("Writing")
        else:  # What goes into a pipe may come out on the same terminal.
            progress.end()
        opened = super().open_output(replace) if self.output_file else _standard_output()
        with suppress(BrokenPipeError), opened as file:
            yield file


@contextmanager
def console(options: Mapping[str, Any]) -> Iterator[Console]:
    """The caller for a command with these options, which may be ended cleanly at any time."""
    chosen = {field.name: options[field.name] for field in fields(Console) if field.name in options}
    chosen["output"] = chosen.get("output") or "-"
    with clean_termination():
        yield Console(**chosen)


@contextmanager
def clean_termination() -> Iterator[None]:
    """Let a request to end unwind as Ctrl-C does, so that no partial file stays behind."""
    numbers = [getattr(signal, name) for name in _ENDING_SIGNALS if hasattr(signal, name)]
    # What is ignored stays so, as SIGHUP is under nohup.
    previous = {n: signal.getsignal(n) for n in numbers if signal.getsignal(n) != signal.SIG_IGN}

    def unwind(number: int, _frame: object) -> None:
        # A closing terminal and its shell each send one, and the second must not stop the cleanup.
        if not isinstance(sys.exception(), SystemExit):
            sys.exit(128 + number)

    try:
        for number in previous:
            signal.signal(number, unwind)
        yield
    finally:
        progress.end()
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def _standard_output() -> Iterator[BinaryIO]:
    try:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    except OSError as error:
        streams.discard(sys.stdout)
        if not isinstance(error, BrokenPipeError):
            raise ProfkitError(f"standard output: cannot write: {error.strerror}") from error
