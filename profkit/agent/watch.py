"""A thread that notices when a recording has gone on too long, or may have grown too large."""

from __future__ import annotations

import mmap
from _thread import start_new_thread
from time import monotonic, sleep

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_TICK_SECONDS = 0.1
# No profiler tells how many events it holds, and saving them takes ten times their memory.
_GROWTH_BYTES = 2**26


class Watch:
    def __init__(self, on_time_up: Callable[[], None], on_growth: Callable[[], None]) -> None:
        self._on_time_up, self._on_growth = on_time_up, on_growth
        self._deadline: float | None = None
        self._running = False

    @property
    def is_due(self) -> bool:
        deadline = self._deadline
        return deadline is not None and monotonic() > deadline

    def allow(self, seconds: float | None) -> None:
        """From now. None is for ever."""
        self._deadline = monotonic() + seconds if seconds else None
        if seconds and not self._running:
            self._running = True
            start_new_thread(self._run, ())

    def close(self) -> None:
        self._running = False

    def _run(self) -> None:
        level = _resident_bytes()
        while self._running:
            sleep(_TICK_SECONDS)
            if self.is_due:
                self._on_time_up()
            elif self._deadline is not None and _resident_bytes() > level + _GROWTH_BYTES:
                self._on_growth()
                level = _resident_bytes()


def _resident_bytes() -> int:
    try:
        with open("/proc/self/statm", "rb") as file:
            return int(file.read().split()[1]) * mmap.PAGESIZE
    except OSError:
        return 0
