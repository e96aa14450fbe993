"""What a trace that came as Chrome events keeps, so that a writer can give them all back."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import msgspec

from profkit.formats.chrome.batch import Label, Scalar
from profkit.formats.chrome.document import Header
from profkit.model.arrays import Ints, Mask
from profkit.model.notices import Notice

if TYPE_CHECKING:
    from profkit.formats.packing import Store

FORMAT_VERSION = 1
"""The version of the `profkit` key in JSON, and of the .pb extension."""

BASE_KEY = "baseTimeNanoseconds"

NPU_FLOW, ROCPROF_FLOW = LINKING_FLOWS = ("async_npu", "DataFlow")
"""The categories of the only flows that a table needs. Nothing else links their kernels."""

Track = tuple[Scalar, Scalar]
"""A pid and tid as the file spells them."""


@dataclass
class Source:
    header: Header
    base: int
    chunks: "Store"
    modelled: Mask  # For each source row, whether an event of the Trace stands for it.
    begin_rows: Ints  # These are the rows of the begin and end events that were paired.
    end_rows: Ints
    thread_tracks: list[Track]  # There is one for each of Trace.threads.
    stream_tracks: list[Track]
    named: set[Track | Scalar]  # These tracks and pids have a name.
    has_arrows: bool
    has_our_arrows: bool
    exact_times: bool
    children_first: bool = False  # Whether the file has the child first where two spans are equal.


class _Warnings(msgspec.Struct):
    warnings: list[tuple[str, Annotated[int, msgspec.Meta(ge=1, le=2**63 - 1)], str]] = []


def stated_warnings(header: Header) -> list[Notice]:
    """What profkit said of the trace when it wrote the file."""
    try:
        stated = msgspec.json.decode(header.get("profkit", b"{}"), type=_Warnings)
    except msgspec.DecodeError:  # The lost warnings may have said that events are missing.
        return [Notice("unreadable_header", 1, "the warnings under the key profkit are unreadable")]
    return list(map(Notice._make, stated.warnings))


def is_launch_flow(label: Label) -> bool:
    names = ("launch", "ac2g", "async_gpu", "async_cpu_to_gpu")
    return label.ph in ("s", "f") and (label.name in names or label.cat in names)
