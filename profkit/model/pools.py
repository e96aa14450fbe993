"""What a memory snapshot says of an allocator's pool, beside its events."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta, Struct

MAX_AMOUNT = 2**62
Amount = Annotated[int, Meta(ge=0, le=MAX_AMOUNT)]
Moment = Literal["peak", "failure", "end"]

EARLIER = "(from before the trace)"
"""The owner of what was allocated before the recording, and has no stack."""

FORWARD_PASS = "(forward pass)"
"""The name of the mark that a snapshot has wherever the model is called anew."""


@dataclass(frozen=True)
class Pool:
    """The reserved memory of one place at one moment. Its four parts add up to it."""

    place: str
    moment: Moment
    time: Amount  # No two memory events of a place share a time, so this also says which.
    allocated_bytes: Amount  # as the program asked for them
    padding_bytes: Amount  # what the allocator added to those requests
    fragmented_bytes: Amount  # free, but beside a live block, so it cannot be given back
    cached_bytes: Amount  # free, and could be given back
    largest_free_bytes: Amount
    is_expandable: bool  # the allocator maps pages, and not whole segments
    # These are known only of a failure.
    request_bytes: Amount = 0
    device_free_bytes: Amount | None = None
    line: str = ""

    @property
    def free_bytes(self) -> int:
        return self.fragmented_bytes + self.cached_bytes

    @property
    def reserved_bytes(self) -> int:
        return self.allocated_bytes + self.padding_bytes + self.free_bytes


class Held(Struct, frozen=True):
    """What `diff` compares of one place in a snapshot."""

    lines: dict[str, Amount]  # the bytes that each holds at the peak
    failed_bytes: Amount | None = None  # the request that ended the program
