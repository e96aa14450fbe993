"""Batches as compressed bytes, which wait for a writer or are stored in a .pb file."""

from typing import Any

import msgspec
import numpy as np
from google.protobuf.message import DecodeError
from msgspec import Raw

from profkit.errors import ProfkitError
from profkit.formats import schemas, wire
from profkit.formats.chrome.batch import Batch, Label
from profkit.formats.packing import compress, decompress
from profkit.model.arrays import Ints

_EventChunk = schemas.message("profkit_extension", "EventChunk")
_MAX_FRAME_EVENTS = 2**21  # The text that one chunk is made from cannot hold more.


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
