"""Write a NodeTreesProto: Paddle's view of the trace, then every event in profkit's extension."""

from collections.abc import Iterable
from contextlib import closing
from itertools import chain, groupby
from operator import itemgetter
from typing import Any, BinaryIO

import msgspec

from profkit.enrich.steps import steps_of
from profkit.formats import packing, schemas, wire
from profkit.formats import paddle_terms as terms
from profkit.formats.chrome.replay import events_of
from profkit.formats.chrome.source import FORMAT_VERSION
from profkit.formats.paddle.details import unsigned
from profkit.formats.paddle.view import View
from profkit.formats.pool import ordered_map
from profkit.model.notices import Notices
from profkit.model.trace import Trace

_NodeTrees = schemas.message("paddle_trace", "NodeTreesProto")
_Device = schemas.message("paddle_trace", "DevicePropertyProto")
_Manifest = schemas.message("profkit_extension", "Manifest")
_THREAD_TREE_FIELD = 3
_PADDLE_VERSION = "1.0.2"


def write(trace: Trace, file: BinaryIO) -> Notices:
    size = 0

    def put(data: bytes) -> None:
        nonlocal size
        size += len(data)
        file.write(data)

    def put_field(number: int, parts: Iterable[bytes]) -> None:
        # A field starts with its size, which a pipe does not let us go back and fill in.
        held, total = packing.Store(), 0
        for part in parts:
            held.append(part)
            total += len(part)
        put(wire.field_head(number, total))
        for part in held:
            put(part)

    header, _, frames = events_of(trace)
    events = packing.Store()
    for frame in frames:
        events.append(frame)
    manifest = _Manifest(
        format_version=FORMAT_VERSION, chunk_count=len(events), header=msgspec.json.encode(header)
    )
    span_index = unsigned(trace.info.span_index)
    put(_NodeTrees(version=_PADDLE_VERSION, span_index=span_index).SerializeToString())
    put_field(terms.MANIFEST_FIELD, [packing.compress(manifest.SerializeToString())])

    view = View(trace)
    with closing(ordered_map(view.encode, view.firsts())) as results:
        for _, parts in groupby(chain.from_iterable(p for _, p in results), itemgetter(0)):
            put_field(_THREAD_TREE_FIELD, (encoded for _, encoded in parts))
    if not len(steps_of(trace)):
        put_field(_THREAD_TREE_FIELD, [view.placeholder_step()])
    put(_closing_fields(trace, view.thread_ids))
    for frame in events:
        put(wire.field_head(terms.CHUNK_FIELD, len(frame)) + frame)

    notices = Notices()
    if size > wire.MAX_MESSAGE_BYTES:
        message = (
            "the file is past protobuf's limit of 2 GiB: it is whole, but only profkit opens it"
        )
        notices.add("past_protobuf_limit", message)
    return notices


def _closing_fields(trace: Trace, thread_ids: list[int]) -> bytes:
    extra = {terms.PROCESS_CPU: "0", terms.SYSTEM_CPU: "0"}
    extra |= {str(n): t.name for n, t in zip(thread_ids, trace.threads, strict=True) if t.name}
    message = _NodeTrees(
        extra_info=[{"key": k, "value": v} for k, v in (extra | trace.info.extra_info).items()],
        device_property=list(map(_device_fields, trace.info.device_properties)),
    )
    encoded: bytes = message.SerializeToString()
    return encoded


def _device_fields(known: dict[str, Any]) -> dict[str, Any]:
    numbers = {
        field.name: unsigned(known.get(field.name), 64 if field.type == field.TYPE_UINT64 else 32)
        for field in _Device.DESCRIPTOR.fields
    }
    return numbers | {"name": str(known.get("name", ""))}
