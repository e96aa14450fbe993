"""Read a NodeTreesProto, a field at a time: Paddle's own, or profkit's with its extension."""

from collections.abc import Iterator
from typing import Any

import msgspec
from google.protobuf.message import DecodeError

from profkit.errors import LATER_VERSION, ProfkitError
from profkit.formats import paddle_terms as terms
from profkit.formats import schemas, wire
from profkit.formats.inputs import DENSE_RATIO_FROM_BYTES, MAX_RATIO, Input
from profkit.formats.keep import Keep
from profkit.formats.paddle.details import text
from profkit.formats.paddle.trees import Trees
from profkit.model.trace import Trace

_VERSION, _SPAN_INDEX, _THREAD_TREE, _EXTRA_INFO, _DEVICE_PROPERTY = range(1, 6)
# The limit on expansion applies later here, since columns of evenly spaced events shrink further
# than text does.
_CHUNK_RATIO_FROM_BYTES = 2**28

Fields = Iterator[tuple[int, int, int]]


def read(source: Input, keep: Keep) -> Trace:
    source.ratio_from = DENSE_RATIO_FROM_BYTES
    try:
        trace = _read(source, keep)
    except (DecodeError, msgspec.DecodeError, RecursionError) as error:
        raise ProfkitError(wire.CORRUPT) from error
    if source.cut_short:
        raise ProfkitError(wire.CUT_SHORT)
    return trace


def _parsed(name: str, source: Input, size: int) -> Any:
    return schemas.message("paddle_trace", name).FromString(bytes(wire.take(source, size)))


def _read(source: Input, keep: Keep) -> Trace:
    trees, version, span_index = Trees(keep), None, None
    extra: dict[str, str] = {}
    devices: list[dict[str, Any]] = []
    fields = wire.fields(source)
    for number, wire_type, value in fields:
        if wire_type == wire.VARINT:
            if number == _SPAN_INDEX:
                span_index = value
        elif number == _VERSION:
            version = wire.take(source, value).decode(errors="replace")
        elif number == _THREAD_TREE:
            source.count_events(wire.MESSAGE_COST)
            trees.add_thread(wire.take(source, value))
        elif number == _EXTRA_INFO:
            entry = _parsed("ExtraInfoMap", source, value)
            extra[text(entry.key)] = text(entry.value)
        elif number == _DEVICE_PROPERTY:
            device = _parsed("DevicePropertyProto", source, value)
            found = {field.name: setting for field, setting in device.ListFields()}
            devices.append(found | {"name": text(device.name)})
        elif number == terms.MANIFEST_FIELD:
            return _read_extension(bytes(wire.take(source, value)), fields, source, keep)
        elif number == terms.CHUNK_FIELD:
            raise ProfkitError(wire.CORRUPT)
        else:
            wire.skip(source, value)
    trace = trees.finish(terms.info(version, span_index, extra, devices))
    # The file has no end mark, but Paddle always writes extra info after the last thread.
    if not extra:
        if not trace.threads:
            raise ProfkitError(wire.CUT_SHORT)
        message = "the extra info that ends a Paddle file is missing: threads may be missing too"
        trace.warnings.add("cut_short", message)
    return trace


def _read_extension(frame: bytes, fields: Fields, source: Input, keep: Keep) -> Trace:
    from profkit.formats import packing
    from profkit.formats.chrome.document import Header
    from profkit.formats.chrome.reader import read_chunks
    from profkit.formats.chrome.source import FORMAT_VERSION

    source.ratio_from, unpacked = _CHUNK_RATIO_FROM_BYTES, 0

    def checked(frame: bytes) -> bytes:
        nonlocal unpacked
        unpacked += packing.plain_size(frame)
        if unpacked > max(_CHUNK_RATIO_FROM_BYTES, source.consumed * MAX_RATIO):
            raise ProfkitError(f"its events expand more than the limit of {MAX_RATIO} times")
        return frame

    stated = packing.decompress(checked(frame))
    manifest = schemas.message("profkit_extension", "Manifest").FromString(stated)
    if manifest.format_version > FORMAT_VERSION:
        raise ProfkitError(LATER_VERSION)

    def frames() -> Iterator[bytes]:
        count = 0
        for number, wire_type, size in fields:
            if (number, wire_type) == (terms.CHUNK_FIELD, wire.LENGTH):
                count += 1
                yield checked(bytes(wire.take(source, size)))
            elif wire_type == wire.LENGTH:
                wire.skip(source, size)
        if count != manifest.chunk_count:
            raise ProfkitError(wire.CUT_SHORT if count < manifest.chunk_count else wire.CORRUPT)

    return read_chunks(msgspec.json.decode(manifest.header, type=Header), frames(), keep)
