"""Bytes as Zstandard frames, and a place where they can wait."""

from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from tempfile import TemporaryFile, gettempdir
from threading import Lock
from typing import IO
from weakref import finalize

from profkit.errors import ProfkitError
from profkit.formats import wire
from profkit.formats.compression import ZSTD

_zstd = import_module(ZSTD)
# The header and the largest event fit in this, so a frame that unpacks to more is corrupt.
_MAX_FRAME_BYTES = 2**30 + 2**26
_IN_MEMORY_BYTES = 2**25  # Small traces need no scratch file, and large ones no more memory.


def compress(data: bytes, level: int = 1) -> bytes:
    settings = _zstd.CompressionParameter
    options = {settings.compression_level: level, settings.checksum_flag: 1}
    frame: bytes = _zstd.compress(data, options=options)
    return frame


def plain_size(frame: bytes) -> int:
    """The size that the frame claims to unpack to. Decompressing fails if that is not true."""
    try:
        size: int | None = _zstd.get_frame_info(frame).decompressed_size
    except _zstd.ZstdError as error:
        raise ProfkitError(wire.CORRUPT) from error
    return _MAX_FRAME_BYTES if size is None else size


def decompress(frame: bytes) -> bytes:
    decompressor = _zstd.ZstdDecompressor()
    try:
        data: bytes = decompressor.decompress(frame, _MAX_FRAME_BYTES)
    except _zstd.ZstdError as error:
        raise ProfkitError(wire.CORRUPT) from error
    if not decompressor.eof:
        raise ProfkitError(wire.CORRUPT)
    return data


class Store:
    """Frames in order. Once they are large, the further ones go to a temporary file."""

    def __init__(self) -> None:
        self._held: list[bytes] = []
        self._places: list[tuple[int, int]] = []
        self._size = 0
        self._lock = Lock()  # Two threads may save one trace at once.

    @cached_property
    def _file(self) -> IO[bytes]:
        file = TemporaryFile()  # noqa: SIM115
        finalize(self, file.close)
        return file

    def __len__(self) -> int:
        return len(self._held) + len(self._places)

    def append(self, frame: bytes) -> None:
        self._size += len(frame)
        if self._size <= _IN_MEMORY_BYTES:
            self._held.append(frame)
            return
        try:
            self._places.append((self._file.tell(), len(frame)))
            self._file.write(frame)
            self._file.flush()
        except OSError as error:
            cause = f"cannot write scratch data in {gettempdir()}: {error.strerror}"
            raise ProfkitError(cause) from error

    def __iter__(self) -> Iterator[bytes]:
        yield from self._held
        for offset, size in self._places:
            with self._lock:
                self._file.seek(offset)
                frame = self._file.read(size)
            yield frame
