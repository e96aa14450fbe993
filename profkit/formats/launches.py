"""What PyTorch's profiler works out from a launch configuration, and the others leave out."""

from math import prod

import numpy as np

from profkit.model.arrays import pack
from profkit.model.trace import Trace


def add_blocks_per_sm(trace: Trace) -> None:
    """Add the detail to each kernel whose grid and device are known."""
    device, counts = trace.device, {}
    for known in trace.info.device_properties:
        if isinstance(known.get("id"), int) and isinstance(known.get("sm_count"), int):
            counts[known["id"]] = known["sm_count"] if 0 < known["sm_count"] < 2**31 else 0
    rows = np.flatnonzero(device.details > 0)
    sms = np.array([counts.get(s.device, 0) for s in trace.streams], np.int64)[device.stream[rows]]
    rows, sms = rows[sms > 0], sms[sms > 0]
    _, first, group = np.unique(pack(sms, device.details[rows]), True, True)
    numbers = device.details[rows[first]]
    for position, count in enumerate(sms[first].tolist()):
        details = trace.details[numbers[position]]
        if "grid" in details:
            numbers[position] = len(trace.details)
            trace.details.append(details | {"blocks_per_sm": prod(details["grid"]) / count})
    device.details[rows] = numbers[group]
