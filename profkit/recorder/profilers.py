"""Start and stop the frameworks' own profilers. Each stretch of recording is one file."""

from __future__ import annotations

import os
import sys
from _thread import start_new_thread
from itertools import count
from time import monotonic, monotonic_ns, sleep

from profkit.recorder.journal import say

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import BinaryIO, Protocol

    from profkit.recorder.journal import Journal
    from profkit.recorder.options import Options

    class Hook(Protocol):
        """What a module such as `torch_hook` provides."""

        NAME: str
        SUFFIX: str

        def attach(self) -> None: ...
        def has_gpu(self) -> bool: ...
        def start(self, options: Options, all_threads: bool) -> None: ...
        def stop(self, path: str | None) -> None: ...
        def drop_after_fork(self) -> None: ...
        def tick(self, name: str) -> tuple[int, int]: ...
        def rank(self) -> tuple[int, int] | None: ...


TICK = "profkit clock #"
"""Names empty ranges in a framework's trace, whose times the journal also has."""
LIVE_SUFFIX = ".live"

_TICKS = 4  # the first ones run cold
_RANK_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


class Profilers:
    """`at_home` runs a function on the thread that owns the profilers."""

    def __init__(
        self,
        options: Options,
        journal: Journal,
        at_home: Callable[[Callable[[], None]], None],
        on_change: Callable[[], None],
        on_time_up: Callable[[], None],
    ) -> None:
        self._options, self._journal, self._at_home = options, journal, at_home
        self._on_change, self._on_time_up = on_change, on_time_up
        self._files, self._tick_numbers = 0, count()
        self._rank: tuple[int, int] | None = None
        self._live: BinaryIO | None = None
        self._watching = False
        self.available: list[Hook] = []
        self.running: dict[Hook, str] = {}  # with the file that each will write
        self.deadline: float | None = None
        self.all_threads = False

    @property
    def has_run(self) -> bool:
        return self._files > 0

    def start(self, patience: float | None) -> bool:
        if self.available:
            self._at_home(self._start)
        self.extend(patience)
        return bool(self.running)

    def stop(self, reason: str, save: bool = True) -> None:
        self.deadline = None
        if self.running:
            self._at_home(lambda: self._stop(reason, save))

    def restart(self) -> None:
        """Go on in a new file, with the devices and threads that are in use now."""
        if self.running:
            self._at_home(lambda: self._stop("restart", True))
            self._at_home(self._start)

    def extend(self, patience: float | None) -> None:
        """The program is making progress: compare clocks, and put the cap off."""
        self._compare_clocks()
        self.note_rank()
        if patience and self.running:
            self.deadline = monotonic() + patience
            if not self._watching:
                self._watching = True
                start_new_thread(self._watch, ())

    def note_rank(self) -> None:
        stated = (tuple(os.environ.get(key, "") for key in keys) for keys in _RANK_VARIABLES)
        known = [hook.rank() for hook in self.available] + [self._rank]
        known += [(int(a), int(b)) for a, b in stated if a.isdecimal() and b.isdecimal()]
        if (rank := next(filter(None, known), None)) != self._rank:
            self._rank = rank
            self._journal.note(rank=rank, lazily=True)

    def close(self) -> None:
        self._watching = False

    def _watch(self) -> None:
        while self._watching:
            sleep(0.2)
            if self.deadline is not None and monotonic() > self.deadline:
                self._on_time_up()

    def _start(self) -> None:
        for hook in [hook for hook in self.available if hook not in self.running]:
            path = f"{os.path.splitext(self._journal.path)[0]}.{self._files}{hook.SUFFIX}"
            self._files += 1
            try:
                self._hold_lock()
                hook.start(self._options, self.all_threads)
            except Exception as error:
                self.available.remove(hook)
                say(f"{hook.NAME}'s profiler did not start: {error}")
            else:
                self.running[hook] = os.path.basename(path)
                self._journal.note(began=[self.running[hook], hook.NAME, monotonic_ns()])
        self._compare_clocks()
        self._on_change()

    def _stop(self, reason: str, save: bool) -> None:
        self.note_rank()
        self._compare_clocks()
        while self.running:
            hook, name = self.running.popitem()
            self._journal.note(ended=[name, reason if save else "dropped", monotonic_ns()])
            try:
                hook.stop(os.path.join(os.path.dirname(self._journal.path), name) if save else None)
            except Exception as error:
                say(f"{hook.NAME}'s profiler did not save its trace: {error}")
        if self._live:
            self._live.close()
            self._live = None
        self._on_change()

    def _compare_clocks(self) -> None:
        for hook in list(self.running):
            name = f"{TICK}{next(self._tick_numbers)}"
            self._journal.note(ticks=[name, [hook.tick(name) for _ in range(_TICKS)]])

    def _hold_lock(self) -> None:
        """Tells the parent to wait, should a shell between us end before the trace is saved."""
        if self._live is None and sys.platform != "win32":
            import fcntl

            self._live = open(self._journal.path + LIVE_SUFFIX, "wb")  # noqa: SIM115
            fcntl.lockf(self._live, fcntl.LOCK_EX)
