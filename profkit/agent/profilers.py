"""Start and stop the frameworks' own profilers. Each stretch of recording is one file.

This is the only place that does either, and it first asks the framework's module whether the
calling thread is at a safe point. If it is not, nothing happens, and the caller tries again later.
"""

from __future__ import annotations

import os
import sys
from _thread import get_ident, get_native_id
from functools import partial
from itertools import count
from time import monotonic_ns

from profkit.agent.cores import core_ticks
from profkit.agent.home import raise_if_theirs, undisturbed
from profkit.agent.journal import say
from profkit.agent.options import Options
from profkit.agent.threads import without_signals

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import BinaryIO, Protocol

    from profkit.agent.home import Home
    from profkit.agent.journal import Journal

    class Profiler(Protocol):
        """What a module such as `torch_profiler` provides."""

        NAME: str
        SUFFIX: str
        IS_BOUND: bool
        """Whether it records only the thread that starts it, unless it is asked for all."""

        def has_gpu(self) -> bool: ...
        def used_gpu(self) -> bool: ...
        def in_backward(self) -> bool: ...
        def obstacle(self, options: Options, is_stepping: bool, all_threads: bool) -> str | None:
            """Why it must not start here and now: a key of `OBSTACLES`."""

        def start(self, options: Options, all_threads: bool) -> None: ...
        def can_stop(self, to_resume: bool, is_urgent: bool) -> bool: ...
        def stop(self, path: str | None) -> None: ...
        def drop(self) -> bool:
            """Forget the events without a proper stop. False if it must be done again later."""

        def after_fork(self) -> None:
            """In the child, whether or not it was running."""

        def tick(self, name: str) -> tuple[int, int]: ...
        def rank(self) -> tuple[int, int] | None: ...


OBSTACLES = {
    "busy": "every step ended inside a backward pass or a graph capture",
    "driver": "it would have started the GPU before the program did; for a program that runs on "
    "the CPU, set CUDA_VISIBLE_DEVICES to nothing and give --device cpu",
    "forked": "this process was forked from one whose profiler it cannot take over",
    "open": "the steps lay inside a range that cannot bear a start, such as one in native code",
    "spent": "a session is recorded only from its start and only once, so it must be made during "
    "the recording; if profkit.step() ends the steps, give --step-on call",
    "theirs": "the program's own profiler was running",
    "threads": "the steps ran on another thread, which this release cannot follow",
    "unused": "this GPU build would have taken memory on a GPU that the program had not used",
}
"""Why a profiler did not run, as the user is told."""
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


def _can_pause(profiler: Profiler) -> bool:
    return getattr(profiler, "CAN_PAUSE", True)


