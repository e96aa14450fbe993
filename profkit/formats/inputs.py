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
# Real traces shrink 5 to 50 times, and to several bytes an event. Both are judged only past a size
# that is quick to read. That is less in a dense format, where two bytes can make an entry.
MAX_RATIO, RATIO_FROM_BYTES, DENSE_RATIO_FROM_BYTES = 500, 2**25, 2**21
MAX_EVENTS_A_BYTE, EVENTS_FROM = 16, 2**18
HEAD_BYTES = 2**16
_MAX_LAYERS = 2  # browsers and artifact stores gzip a file a second time
_ADVICE = "if it really is a trace, decompress it first"

Progress = Callable[[int], None]
"""Told how many bytes of the file have been read so far."""


class Input:
    """Plain bytes, of which the first are in `head` for recognising the format."""

    def __init__(self, read: Callable[[int], bytes], packed: "Input | None" = None) -> None:
        """`packed` is the file that these bytes are decompressed from."""
        self._read, self._packed = read, packed
        self._fetched = self._events = 0
        self.consumed = 0
        self.ratio_from = RATIO_FROM_BYTES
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
        if len(data) < size:
            data += self._fill(size - len(data))
        self.consumed += len(data)
        return data

    def count_events(self, count: int) -> None:
        """A reader says how many events it has met, or work that costs as much."""
        self._events += count
        if self._packed and self._events > max(
            EVENTS_FROM, self._packed.consumed * MAX_EVENTS_A_BYTE
        ):
            raise ProfkitError(
                f"holds more than the limit of {MAX_EVENTS_A_BYTE} events in each compressed "
                f"byte; {_ADVICE}"
            )

    def _fill(self, size: int) -> bytes:
        parts = []
        try:
            while size and not self.cut_short and (part := self._read(size)):
                parts.append(part)
                size -= len(part)
                self._fetched += len(part)
                self._check_size()
        except EOFError:
            self.cut_short = True
        return b"".join(parts)

    def _check_size(self) -> None:
        if self._fetched > MAX_BYTES:
            raise ProfkitError(f"more than the limit of {MAX_BYTES >> 30} GiB of trace data")
        if self._packed and self._fetched > max(self.ratio_from, self._packed.consumed * MAX_RATIO):
            raise ProfkitError(f"expands more than the limit of {MAX_RATIO} times; {_ADVICE}")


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


class _Feed:
    """Gives a decompressor little at first, so that what it has taken is what it has used."""

    def __init__(self, packed: Input) -> None:
        self._packed, self.ended = packed, False
        self.produced = 0

    def read(self, size: int, /) -> bytes:
        data = self._packed.read(min(size, 2**12 + self._packed.consumed // 4))
        self.ended = not data
        if self._packed.consumed > DENSE_RATIO_FROM_BYTES + 2 * self.produced:
            limit = f"the limit of {DENSE_RATIO_FROM_BYTES >> 20} MiB"
            raise ProfkitError(f"more than {limit} of the compressed data holds nothing")
        return data


def _decompressed(packed: Input, raw: Input) -> Input:
    codec = next((codec for codec in CODECS if codec.starts(packed.head)), None)
    if codec is None:
        return packed
    packed.ratio_from = DENSE_RATIO_FROM_BYTES
    feed = _Feed(packed)
    stream = codec.open(feed, "rb")

    def read(size: int) -> bytes:
        try:
            data: bytes = stream.read1(size)
            if not data and not feed.ended:  # xz and bzip2 stop at a bad stream without a word
                raise ValueError("what follows one of its streams is not a stream")
        except (EOFError, ProfkitError, MemoryError):
            raise
        except Exception as error:  # each codec has an error class of its own
            raise ProfkitError(f"the {codec.name} data is corrupt ({error})") from error
        feed.produced += len(data)
        return data

    return Input(read, raw)
