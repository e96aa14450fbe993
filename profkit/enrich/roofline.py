"""The least time that each call could take on its device, and what sets it."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from profkit.enrich.derived import derived
from profkit.enrich.roofs import roofs_of
from profkit.enrich.work import PRECISIONS, Work, work_of
from profkit.model.arrays import MISSING, Floats, Ints
from profkit.model.groups import Groups
from profkit.model.trace import Trace

SHORTEST_KERNEL_NS = 2000
"""The shortest kernels on current GPUs take about this long, however little they do."""


class Bound(IntEnum):
    UNKNOWN = 0
    COMPUTE = 1
    MEMORY = 2
    LATENCY = 3


@dataclass(frozen=True, eq=False)
class Roofline:
    """Each field has a value for each of `work.calls`, which is NaN where there is no roof."""

    work: Work
    peak_tflops: Floats
    peak_gbps: Floats
    call_ideal_ns: Floats
    call_bound: Ints

    @cached_property
    def ideal_ns(self) -> Floats:
        """For each host row."""
        return self.work.by_host_row(self.call_ideal_ns)

    @cached_property
    def bound(self) -> Ints:
        """For each host row."""
        found = np.zeros(self.work.host_count + 1, np.int8)
        found[self.work.calls.host] = self.call_bound
        return found[:-1]


@derived
def roofline_of(trace: Trace) -> Roofline:
    work, roofs = work_of(trace), roofs_of(trace)
    calls = work.calls
    groups = Groups(calls.device, calls.precision)
    peaks = [
        (roof.peak(PRECISIONS[precision]), roof.gbps)
        if (roof := roofs.get(device))
        else (np.nan, np.nan)
        for device, precision in zip(
            calls.device[groups.example].tolist(), calls.precision[groups.example], strict=True
        )
    ]
    tflops, gbps = np.array(peaks).reshape(-1, 2)[groups.of_row].T
    computing = np.where(calls.flops > 0, calls.flops / (1000 * tflops), 0)
    has_roof = (calls.moved_bytes != MISSING) & ~calls.crosses_bus
    moving = np.where(has_roof, calls.moved_bytes / gbps, np.nan)
    ideal = np.maximum(computing, moving)
    bound = np.select(
        [np.isnan(ideal), ideal < SHORTEST_KERNEL_NS * calls.kernels, computing > moving],
        [Bound.UNKNOWN, Bound.LATENCY, Bound.COMPUTE],
        Bound.MEMORY,
    )
    return Roofline(work, tflops, gbps, ideal, bound)
