"""The scope and the user's line of each operator of XLA's programs. Its events hold neither."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Any

from google.protobuf.message import DecodeError

from profkit.enrich.own_code import is_own
from profkit.formats import schemas
from profkit.model.privacy import anonymous

PLANE = "/host:metadata"

Origin = tuple[str, str]
"""A path such as `jit(step)/encoder/dot_general`, and a frame. Either may be empty."""

_MAX_FRAMES = 200
_HEAVY = (b"dot", b"convolution", b"custom-call")


def origins(stats: Iterable[bytes]) -> dict[str, dict[str, Origin]]:
    """By program and operator. Where two programs of one name disagree, nothing is said."""
    found: dict[str, dict[str, Origin]] = {}
    for data in stats:
        with suppress(DecodeError, IndexError):  # the events are of use without it
            module = schemas.message("xla_programs", "Stat").FromString(data).bytes_value.hlo_module
            known = found.setdefault(_text(module.name), {})
            for name, origin in _of_module(module).items():
                pairs = zip(origin, known.get(name, origin), strict=True)
                path, frame = (new if new == old else "" for new, old in pairs)
                known[name] = path, frame
    return found


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _of_module(module: Any) -> dict[str, Origin]:
    index, by_id = module.stack_frame_index, {one.id: one for one in module.computations}

    @cache
    def own_frame(number: int) -> str:
        for _ in range(_MAX_FRAMES):
            if number <= 0:
                break
            frame = index.stack_frames[number - 1]
            place = index.file_locations[frame.file_location_id - 1]
            if is_own(file := _text(index.file_names[place.file_name_id - 1])):
                function = _text(index.function_names[place.function_name_id - 1])
                return f"{anonymous(file)}({place.line}): {function}"
            number = frame.parent_frame_id
        return ""

    @cache
    def inside(computation: int) -> tuple[Any, Any]:
        """What a fusion's product came from, and what its last instruction did."""
        parts = by_id[computation].instructions if computation in by_id else ()
        named = [one for one in parts if one.metadata.op_name and one.opcode != b"parameter"]
        heavy = next((one.metadata for one in named if one.opcode in _HEAVY), None)
        return heavy, named[-1].metadata if named else None

    instructions = [one for part in module.computations for one in part.instructions]
    fused = {
        n for one in instructions if one.opcode == b"fusion" for n in one.called_computation_ids
    }
    found = {}
    for part in (one for one in module.computations if one.id not in fused):
        for one in part.instructions:
            said = one.metadata
            if one.opcode == b"fusion" and one.called_computation_ids:
                heavy, last = inside(one.called_computation_ids[0])
                said = heavy or (said if said.op_name else last or said)
            if said.op_name and one.opcode != b"parameter":
                file, frame = _text(said.source_file), own_frame(said.stack_frame_id)
                if not frame and is_own(file):
                    frame = f"{anonymous(file)}({said.source_line}): ?"
                found[_text(one.name)] = _text(said.op_name), frame
    return found
