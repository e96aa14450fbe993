"""Paddle's supplement and device messages to and from the model's details."""

import math
from typing import Any

from profkit.model.details import Details, Field
from profkit.model.kinds import Kind

_KERNEL: dict[str, Field] = {
    "registers_per_thread": "registers",
    "static_shared_memory": "static_shared_memory",
    "local_memory_per_thread": "local_memory_per_thread",
    "local_memory_total": "local_memory_total",
}
_EXTENTS: tuple[Field, ...] = ("grid", "block")
_KERNEL_TIMES: tuple[Field, ...] = ("queued", "submitted", "completed")
_KERNEL_FLOATS: tuple[Field, ...] = ("blocks_per_sm", "warps_per_sm", "occupancy")
_COPY_TEXTS: tuple[Field, ...] = ("copy_kind", "src_kind", "dst_kind")


def text(value: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="replace")


def of_supplement(event: Any, everything: bool) -> Details:
    shapes, dtypes = event.input_shapes, event.dtypes
    details: Details = {
        "shapes": {
            text(key): [list(shape.size) for shape in vector.shapes]
            for key, vector in zip(shapes.key, shapes.shape_vecs, strict=False)
        },
        "dtypes": {
            text(key): list(map(text, vector.dtype))
            for key, vector in zip(dtypes.key, dtypes.dtype_vecs, strict=False)
        },
        "stack": event.callstack and text(event.callstack).split("\n"),
        "op_type": text(event.op_type),
    }
    if everything:
        details |= {"op_id": event.op_id, "recorded_at": event.timestamp_ns}
    return {key: value for key, value in details.items() if value}


def of_device_event(event: Any, everything: bool) -> Details:
    details: Details = {"context": event.context_id}
    if event.HasField("kernel_info"):
        info = event.kernel_info
        details["grid"] = [info.grid_x, info.grid_y, info.grid_z]
        details["block"] = [info.block_x, info.block_y, info.block_z]
        details["shared_memory"] = info.static_shared_memory + info.dynamic_shared_memory
        details |= {ours: getattr(info, theirs) for theirs, ours in _KERNEL.items()}
        floats = {key: getattr(info, key) for key in _KERNEL_FLOATS if info.HasField(key)}
        details |= {key: value for key, value in floats.items() if math.isfinite(value)}
        details |= {key: getattr(info, key) for key in _KERNEL_TIMES if everything}
    elif event.HasField("memcpy_info"):
        details["bytes"] = event.memcpy_info.num_bytes
        details |= {key: text(getattr(event.memcpy_info, key)) for key in _COPY_TEXTS}
    elif event.HasField("memset_info"):
        info = event.memset_info
        details |= {"bytes": info.num_bytes, "value": info.value}
        details["memory_kind"] = text(info.memory_kind)
    return details


# Paddle requires every field, so on the way back whatever is missing or does not fit becomes 0.


def unsigned(value: object, bits: int = 32) -> int:
    return value if type(value) is int and 0 <= value < 2**bits else 0


def _items(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _by_input(value: object) -> dict[str, list[Any]]:
    """Paddle names its inputs and each can hold several tensors. PyTorch counts them."""
    if isinstance(value, dict):
        return {key: _items(tensors) for key, tensors in value.items()}
    return {
        str(position): one if any(isinstance(x, list) for x in _items(one)) else [one]
        for position, one in enumerate(_items(value))
    }


def supplement_fields(details: Details) -> dict[str, Any] | None:
    if not details.keys() & {"shapes", "dtypes", "stack", "op_type"}:
        return None
    shapes, dtypes = _by_input(details.get("shapes")), _by_input(details.get("dtypes"))

    def sizes(shape: object) -> dict[str, list[int]]:
        return {"size": [n for n in _items(shape) if type(n) is int and abs(n) < 2**63]}

    return {
        "input_shapes": {
            "key": list(shapes),
            "shape_vecs": [{"shapes": list(map(sizes, tensors))} for tensors in shapes.values()],
        },
        "dtypes": {
            "key": list(dtypes),
            "dtype_vecs": [{"dtype": list(map(str, tensors))} for tensors in dtypes.values()],
        },
        "callstack": "\n".join(map(str, _items(details.get("stack")))),
        "op_type": str(details.get("op_type", "")),
        "op_id": unsigned(details.get("op_id"), 64),
    }


def device_fields(kind: int, details: Details) -> dict[str, Any]:
    fields: dict[str, Any] = {"context_id": unsigned(details.get("context"), 64)}
    size = {"num_bytes": unsigned(details.get("bytes"), 64)}
    if kind == Kind.COPY:
        texts = {key: str(details.get(key, "")) for key in _COPY_TEXTS}
        return fields | {"memcpy_info": size | texts}
    if kind == Kind.FILL:
        fill = {"memory_kind": str(details.get("memory_kind", ""))}
        return fields | {"memset_info": size | fill | {"value": unsigned(details.get("value"))}}
    info: dict[str, float] = {
        theirs: unsigned(details.get(ours)) for theirs, ours in _KERNEL.items()
    }
    for key in _EXTENTS:
        extents = [*_items(details.get(key)), 0, 0, 0]
        info |= {f"{key}_{axis}": unsigned(n) for axis, n in zip("xyz", extents, strict=False)}
    dynamic = unsigned(details.get("shared_memory")) - info["static_shared_memory"]
    info["dynamic_shared_memory"] = unsigned(dynamic)
    info |= {key: unsigned(details.get(key), 64) for key in _KERNEL_TIMES}
    for key in _KERNEL_FLOATS:
        value = details.get(key)
        info[key] = value if isinstance(value, int | float) and abs(value) < 2**63 else 0
    return fields | {"kernel_info": info}
