"""Read a trace from a path, and write one to a path."""

import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module
from io import BufferedIOBase
from pathlib import Path
from typing import BinaryIO, cast

from profkit.errors import ProfkitError
from profkit.formats.compression import CODECS, Codec
from profkit.formats.detect import reader_for
from profkit.formats.inputs import Input, Progress, open_input
from profkit.formats.keep import Keep
from profkit.formats.outputs import whole_file
from profkit.model.notices import Notices
from profkit.model.trace import Trace

StrPath = str | os.PathLike[str]

WRITERS = {"json": "chrome.writer", "pb": "paddle.writer", "parquet": "parquet", "folded": "folded"}
"""For each suffix, a module with `write(trace, file) -> Notices`."""


def display_name(path: StrPath) -> str:
    return "standard input" if path == "-" else os.fspath(path)


def read(path: StrPath, keep: Keep, progress: Progress | None = None) -> Trace:
    """Read a trace in any format."""
    with opened(path, progress) as source:
        return reader_for(source)(source, keep)


@contextmanager
def opened(path: StrPath, progress: Progress | None = None) -> Iterator[Input]:
    """A file's plain bytes; "-" is standard input. Errors in the block name the file."""
    try:
        if path == "-" and sys.stdin is None:
            raise ProfkitError("it is closed")
        with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
            yield open_input(cast(BufferedIOBase, file), progress)
    except ProfkitError as error:
        raise ProfkitError(f"{display_name(path)}: {error}") from error
    except OSError as error:
        raise ProfkitError(f"{display_name(path)}: {error.strerror or error}") from error


def output_format(path: StrPath, chosen: str | None = None) -> tuple[str, Codec | None]:
    """The format and compression that a file name asks for."""
    name = Path(path).name.lower()
    codec = next((codec for codec in CODECS if name.endswith(codec.suffix)), None)
    suffix = chosen or name.removesuffix(codec.suffix if codec else "").rpartition(".")[2]
    if suffix not in WRITERS:
        known = ", ".join(f".{suffix}" for suffix in WRITERS)
        raise ProfkitError(f"{path}: cannot tell the format: end the name in one of {known}")
    # A missing extra should fail before a long read.
    import_module(f"profkit.formats.{WRITERS[suffix]}")
    return suffix, codec


def write_stream(trace: Trace, file: BinaryIO, file_format: str) -> Notices:
    notices: Notices = import_module(f"profkit.formats.{WRITERS[file_format]}").write(trace, file)
    return notices


def compressed(file: BinaryIO, codec: Codec | None) -> AbstractContextManager[BinaryIO]:
    return codec.open(file, "wb") if codec else nullcontext(file)


def write(trace: Trace, path: StrPath) -> Notices:
    """Write a trace whole or not at all. Returns what the user should know about the file."""
    file_format, codec = output_format(path)
    with whole_file(path) as file, compressed(file, codec) as stream:
        return write_stream(trace, stream, file_format)
