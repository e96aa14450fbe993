"""What NVTX and roctx ranges are, going by their text, and which fit in a thread's tree."""

import re
from contextlib import suppress
from functools import lru_cache

import msgspec
import numpy as np

from profkit.formats.chrome.batch import Label
from profkit.formats.chrome.dialects.base import Meaning, TrackNames
from profkit.formats.chrome.dialects.kineto import Kineto
from profkit.model import intervals
from profkit.model.arrays import CACHE_SIZE, Mask, append
from profkit.model.details import Details, Field
from profkit.model.events import HostEvents
from profkit.model.kinds import LEAF_KINDS, Kind, Role
from profkit.model.repair import MAX_TIME_NS
from profkit.model.trace import Trace

# PyTorch's emit_nvtx() appends these to the name of every operator and record_function().
_SUFFIX = re.compile(r", (seq|op_id|sizes|input_op_ids) = ")
_ADDED: tuple[Field, ...] = ("seq", "op_id", "sizes", "input_op_ids")
_SERIAL_NUMBER = re.compile(
    rb' = (?:(?<=, seq = )\d+|(?<=, op_id = )\d+|(?<=, input_op_ids = )[^\0"]*)'
)
_OPERATOR = re.compile(
    r"[a-z_]\w*::[\w:.]+|autograd::engine::.*|\w+Backward\d*|detach_?|record_param_comms"
)
_SHAPES = msgspec.json.Decoder(list[list[int | list[int]]])
_STEP = re.compile(
    r"(?i)(?:train(?:ing)?[ _-]?)?(?:step|iter(?:ation)?)[ _#:=-]*\d+"
    r"|train(?:ing)?[ _-]?(?:step|iter(?:ation)?)|iteration"
)
_NCCL_TRANSFER = re.compile(
    r"nccl(?:All(?:Reduce|Gather|[Tt]oAll)|Reduce(?:Scatter)?|Broadcast|Bcast|Send|Recv)"
)


def without_serial_numbers(texts: list[bytes]) -> list[bytes]:
    """So that the calls of one operator have one text."""
    plain = _SERIAL_NUMBER.sub(b" = ", b"\0".join(texts)).split(b"\0")
    return plain if len(plain) == len(texts) else texts


def meaning(text: str, domain: str) -> tuple[Meaning, Details]:
    name, *rest = _SUFFIX.split(text)
    added = dict(zip(rest[::2], rest[1::2], strict=True))
    is_operator = "seq" in added or (bool(added) and bool(_OPERATOR.fullmatch(name)))
    return _named(name, domain, is_operator)._replace(category=domain or "NVTX"), _details(added)


@lru_cache(CACHE_SIZE)
def _named(name: str, domain: str, is_operator: bool) -> Meaning:
    if _NCCL_TRANSFER.fullmatch(name):
        return Meaning(Kind.COMMUNICATION, name, Role.COLLECTIVE)
    if domain == "NCCL" or re.match(r"nccl[A-Z]", name):
        return Meaning(Kind.INTERNAL, name)
    label = Label("X", "cpu_op" if is_operator else "user_annotation", name, 0, 0)
    found = Kineto().meaning(label, TrackNames()) or Meaning(Kind.INTERNAL, name)
    if found.kind == Kind.RANGE and _STEP.fullmatch(name):
        return Meaning(Kind.STEP, name)
    return found._replace(name=f"{domain}:{name}") if found.kind == Kind.RANGE and domain else found


def _details(added: dict[str, str]) -> Details:
    details: Details = {key: added[key] for key in _ADDED if added.get(key)}
    if "sizes" in details:
        with suppress(msgspec.DecodeError):
            details["shapes"] = _SHAPES.decode(details["sizes"])
            del details["sizes"]
    return details


def split_off_timers(trace: Trace, may_cross: Mask) -> None:
    """Move the ranges that do not nest to the timers.

    Start/end ranges, and ranges of different domains, are allowed to overlap.
    """
    host = trace.host
    is_timer = host.is_a(Kind.TIMER)
    if may_cross.any():
        loose = intervals.of(host.start, np.minimum(host.end, MAX_TIME_NS // 2)).take(may_cross)
        near = intervals.covered(loose, host.start, host.end) > 0
        rows = np.flatnonzero(near & ~host.is_a(Kind.TIMER, *LEAF_KINDS))
        rows = rows[crossing(host.take(rows)) & may_cross[rows]]
        is_timer[rows] = host.kind[rows] != Kind.STEP
    if is_timer.any():
        host.kind[is_timer] = Kind.TIMER
        trace.timers = HostEvents.join([trace.timers, host.take(is_timer)])
        host.reorder(np.flatnonzero(~is_timer))


def crossing(ranges: HostEvents) -> Mask:
    """Which ranges hold just one end of another range on their thread."""
    count, rows = len(ranges), np.arange(len(ranges))
    times, opens = append(ranges.start, ranges.end), np.repeat([True, False], count)
    outer_first = (append(rows, -rows), -append(ranges.end, ranges.start))
    order = np.lexsort((*outer_first, opens, times, np.tile(ranges.thread, 2)))
    # A token that is met twice cancels out.
    tokens = np.random.default_rng(0).integers(0, 2**62, count) * (ranges.end > ranges.start)
    open_ranges = np.empty(2 * count, np.int64)
    open_ranges[order] = np.bitwise_xor.accumulate(np.tile(tokens, 2)[order])
    crossed: Mask = open_ranges[:count] ^ tokens != open_ranges[count:]
    return crossed & (ranges.end > ranges.start)
