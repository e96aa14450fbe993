"""A file or pipe as a stream of plain bytes, whatever it was compressed with."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from io import BufferedIOBase, BytesIO
from pathlib import Path

from profkit.errors import ProfkitError
from profkit.formats.compression import CODECS

MAX_BYTES = 2**37  # No machine holds the events of more, so an endless pipe ends here.
# These two limits stop a small file that unpacks to a huge one. Real traces shrink 5 to 50 times,
# and still take several bytes for each event.
MAX_RATIO, MAX_EVENTS_A_BYTE = 500, 16
# They apply only from a size that is no longer quick to read. That size is smaller for a dense
# format, in which two bytes can make an entry.
RATIO_FROM_BYTES, DENSE_RATIO_FROM_BYTES, EVENTS_FROM = 2**25, 2**21, 2**18
HEAD_BYTES = 2**16  # Every format can be recognised from this much.
BLOCK_BYTES = 2**24  # Large data is read in blocks, so that a false size allocates little.
_FIRST_FEED_BYTES = 2**12  # A decompressor's first input is too small to matter to the ratio.
_MAX_LAYERS = 2  # Browsers and artifact stores gzip a file a second time.
_ADVICE = "if it really is a trace, decompress it first"

Progress = Callable[[int], None]
"""Told how many bytes of the file have been read so far."""


@dataclass
class Stretch:
    """Some bytes of an open file, which a forked worker can read for itself."""

    descriptor: int
    span: range

    def __len__(self) -> int:
        return len(self.span)

    def __getitem__(self, part: slice) -> "Stretch":
        return Stretch(self.descriptor, self.span[part])

    def __bytes__(self) -> bytes:
        data = os.pread(self.descriptor, len(self), self.span.start)
        if len(data) < len(self):
            raise ProfkitError("the file changed while it was being read")
        return data


class Input:
    """Plain bytes, of which the first are in `head` for recognising the format."""

    def __init__(self, read: Callable[[int], bytes], packed: "Input | None" = None) -> None:
        """`packed` is the file that these bytes are decompressed from."""
        self._read, self._packed = read, packed
        self._fetched = self._events = self._told = 0
        self.consumed = 0
        self.ratio_from = RATIO_FROM_BYTES
        self.cut_short = False
        """A compressed stream stopped before its end mark."""
        self.path: Path | None = None
        """The file that holds just these bytes, for a reader that cannot work from a stream."""
        self.file: BufferedIOBase | None = None
        """That file, where several processes can read it at once."""
        self.progress: Progress | None = None
        """A reader that works from `path` reports its progress to this."""
        self.on_read: Callable[[bytes], None] | None = None
        """This is given each byte that the reader takes, once."""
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
        self._tell(data)
        return data

    def ahead(self, back: int, size: int) -> Stretch | None:
        """The last `back` bytes that were read and the next `size`, if the file goes on after."""
        if not self.file:
            return None
        stop, descriptor = self.consumed + size, self.file.fileno()
        is_inside = stop < os.fstat(descriptor).st_size
        return Stretch(descriptor, range(self.consumed - back, stop)) if is_inside else None

    def skip(self, stretch: Stretch) -> Stretch:
        """Go on from the end of what `ahead` gave, or of a part of it."""
        assert self.file
        self._unread = BytesIO()
        self.consumed = self._fetched = self.file.seek(stretch.span.stop)
        self._check_size()
        self._tell(stretch)
        return stretch

    def _tell(self, taken: bytes | Stretch) -> None:
        if self.on_read and (new := self.consumed - self._told) > 0:  # A skip can lead back.
            self._told = self.consumed
            self.on_read(bytes(taken[-new:]))
        if self.progress:
            self.progress(self.consumed)

    def count_events(self, count: int) -> None:
        """A reader says how many events it has met, or work that costs as much."""
        self._events += count
        if self._packed and self._events > max(
            EVENTS_FROM, self._packed.consumed * MAX_EVENTS_A_BYTE
        ):
            raise ProfkitError(
                f"it holds more than the limit of {MAX_EVENTS_A_BYTE} events in each compressed "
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
            raise ProfkitError(f"the trace is over the limit of {MAX_BYTES >> 30} GiB")
        if self._packed and self._fetched > max(self.ratio_from, self._packed.consumed * MAX_RATIO):
            raise ProfkitError(f"it expands more than the limit of {MAX_RATIO} times; {_ADVICE}")


def open_input(file: BufferedIOBase, progress: Progress | None = None) -> Input:
    source = raw = Input(file.read)
    raw.path, raw.progress = _path_of(file), progress
    raw.file = file if raw.path and hasattr(os, "pread") else None
    for _ in range(_MAX_LAYERS):
        source = _decompressed(source, raw)
    return source


def _path_of(file: BufferedIOBase) -> Path | None:
    with suppress(OSError, TypeError):  # The name of a pipe is not a path.
        path = Path(getattr(file, "name", "")).resolve()
        if path.is_file() and os.path.samestat(path.stat(), os.fstat(file.fileno())):
            return path
    return None


class _Feed:
    """Feeds a decompressor in small amounts at first.

    It would otherwise read far ahead, and the data would seem to expand less than it does.
    """

    def __init__(self, packed: Input) -> None:
        self._packed, self.ended = packed, False
        self.produced = 0

    def read(self, size: int, /) -> bytes:
        data = self._packed.read(min(size, _FIRST_FEED_BYTES + self._packed.consumed // 4))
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
            if not data and not feed.ended:  # Xz and bzip2 stop silently at a bad stream.
                raise ValueError("what follows one of its streams is not a stream")
        except (EOFError, ProfkitError, MemoryError):
            raise
        except Exception as error:  # Each codec has an error class of its own.
            raise ProfkitError(f"the {codec.name} data is corrupt ({error})") from error
        feed.produced += len(data)
        return data

    return Input(read, raw)
