"""What torch_npu adds to PyTorch's events: the rows of an Ascend device, and flows as links."""

import re

import numpy as np

from profkit.formats.chrome.batch import Label, text_of
from profkit.formats.chrome.dialects.base import Meaning
from profkit.formats.chrome.source import NPU_FLOW
from profkit.model.arrays import last_not_after
from profkit.model.kinds import Kind, Role
from profkit.model.trace import Trace

PROCESS = re.compile(
    r"(?P<rank>rank \d+: )?(?P<row>Ascend Hardware|Communication|HCCL|Overlap Analysis|CANN)"
)
"""The processes that are not the program's. A merged timeline puts the rank first."""

_NO_WORK = re.compile(
    r"(?i)(?:event|notify)[_ ]|profiling_|place_holder|model_(?:execute|maint)|(?:mem_)?w\w+_value"
)
_COLLECTIVE = re.compile(r"(hcom_\w+?)_+\d+_\d+\w*")  # the rest counts the calls


def meaning(label: Label, row: str) -> Meaning | None:
    name = text_of(label.name)
    if row == "CANN":
        return Meaning(Kind.INTERNAL, name)
    if row == "Overlap Analysis":  # it repeats the other rows
        return None
    if label.cat == NPU_FLOW:
        return Meaning(Kind.WAIT, name)
    if collective := _COLLECTIVE.fullmatch(name):
        return Meaning(Kind.KERNEL, collective[1], Role.COLLECTIVE)
    if row != "Ascend Hardware":  # the tasks of which a collective is made
        return None
    if _NO_WORK.match(name):
        return Meaning(Kind.WAIT, name)
    kinds = {"memcpy": Kind.COPY, "memset": Kind.FILL}
    return Meaning(kinds.get(name[:6].lower(), Kind.KERNEL), name)


def link(trace: Trace) -> None:
    """A flow ends where its kernel starts."""
    device = trace.device
    ends = np.flatnonzero(trace.name_matches(device.category, NPU_FLOW.__eq__))
    if not len(ends):
        return
    end = ends[last_not_after(device.stream[ends], device.start[ends], device.stream, device.start)]
    is_met = (device.start[end] == device.start) & (device.stream[end] == device.stream)
    device.correlation[is_met] = device.correlation[end[is_met]]

    # Some releases draw a collective both on its own row and on its stream.
    rows = np.flatnonzero(device.role == Role.COLLECTIVE)
    rows = rows[np.lexsort((-device.correlation[rows], device.name[rows], device.start[rows]))]
    is_same = (np.diff(device.start[rows]) == 0) & (np.diff(device.name[rows]) == 0)
    device.kind[rows[1:][is_same]], device.role[rows[1:][is_same]] = Kind.WAIT, Role.NONE
