"""XLA's stats, which are all text, as the model's details."""

import re
from typing import Any

from profkit.formats.chrome.batch import integer, text_of
from profkit.formats.chrome.dialects.base import byte_count, renamed
from profkit.model.details import Details, Field

_AS_NAMED: tuple[Field, ...] = ("long_name", "hlo_op", "hlo_module", "hlo_category", "tf_op")
_PLAIN: dict[str, Field] = {key: key for key in _AS_NAMED}
_PACKED = ("kernel_details", "memcpy_details", "Memset_details")
_WORK: dict[str, Field] = {"flops": "flops", "bytes_accessed": "moved_bytes"}
KEYS = (*_PLAIN, *_PACKED, *_WORK, "shape", "context_id")

_TENSOR = re.compile(r"(?<!\w)(\w+)\[([-\d,?]*)\]")
_MAX_REGISTERS = 1024


def details(args: dict[str, Any]) -> Details:
    found = renamed(args, _PLAIN)
    words = " ".join(text_of(args.get(key)) for key in _PACKED).split()
    packed = {key: value for key, _, value in (word.partition(":") for word in words)}
    if "grid" in packed:
        found |= _launch(packed)
    if (size := byte_count(packed.get("size", packed.get("num_bytes")))) >= 0:
        found["bytes"] = size
    found |= renamed(packed, {"kind_src": "src_kind", "kind_dst": "dst_kind"})
    if (context := integer(text_of(args.get("context_id")).lstrip("$"))) >= 0:
        found["context"] = context
    found |= {ours: n for key, ours in _WORK.items() if (n := integer(args.get(key))) > 0}
    if tensors := _TENSOR.findall(text_of(args.get("shape"))):
        found["dtypes"] = [dtype for dtype, _ in tensors]
        found["shapes"] = [[integer(n) for n in sizes.split(",") if n] for _, sizes in tensors]
    return found


def _launch(packed: dict[str, str]) -> Details:
    found: Details = {
        key: [integer(n) for n in packed[key].split(",")[:3]]
        for key in ("grid", "block")
        if key in packed
    }
    # ROCm leaves these two uninitialised, and the occupancy at zero.
    if 0 < (registers := integer(packed.get("regs"))) <= _MAX_REGISTERS:
        shared = (integer(packed.get(key), 0) for key in ("shm", "static_shared", "dynamic_shared"))
        found |= {"registers": registers, "shared_memory": sum(shared)}
    if (
        re.fullmatch(r"\d+\.?\d*", percent := packed.get("occ_pct", ""))
        and 0 < float(percent) <= 100
    ):
        found["occupancy"] = float(percent) / 100
    return found
