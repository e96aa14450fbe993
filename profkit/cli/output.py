"""The result goes to stdout or a file, and everything else to stderr."""

import os
import shutil
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import BinaryIO

import click

from profkit.cli import streams
from profkit.cli.options import Style
from profkit.errors import ProfkitError
from profkit.formats.existing import Content, refuse_to_replace
from profkit.formats.outputs import whole_file
from profkit.model.notices import Notices
from profkit.model.privacy import anonymous, published
from profkit.model.table import Report
from profkit.model.trace import Trace
from profkit.render.bars import AS_ASCII
from profkit.render.cells import printable

_ENDING_SIGNALS = ("SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK")


def say(message: str) -> None:
    with streams.standard_error():
        print(f"profkit: {printable(message)}", file=sys.stderr, flush=True)


def warn(subject: str, notices: Notices, strict: bool = False) -> None:
    for notice in notices:
        times = f" ({notice.count:,} times)" if notice.count > 1 else ""
        say(f"warning: {subject}: {anonymous(notice.message)}{times}")
    if strict and notices:
        raise ProfkitError(f"{subject}: stopped, because --strict allows no warning")


def refuse_to_overwrite(output: str | None, inputs: Iterable[str]) -> None:
    """Also when the two are linked, or the input is redirected from the output."""
    if output and output != "-" and os.path.isfile(output):
        for path in inputs:
            source: str | int = 0 if path == "-" else path
            if os.path.exists(source) and os.path.samestat(os.stat(source), os.stat(output)):
                raise ProfkitError(f"{output}: this is the input, which is never overwritten")


def check_writable(path: str) -> None:
    """Fail before the long work, where the failure can be foreseen."""
    folder = os.path.dirname(os.path.realpath(path))
    if os.path.isdir(path):
        raise ProfkitError(f"{path}: cannot write: it is a folder")
    if not os.path.exists(path) and not os.access(folder, os.W_OK):
        cause = "permission denied" if os.path.isdir(folder) else "its folder does not exist"
        raise ProfkitError(f"{path}: cannot write: {cause}")


def check_target(
    path: str | None, inputs: Iterable[str], *replaceable: Content, force: bool
) -> None:
    """All that can be checked of an output before the work."""
    if path and path != "-":
        refuse_to_overwrite(path, inputs)
        check_writable(path)
        refuse_to_replace(path, *replaceable, force=force)


def check_report_target(style: Style, inputs: Iterable[str]) -> None:
    check_target(style.output, inputs, Content.TEXT, force=style.force)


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
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def standard_output() -> Iterator[BinaryIO]:
    """A closed pipe is quiet, and any other failure is one line."""
    try:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    except OSError as error:
        streams.discard(sys.stdout)
        if not isinstance(error, BrokenPipeError):
            raise ProfkitError(f"standard output: cannot write: {error.strerror}") from error


def _lines(report: Report, style: Style, on_terminal: bool) -> Iterator[str]:
    if style.format == "table":
        from profkit.render.terminal import Terminal

        color = on_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        return Terminal(shutil.get_terminal_size().columns, style.unit, color).lines(report)
    if style.format == "markdown":
        from profkit.render import markdown

        return markdown.lines(report, style.unit)
    if style.format == "html":
        from profkit.render import html

        return html.lines(report, style.unit)
    from profkit.render import machine

    if style.format == "csv":
        for note in report.tables[0].notes:
            say(f"note: {note}")
        return machine.csv_lines(report.tables[0])
    return machine.json_lines(report)


def emit(report: Report, style: Style, inputs: Iterable[str], trace: Trace | None = None) -> None:
    """Print a report on `inputs`. CSV holds its first table, and a page also draws `trace`."""
    names = (os.path.basename(os.path.abspath(path)) for path in inputs)
    report.subject = f"{click.get_current_context().info_name} {', '.join(names)}"
    if style.format == "html" and trace:
        from profkit.analysis.figures import figures

        report.figures += figures(trace, report)
    path = None if style.output == "-" else style.output
    on_terminal = not path and sys.stdout.isatty()
    lines = _lines(published(report), style, on_terminal)
    encoding = sys.stdout.encoding if on_terminal else "utf-8"
    if not encoding.lower().startswith("utf"):
        lines = (line.translate(AS_ASCII) for line in lines)
    check_report_target(style, ())  # again, since a recorded program may have written there
    with clean_termination(), whole_file(path) if path else standard_output() as file:
        while block := list(islice(lines, 1000)):
            file.write("\n".join([*block, ""]).encode(encoding, "replace"))
