"""One process's recording, and what the framework hooks tell it."""

from __future__ import annotations

import os
import sys
from time import monotonic_ns, time_ns

from profkit.agent import spans
from profkit.agent.home import Home, hide_handlers, hold_endings, release_endings
from profkit.agent.imports import after_import
from profkit.agent.journal import JOURNAL_SUFFIX, Journal, say
from profkit.agent.options import AUTO, CALL, OPTIMIZER
from profkit.agent.profilers import Profilers
from profkit.agent.schedule import Schedule
from profkit.agent.watch import Watch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from profkit.agent.options import Options
    from profkit.agent.probes import Calls, HostMemory
    from profkit.agent.profilers import Hook

_HOOKS = {"torch": "torch_hook", "paddle": "paddle_hook"}
_OWN_PYTHON_TRACER = "PyTorch"
# While no profiler runs, spans are only wanted if they are still open when one starts.
_IDLE_BYTES, _LOADER_WORKER_BYTES = 2**22, 2**25
_STEPLESS_BYTES = 2**24

current: Session | None = None
_attached: dict[str, Hook] = {}


class Session:
    """`on_signal` runs after SIGTERM has closed the recording, before the process dies."""

    def __init__(
        self, folder: str, options: Options, on_signal: Callable[[], None] | None = None
    ) -> None:
        global current
        current = self
        self.folder, self.options, self.pid = folder, options, os.getpid()
        self.on_signal, self.has_optimizer = on_signal, False
        self._calls: Calls | None = None
        self._memory: HostMemory | None = None
        self._refuses_profilers = self._saw_model = False
        self.home = Home(self._terminate)
        self.home.catch_endings(on_signal is not None)
        path = os.path.join(folder, f"{self.pid}-{monotonic_ns()}{JOURNAL_SUFFIX}")
        facts = {"pid": self.pid, "parent": os.getppid(), "start": monotonic_ns()}
        facts["wall_clock"] = time_ns() - monotonic_ns()
        self.journal = Journal(path, self._mute, process=facts, options=vars(options))
        self._watch = Watch(
            lambda: self._interrupt(self._time_up), lambda: self._interrupt(self._weigh)
        )
        self.profilers = Profilers(
            options, self.journal, self.home.run, self._follow_profilers, self._watch
        )
        self.schedule = Schedule(options, self.journal, self.profilers)
        self.profilers.note_rank()
        spans.journal, spans.on_step = self.journal, lambda: self.called(CALL, 0)
        after_import("asyncio", _follow_tasks)

    def start(self) -> None:
        self._start_probes()
        for name in _HOOKS:
            after_import(name, _framework_imported)

    def continue_in_child(self) -> None:
        """After a fork. A child's profiler waits for a model or a step: most are only helpers."""
        self.home.close()
        for hook in self.profilers.running:
            hook.drop_after_fork()
        self._close_probes()
        child = Session(self.folder, self.options)
        child.journal.note(forked=True, lazily=True)
        child._refuses_profilers = self._refuses_profilers
        child.profilers.available = self.profilers.available
        child._start_probes()

    def close(self) -> None:
        global current
        if current is not self or os.getpid() != self.pid:
            return
        with self.home:
            self._close_probes()
            current = spans.journal = spans.on_step = None
            self.schedule.close()
            self.journal.note(closed=monotonic_ns(), lazily=True)
            self.profilers.stop("exit")
            self._watch.close()
        self.home.close()

    def add_framework(self, hook: Hook) -> None:
        if self.options.device == "gpu" and not hook.has_gpu():
            self.journal.note(no_gpu=hook.NAME)
            raise SystemExit(2)
        if self._refuses_profilers:
            return
        if self._calls and hook.NAME == _OWN_PYTHON_TRACER:
            self._calls.close()
        with self.home:
            self.profilers.all_threads |= not self.home.is_here()
            self.profilers.available.append(hook)
            self.schedule.begin()

    def step_aside(self, framework: str) -> None:
        """Two profilers cannot run at once, and the program's own comes first."""
        with self.home:
            self.schedule.settle()
        if self.profilers.available and not self.schedule.done:
            say(f"the program runs {framework}'s profiler itself, so only spans are recorded")
            self.journal.note(stepped_aside=framework)
        self._leave_frameworks()

    def become_loader_worker(self) -> None:
        self._leave_frameworks()
        self.journal.note(loader_worker=True, lazily=True)
        self.journal.limit, spans.on_step = _LOADER_WORKER_BYTES, None

    def gpu_started(self) -> None:
        if self.options.device != "cpu":
            with self.home:
                self.profilers.restart()

    def model_begins(self) -> None:
        if not self._saw_model:
            self._saw_model = True
            with self.home:
                self._find_the_work()
            self.journal.note(first_model_call=monotonic_ns(), lazily=True)

    def called(self, source: int, key: int) -> None:
        time = monotonic_ns()
        self.has_optimizer |= source == OPTIMIZER
        if self.profilers.in_capture():
            return
        with self.home:
            if self.schedule.source == AUTO and not self._saw_model:
                self._find_the_work()
            self.schedule.called(source, key, time)
        if self.options.stop and self.schedule.is_final(self.has_optimizer):
            self.close()
            self.home.exit()

    def _find_the_work(self) -> None:
        """It may be in a forked child, or on a thread that the profiler does not follow."""
        if not self.home.is_here() and not self.profilers.all_threads:
            self.profilers.all_threads = True
            self.profilers.restart()
        if not self.profilers.has_run:
            self.schedule.begin()

    def _leave_frameworks(self) -> None:
        with self.home:
            self._refuses_profilers = True
            self.profilers.stop("left", save=False)
            self.profilers.available = []
            if not self.schedule.done:
                self.journal.limit, spans.journal = None, self.journal

    def _interrupt(self, action: Callable[[], None]) -> None:
        with self.home:
            self.home.run(lambda: None if self.profilers.in_capture() else action())

    def _time_up(self) -> None:
        if self._watch.is_due:
            self.schedule.time_up()

    def _weigh(self) -> None:
        """Memory has grown with no step in sight. Saving the events shows if they are the cause."""
        if self.schedule.source == AUTO and not self._saw_model:
            self.profilers.restart()
            if self.profilers.saved_bytes > _STEPLESS_BYTES:
                self.schedule.pause("size")

    def _follow_profilers(self) -> None:
        self.home.catch_endings(bool(self.profilers.running or self.on_signal))
        if current is self and self.profilers.running:
            self.journal.limit, spans.journal = None, self.journal
        elif self.profilers.has_run:
            self.journal.limit = self.journal.size + _IDLE_BYTES

    def _mute(self) -> None:
        if spans.journal is self.journal:
            spans.journal = None
            self.journal.note(muted=monotonic_ns())

    def _terminate(self) -> None:
        self.close()
        if self.on_signal:
            self.on_signal()

    def _start_probes(self) -> None:
        if self.options.host_memory or self.options.stacks:
            from profkit.agent import probes

            if self.options.host_memory:
                self._memory = probes.HostMemory()
                self.journal.sample = self._memory.sample
            if self.options.stacks:
                self._calls = probes.Calls()

    def _close_probes(self) -> None:
        self.journal.sample = None
        for probe in (self._calls, self._memory):
            if probe:
                probe.close()


def _follow_tasks(asyncio: Any) -> None:
    # Until Python 3.14 asyncio keeps a dict of running tasks, which is quicker to test than to ask.
    spans.in_tasks = sys.version_info >= (3, 14) or asyncio.tasks._current_tasks


def _framework_imported(framework: Any) -> None:
    name = framework.__name__
    if current and name not in _attached:
        module = f"profkit.agent.{_HOOKS[name]}"
        try:
            __import__(module)
            sys.modules[module].attach()
        except Exception as error:  # another package of that name, or a release that is too old
            say(f"cannot record {name}: {error}")
            return
        _attached[name] = sys.modules[module]
    if current:
        current.add_framework(_attached[name])


def _after_fork() -> None:
    try:
        if current:
            current.continue_in_child()
    finally:
        release_endings()


def _close() -> None:
    if current:
        current.close()


def _exit(status: int, really: Callable[[int], None] = os._exit) -> None:
    try:
        _close()
    finally:
        really(status)


def _hook_the_process() -> None:
    import atexit

    atexit.register(_close)
    hide_handlers()
    os._exit = _exit  # type: ignore[assignment]  # which is how multiprocessing's children end
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=hold_endings, after_in_parent=release_endings, after_in_child=_after_fork
        )


_hook_the_process()
