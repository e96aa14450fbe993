"""A thread that notices when a recording has gone on too long, or may have grown too large."""

from __future__ import annotations

import mmap
from time import monotonic, sleep

from profkit.agent import threads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_TICK_SECONDS = 0.1
# No profiler tells how many events it holds, and saving them takes ten times their memory.
_GROWTH_BYTES, _OVERDUE_BYTES = 2**26, 2**28


class Watch:
    """It only calls `knock`, and does so at every tick for as long as something is overdue."""

    def __init__(self, knock: Callable[[], None]) -> None:
        self._knock = knock
        self._deadline: float | None = None
        self._overdue_at: int | None = None  # the memory in use at that moment
        self._running = False
        self.has_grown = False

    @property
    def has_deadline(self) -> bool:
        return self._deadline is not None

    @property
    def is_due(self) -> bool:
        deadline = self._deadline
        return deadline is not None and monotonic() > deadline

    @property
    def is_urgent(self) -> bool:
        """Whether a profiler that is waiting for a good point to stop has grown too much."""
        level = self._overdue_at
        return level is not None and _resident_bytes() > level + _OVERDUE_BYTES

    def allow(self, seconds: float | None) -> None:
        """From now. None is for ever."""
        self._deadline = monotonic() + seconds if seconds else None
        if seconds:
            self._start()

    def insist(self, is_overdue: bool) -> None:
        if not is_overdue:
            self._overdue_at = None
        elif self._overdue_at is None:
            self._overdue_at = _resident_bytes()
            self._start()

    def close(self) -> None:
        self._running = False

    def _start(self) -> None:
        if not self._running:
            self._running = True
            threads.start(self._run)

    def _run(self) -> None:
        level = _resident_bytes()
        while self._running:
            sleep(_TICK_SECONDS)
            if self.has_deadline and (now := _resident_bytes()) > level + _GROWTH_BYTES:
                level, self.has_grown = now, True
                self._knock()
            elif self.is_due or self._overdue_at is not None:
                self._knock()


def _resident_bytes() -> int:
    try:
        with open("/proc/self/statm", "rb") as file:
            return int(file.read().split()[1]) * mmap.PAGESIZE
    except OSError:
        return 0
