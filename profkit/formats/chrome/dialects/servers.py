"""What vLLM and SGLang write: an annotation for each iteration, and labels for merged ranks."""

import re
import zlib

from profkit.formats.chrome.batch import Scalar, text_of
from profkit.model.kinds import Role

# Both forms count the requests that are being read and those that are being answered.
_VLLM = re.compile(
    r"execute_(?:(?:\d+_)?context|new)_(?P<prompts>\d+)(?:\(\w*\))?"
    r"_(?:generation|cached)_(?P<answers>\d+)(?:\(\w*\))?"
)
_SGLANG = re.compile(
    r"step\[(?P<mode>[A-Z_\d]+) bs=\d+(?: c=(?P<prompts>\d+) g=(?P<answers>\d+))?.*\]"
)
# The other modes are the passes of a draft model, which are parts of an iteration.
_SGLANG_MODES = {
    "EXTEND": Role.PREFILL,
    "SPLIT_PREFILL": Role.PREFILL,
    "DECODE": Role.DECODE,
    "TARGET_VERIFY": Role.DECODE,
    "MIXED": Role.MIXED,
    "IDLE": Role.NO_REQUESTS,
}
_RANK_LABEL = re.compile(r"\[(?:(?:TP|DP|PP|EP)\d+-?)+\] ")
_LABELS, _ID_BITS = 2**22, 40


def iteration_role(name: str) -> Role:
    """What the iteration with this annotation did, or NONE if it is no such annotation."""
    found = _VLLM.fullmatch(name) or _SGLANG.fullmatch(name)
    if not found:
        return Role.NONE
    if found["prompts"] is None:
        return _SGLANG_MODES.get(found["mode"], Role.NONE)
    reads, generates = (bool(found[key].strip("0")) for key in ("prompts", "answers"))
    if reads:
        return Role.MIXED if generates else Role.PREFILL
    return Role.DECODE if generates else Role.NO_REQUESTS


def without_rank(pid: Scalar) -> Scalar:
    """SGLang's merged file puts a label such as `[TP01]` before every pid."""
    found = _RANK_LABEL.match(pid) if isinstance(pid, str) else None
    return text_of(pid)[found.end() :] if found else pid


def id_offset(pid: Scalar) -> int:
    """Each rank of a merged file counts its ids from the start, so they are moved apart."""
    found = _RANK_LABEL.match(pid) if isinstance(pid, str) else None
    return (zlib.crc32(found[0].encode()) % _LABELS + 1) << _ID_BITS if found else 0
