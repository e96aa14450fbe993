"""How busy the cores are that this process may use, whoever uses them."""

from __future__ import annotations

import os

_IDLE = slice(3, 5)  # idle, and waiting for a disk
_COUNTED = 8  # the later columns are part of these


def core_ticks() -> tuple[int, int] | None:
    """The kernel's idle and total ticks so far. Only Linux tells."""
    try:
        with open("/proc/stat", "rb") as file:
            rows = [line.split() for line in file if line.startswith(b"cpu")]
    except OSError:
        return None
    ours = {b"cpu%d" % core for core in os.sched_getaffinity(0)}
    ticks = [list(map(int, row[1 : _COUNTED + 1])) for row in rows if row[0] in ours]
    return sum(sum(one[_IDLE]) for one in ticks), sum(map(sum, ticks))
