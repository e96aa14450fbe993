"""Message classes for the schemas in protos/, from the descriptors that `make protos` writes."""

from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pool, message_factory

from profkit.formats import wire


@cache
def _descriptor(schema: str) -> Any:
    # A private pool, so that no name can clash with a framework's in the same process.
    stream = BytesIO(Path(__file__).with_name(f"{schema}.binpb").read_bytes())
    _, _, size = next(wire.fields(stream))
    return descriptor_pool.DescriptorPool().AddSerializedFile(stream.read(size))


@cache
def message(schema: str, name: str) -> Any:
    return message_factory.GetMessageClass(_descriptor(schema).message_types_by_name[name])
