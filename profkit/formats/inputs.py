"""A file or pipe as a stream of plain bytes, whatever it was compressed with."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from io import BufferedIOBase, BytesIO
from pathlib import Path

from profkit.errors import ProfkitError
from profkit.formats.compression import CODECS

MAX_BYTES = 2**37
# Real traces shrink 5 to 50 times. The ratio is judged only past a size that is quick to read.
MAX_RATIO, RATIO_FROM_BYTES = 500, 2**28
HEAD_BYTES = 2**16
_MAX_LAYERS = 2  # browsers and artifact stores gzip a file a second time

Progress = Callable[[int], None]
"""Told how many bytes of the file have been read so far."""


class Input:
    """Plain bytes, of which the first are in `head` for recognising the format."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read
        self.position = 0
        self.cut_short = False
        """A compressed stream stopped before its end mark."""
        self.path: Path | None = None
        """The file that holds just these bytes, for a reader that cannot work from a stream."""
        self.progress: Progress | None = None
        """What such a reader tells how far it has come."""
        self.head = self._fill(HEAD_BYTES)
        self._unread = BytesIO(self.head)

    @property
    def head_text(self) -> bytes:
        """The head as UTF-8 with no byte-order mark, for recognising text."""
        return self.head.decode(json.detect_encoding(self.head), "replace").encode()

    def read(self, size: int, /) -> bytes:
        """Exactly `size` bytes, unless the input ends first."""
        data = self._unread.read(size)
        return data + self._fill(size - len(data)) if len(data) < size else data

    def _fill(self, size: int) -> bytes:
        parts = []
        try:
            while size and not self.cut_short and (part := self._read(size)):
                parts.append(part)
                size -= len(part)
                self.position += len(part)
        except EOFError:
            self.cut_short = True
        if self.position > MAX_BYTES:
            raise ProfkitError(f"more than the limit of {MAX_BYTES >> 30} GiB of trace data")
        return b"".join(parts)


def open_input(file: BufferedIOBase, progress: Progress | None = None) -> Input:
    stored = 0

    def read(size: int) -> bytes:
        nonlocal stored
        data = file.read(size)
        stored += len(data)
        if progress:
            progress(stored)
        return data

    source = raw = Input(read)
    raw.path, raw.progress = _path_of(file), progress
    for _ in range(_MAX_LAYERS):
        source = _decompressed(source, raw)
    return source


def _path_of(file: BufferedIOBase) -> Path | None:
    with suppress(OSError, TypeError):  # a pipe's name is no path
        path = Path(getattr(file, "name", "")).resolve()
        if path.is_file() and os.path.samestat(path.stat(), os.fstat(file.fileno())):
            return path
    return None


def _decompressed(packed: Input, raw: Input) -> Input:
    codec = next((codec for codec in CODECS if packed.head.startswith(codec.magic)), None)
    if codec is None:
        return packed
    stream, plain = codec.open(packed, "rb"), 0

    def read(size: int) -> bytes:
        nonlocal plain
        try:
            data: bytes = stream.read1(size)
        except (EOFError, ProfkitError, MemoryError):
            raise
        except Exception as error:  # each codec has an error class of its own
            raise ProfkitError(f"the {codec.name} data is corrupt ({error})") from error
        plain += len(data)
        if plain > max(RATIO_FROM_BYTES, raw.position * MAX_RATIO):
            raise ProfkitError(
                f"expands more than the limit of {MAX_RATIO} times; "
                "if it really is a trace, decompress it first"
            )
        return data

    return Input(read)
