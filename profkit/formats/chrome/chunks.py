"""Batches as compressed bytes, which wait for a writer or are stored in a .pb file."""

from collections.abc import Iterator
from importlib import import_module
from tempfile import SpooledTemporaryFile, gettempdir
from threading import Lock
from typing import Any
from weakref import finalize

import msgspec
import numpy as np
from google.protobuf.message import DecodeError
from msgspec import Raw

from profkit.errors import ProfkitError
from profkit.formats import schemas, wire
from profkit.formats.chrome.batch import Batch, Label
from profkit.formats.compression import ZSTD
from profkit.model.arrays import Ints

_zstd = import_module(ZSTD)
_EventChunk = schemas.message("profkit_extension", "EventChunk")
# The header and the largest event fit in this, so a frame that unpacks to more is corrupt.
_MAX_FRAME_BYTES = 2**30 + 2**26
_MAX_FRAME_EVENTS = 2**21  # The text that one chunk is made from cannot hold more.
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


def pack(batch: Batch) -> bytes:
    assert batch.rest is not None
    chunk = _EventChunk(
        labels=msgspec.json.encode(batch.labels),
        label=batch.label.astype("<i4").tobytes(),
        ts=np.diff(batch.ts, prepend=0).astype("<i8").tobytes(),
        dur=batch.dur.astype("<i8").tobytes(),
        args=msgspec.json.format(msgspec.json.encode(batch.args), indent=-1),
        rest=msgspec.json.format(msgspec.json.encode(batch.rest), indent=-1),
    )
    return compress(chunk.SerializeToString())


def unpack(frame: bytes) -> Batch:
    try:
        chunk = _EventChunk.FromString(decompress(frame))
        if len(chunk.label) > 4 * _MAX_FRAME_EVENTS:
            raise ProfkitError(wire.CORRUPT)
        rest = msgspec.json.decode(chunk.rest, type=list[Raw])
        batch = Batch(*_times(chunk), msgspec.json.decode(chunk.args, type=list[Raw]), rest)
    except (DecodeError, msgspec.DecodeError, ValueError) as error:
        raise ProfkitError(wire.CORRUPT) from error
    lengths = {len(batch), len(batch.ts), len(batch.dur), len(batch.args), len(rest)}
    if len(lengths) > 1 or ((batch.label < 0) | (batch.label >= len(batch.labels))).any():
        raise ProfkitError(wire.CORRUPT)
    return batch


def unpack_times(frame: bytes) -> tuple[list[Label], Ints, Ints, Ints]:
    """The first fields of the batch, from a frame that is known to be sound."""
    return _times(_EventChunk.FromString(decompress(frame)))


def _times(chunk: Any) -> tuple[list[Label], Ints, Ints, Ints]:
    return (
        msgspec.json.decode(chunk.labels, type=list[Label]),
        np.frombuffer(chunk.label, "<i4").astype(np.int32),
        np.cumsum(np.frombuffer(chunk.ts, "<i8")),
        np.frombuffer(chunk.dur, "<i8").astype(np.int64),
    )


class Store:
    """Packed batches in order. Once they are large, they go to a temporary file."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self._places: list[tuple[int, int]] = []
        self._lock = Lock()  # Two threads may save one trace at once.
        finalize(self, self._file.close)

    def __len__(self) -> int:
        return len(self._places)

    def append(self, frame: bytes) -> None:
        try:
            self._places.append((self._file.tell(), len(frame)))
            self._file.write(frame)
            self._file.flush()
        except OSError as error:
            cause = f"cannot write scratch data in {gettempdir()}: {error.strerror}"
            raise ProfkitError(cause) from error

    def __iter__(self) -> Iterator[bytes]:
        for offset, size in self._places:
            with self._lock:
                self._file.seek(offset)
                frame = self._file.read(size)
            yield frame
