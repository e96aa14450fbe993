"""Paddle's vocabulary, which its .pb and its JSON share."""

import math
import re
from typing import Any

from profkit.model.kinds import Kind, Role
from profkit.model.trace import Info

EVENT_TYPES = {
    "Operator": (Kind.OPERATOR, Role.NONE),
    "Dataloader": (Kind.STAGE, Role.DATALOADER),
    "ProfileStep": (Kind.STEP, Role.NONE),
    "CudaRuntime": (Kind.RUNTIME, Role.NONE),
    "Kernel": (Kind.KERNEL, Role.NONE),
    "Memcpy": (Kind.COPY, Role.NONE),
    "Memset": (Kind.FILL, Role.NONE),
    "UserDefined": (Kind.INTERNAL, Role.NONE),
    "OperatorInner": (Kind.PHASE, Role.NONE),
    "Forward": (Kind.STAGE, Role.FORWARD),
    "Backward": (Kind.STAGE, Role.BACKWARD),
    "Optimization": (Kind.STAGE, Role.OPTIMIZATION),
    "Communication": (Kind.COMMUNICATION, Role.COLLECTIVE),
    "PythonOp": (Kind.INTERNAL, Role.NONE),
    "PythonUserDefined": (Kind.RANGE, Role.NONE),
    "DygraphKernelLaunch": (Kind.PHASE, Role.NONE),
    "StaticKernelLaunch": (Kind.PHASE, Role.NONE),
}
"""The types are in the order of their numbers."""

TYPE_NAMES = list(EVENT_TYPES)
PROCESS_CPU, SYSTEM_CPU = "Process Cpu Utilization", "System Cpu Utilization"
MANIFEST_FIELD, CHUNK_FIELD = 1000, 1001

_COLLECTIVE = re.compile(
    r"all_?(?:reduce|gather|to_?all)|reduce_?scatter|\b(?:c_)?broadcast_?\b|\bc_(?:reduce|scatter)"
    r"|\b(?:p_|partial_)?(?:send|recv)(?:_v2)?\b|\bbarrier\b|\bglobal_(?:gather|scatter)|rpc",
    re.IGNORECASE,
)


def type_name(number: int) -> str:
    return TYPE_NAMES[number] if 0 <= number < len(TYPE_NAMES) else f"Type{number}"


def meaning(event_type: str, name: str) -> tuple[Kind, Role]:
    if event_type == "MluRuntime":  # Only Paddle 2.3 and 2.4 write this.
        return Kind.RUNTIME, Role.NONE
    kind, role = EVENT_TYPES.get(event_type, (Kind.INTERNAL, Role.NONE))
    return kind, Role.COLLECTIVE if kind == Kind.OPERATOR and _COLLECTIVE.search(name) else role


def place(text: str) -> str:
    """`Place(gpu:0)` is `gpu:0`."""
    return text[6:-1] if text.startswith("Place(") and text.endswith(")") else text


def info(
    version: str | None,
    span_index: int | None,
    extra: dict[str, str],
    device_properties: list[dict[str, Any]],
) -> Info:
    return Info(
        "Paddle",
        version,
        span_index,
        process_cpu_utilization=_fraction(extra.get(PROCESS_CPU, "")),
        system_cpu_utilization=_fraction(extra.get(SYSTEM_CPU, "")),
        device_properties=device_properties,
        extra_info=extra,
    )


def _fraction(text: str) -> float | None:
    try:
        return value if math.isfinite(value := float(text)) else None
    except ValueError:
        return None
