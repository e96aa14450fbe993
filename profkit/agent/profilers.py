"""Start and stop the frameworks' own profilers. Each stretch of recording is one file."""

from __future__ import annotations

import os
import sys
from itertools import count
from time import monotonic_ns

from profkit.agent.home import undisturbed
from profkit.agent.journal import say

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import BinaryIO, Protocol

    from profkit.agent.journal import Journal
    from profkit.agent.options import Options
    from profkit.agent.watch import Watch

    class Hook(Protocol):
        """What a module such as `torch_hook` provides."""

        NAME: str
        SUFFIX: str

        def attach(self) -> None: ...
        def has_gpu(self) -> bool: ...
        def in_capture(self) -> bool: ...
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
        watch: Watch,
    ) -> None:
        self._options, self._journal, self._at_home = options, journal, at_home
        self._on_change, self._watch = on_change, watch
        self._files, self._tick_numbers = 0, count()
        self._rank: tuple[int, int] | None = None
        self._live: BinaryIO | None = None
        self.available: list[Hook] = []
        self.running: dict[Hook, str] = {}  # with the file that each will write
        self.saved_bytes = 0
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
        self._watch.allow(None)
        if self.running:
            self._at_home(lambda: undisturbed(lambda: self._stop(reason, save)))

    def restart(self) -> None:
        """Go on in a new file, with the devices and threads that are in use now."""
        if self.running:
            self._at_home(lambda: undisturbed(lambda: self._stop("restart", True)))
            self._at_home(self._start)

    def extend(self, patience: float | None) -> None:
        """The program is making progress: compare clocks, and put the cap off."""
        self._compare_clocks()
        self.note_rank()
        self._watch.allow(patience if self.running else None)

    def in_capture(self) -> bool:
        """Stopping waits for the GPU, which would break a graph that is being captured."""
        return any(hook.in_capture() for hook in self.running)

    def note_rank(self) -> None:
        stated = (tuple(os.environ.get(key, "") for key in keys) for keys in _RANK_VARIABLES)
        known = [hook.rank() for hook in self.available] + [self._rank]
        known += [(int(a), int(b)) for a, b in stated if a.isdecimal() and b.isdecimal()]
        if (rank := next(filter(None, known), None)) != self._rank:
            self._rank = rank
            self._journal.note(rank=rank, lazily=True)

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
            path = os.path.join(os.path.dirname(self._journal.path), name)
            try:
                hook.stop(path if save else None)
                self.saved_bytes += os.path.getsize(path) if save else 0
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
