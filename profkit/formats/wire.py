"""Top-level protobuf fields, one at a time. The library parses only whole messages under 2 GiB."""

from collections.abc import Iterator
from typing import Protocol

from profkit.errors import ProfkitError
from profkit.formats.inputs import BLOCK_BYTES

VARINT, LENGTH = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}  # These are the bytes of each wire type that has a fixed size.
MAX_MESSAGE_BYTES = 2**31 - 1  # The protobuf libraries parse no larger message.
MAX_EMPTY_FIELDS = 1000  # A real file has two or three, and endless ones would take for ever.
MESSAGE_COST = 64
"""Setting up for a thread or a plane takes at least as long as reading this many events."""

CUT_SHORT = "the protobuf file is cut short"
CORRUPT = "the protobuf file is corrupt"


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


def varint(value: int) -> bytes:
    digits = bytearray()
    while value > 0x7F:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*digits, value])


def field_head(number: int, size: int) -> bytes:
    """What precedes a length-delimited field's bytes."""
    return varint(number << 3 | LENGTH) + varint(size)


def _read_varint(stream: Readable, byte: bytes) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not byte:
            raise ProfkitError(CUT_SHORT)
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
        byte = stream.read(1)
    raise ProfkitError(CORRUPT)


def fields(stream: Readable) -> Iterator[tuple[int, int, int]]:
    """Yield (number, wire type, value). For LENGTH the value is a size that the caller reads."""
    empty = 0
    while byte := stream.read(1):
        number, wire_type = divmod(_read_varint(stream, byte), 8)
        if number and wire_type in (VARINT, LENGTH):
            yield number, wire_type, (value := _read_varint(stream, stream.read(1)))
            empty += wire_type == VARINT or not value
        elif number and wire_type in _FIXED_SIZES:
            skip(stream, _FIXED_SIZES[wire_type])
            empty += 1
        else:
            raise ProfkitError(CORRUPT)
        if empty > MAX_EMPTY_FIELDS:
            raise ProfkitError(
                f"{CORRUPT}: more than the limit of {MAX_EMPTY_FIELDS:,} fields hold no events"
            )


def _blocks(stream: Readable, size: int) -> Iterator[bytes]:
    while size:
        if not (block := stream.read(min(size, BLOCK_BYTES))):
            raise ProfkitError(CUT_SHORT)
        size -= len(block)
        yield block


def take(stream: Readable, size: int) -> bytearray:
    """Read in blocks, so that a corrupt size allocates no more than the file holds."""
    data = bytearray()
    for block in _blocks(stream, size):
        data += block
    return data


def skip(stream: Readable, size: int) -> None:
    for _ in _blocks(stream, size):
        pass
