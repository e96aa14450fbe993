"""How busy the cores were, which decides whether overlapping is good advice."""

import os
import time
from types import SimpleNamespace

import pytest

from profkit.agent.cores import core_ticks
from profkit.collector.cores import utilization
from profkit.collector.segments import Segment


def test_a_core_that_spins_is_not_idle():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        before, until = core_ticks(), time.monotonic() + 0.15
        while time.monotonic() < until:
            pass
        after = core_ticks()
    finally:
        os.sched_setaffinity(0, allowed)
    assert after[0] - before[0] <= 1 < after[1] - before[1]


@pytest.mark.parametrize(
    ("readings", "busy"),
    [
        ([[0, [0, 0]], [10, [500, 500]], [20, [525, 600]], [99, [999, 999]]], 0.75),
        ([[10, [0, 0]], [20, [0, 3]]], None),
        ([[10, None], [20, None]], None),
        ([], None),
    ],
)
def test_only_the_time_of_the_kept_recording_counts(readings, busy):
    log = SimpleNamespace(facts={"cores": readings})
    assert utilization(log, [Segment(None, 5, 25, "steps", "PyTorch")]) == busy