class Profilers:
    def __init__(
        self, options: Options, journal: Journal, home: Home, on_change: Callable[[], None]
    ) -> None:
        self._options, self._journal, self._home = options, journal, home
        self._on_change = on_change
        self._files, self._tick_numbers = 0, count()
        self.rank: tuple[int, int] | None = None
        self._live: BinaryIO | None = None
        self._owner: int | None = None  # the thread that a running profiler is bound to
        self._obstacles: dict[Profiler, str | None] = {}
        self.available: list[Profiler] = []
        self.running: dict[Profiler, str] = {}  # with the file that each will write
        self.saved_bytes = 0
        self.all_threads = False

    @property
    def has_run(self) -> bool:
        return self._files > 0

    @property
    def has_idle(self) -> bool:
        return any(one not in self.running for one in self.available)

    @property
    def can_pause(self) -> bool:
        """Whether any that runs could start again after a stop."""
        return any(map(_can_pause, self.running))

    @property
    def can_resume(self) -> bool:
        return all(one in self.running or _can_pause(one) for one in self.available)

    @property
    def is_unwanted(self) -> bool:
        return bool(self.running) and not self.available

    @property
    def is_ours(self) -> bool:
        """Whether this thread may act on the profilers that run."""
        return self._owner in (None, get_ident())

    @property
    def misses_threads(self) -> bool:
        return self.all_threads and self._owner is not None

    def start(self, is_stepping: bool) -> bool:
        """Says whether any has started."""
        before = len(self.running)
        for one in [one for one in self.available if one not in self.running]:
            try:
                self._start_if_safe(one, is_stepping)
            except Exception as error:  # such as a release whose insides have changed
                raise_if_theirs(error)
                self.available.remove(one)
                say(f"{one.NAME}'s profiler did not start: {error}")
        if started := len(self.running) > before:
            self._note_cores()
            self.compare_clocks()
            self._on_change()
        return started

    def stop(self, reason: str, *, to_resume: bool = False, is_urgent: bool = False) -> bool:
        """Says whether they have stopped. One that could not resume goes on instead."""
        is_pause = to_resume and not self.is_unwanted
        chosen = [one for one in self.running if _can_pause(one) or not is_pause]
        if self.is_ours and all(one.can_stop(to_resume, is_urgent) for one in chosen):
            undisturbed(partial(self._stop, reason, chosen))
        elif self.is_ours and self.is_unwanted:
            for one in [one for one in self.running if one.drop()]:
                self._journal.note(ended=[self.running.pop(one), "dropped", monotonic_ns()])
            self._after_stop()
        return not any(one in self.running for one in chosen)

    def close(self, reason: str) -> None:
        """Stop wherever the program is, since there will be no later chance."""
        if self.running and self.is_ours:
            undisturbed(partial(self._stop, reason, list(self.running)))

    def compare_clocks(self) -> None:
        self.note_rank()
        if self.is_ours:
            for one in list(self.running):
                name = f"{TICK}{next(self._tick_numbers)}"
                ticks = [one.tick(name) for _ in range(_TICKS)]
                self._journal.note(ticks=[name, ticks], ticked_on=[name, get_native_id()])

    def note_rank(self) -> None:
        stated = (tuple(os.environ.get(key, "") for key in keys) for keys in _RANK_VARIABLES)
        known = [one.rank() for one in self.available] + [self.rank]
        known += [(int(a), int(b)) for a, b in stated if a.isdecimal() and b.isdecimal()]
        if (rank := next(filter(None, known), None)) != self.rank:
            self.rank = rank
            self._journal.note(rank=rank, lazily=True)

    def _note_cores(self) -> None:
        self._journal.note(cores=[monotonic_ns(), core_ticks()])

    def _start_if_safe(self, profiler: Profiler, is_stepping: bool) -> None:
        obstacle = profiler.obstacle(self._options, is_stepping, self.all_threads)
        if profiler.IS_BOUND and not self.all_threads and not self._home.is_here():
            obstacle = obstacle or "busy"  # nothing could ask this thread to stop it
        known = self._obstacles.get(profiler)
        if obstacle != known and not (known and obstacle == "busy"):  # which soon passes
            self._obstacles[profiler] = obstacle
            self._journal.note(held_back=[profiler.NAME, obstacle, monotonic_ns()])
        if not obstacle:
            undisturbed(partial(self._start, profiler))

    def _start(self, profiler: Profiler) -> None:
        path = f"{os.path.splitext(self._journal.path)[0]}.{self._files}{profiler.SUFFIX}"
        self._files += 1
        self._hold_lock()
        with without_signals():
            profiler.start(self._options_of(profiler), self.all_threads)
        if profiler.IS_BOUND and not self.all_threads:
            self._owner = get_ident()
        self.running[profiler] = os.path.basename(path)
        self._journal.note(began=[self.running[profiler], profiler.NAME, monotonic_ns()])

    def _options_of(self, profiler: Profiler) -> Options:
        """Only one profiler can trace a GPU, and a JAX program may load its data with PyTorch."""
        others = (one for one in self.available if one is not profiler)
        if any(one.used_gpu() for one in others) and not profiler.used_gpu():
            return Options(**vars(self._options) | {"device": "cpu"})
        return self._options

    def _stop(self, reason: str, chosen: list[Profiler]) -> None:
        save = not self.is_unwanted
        self.compare_clocks()
        self._note_cores()
        for one in reversed(chosen):
            name = self.running.pop(one)
            self._journal.note(ended=[name, reason if save else "dropped", monotonic_ns()])
            path = os.path.join(os.path.dirname(self._journal.path), name)
            try:
                one.stop(path if save else None)
                self._journal.note(used_gpu=one.used_gpu())
                self.saved_bytes += os.path.getsize(path) if save else 0
            except Exception as error:
                say(f"{one.NAME}'s profiler did not save its trace: {error}")
        self._after_stop()

    def _after_stop(self) -> None:
        if not any(one.IS_BOUND for one in self.running):
            self._owner = None
        if not self.running:
            if self._live:
                self._live.close()
                self._live = None
            self._on_change()

    def _hold_lock(self) -> None:
        """Tells the parent to wait, should a shell between us end before the trace is saved."""
        if self._live is None and sys.platform != "win32":
            import fcntl

            self._live = open(self._journal.path + LIVE_SUFFIX, "wb")  # noqa: SIM115
            fcntl.lockf(self._live, fcntl.LOCK_EX)
