"""One process's recording, and what the framework hooks tell it."""

from __future__ import annotations

import os
import sys
from time import monotonic_ns, time_ns

from profkit.agent import home, spans
from profkit.agent.home import Home, hide_handlers, hold_endings, release_endings
from profkit.agent.imports import after_import
from profkit.agent.journal import JOURNAL_SUFFIX, Journal, say
from profkit.agent.options import AUTO, CALL, OPTIMIZER
from profkit.agent.profilers import Profilers
from profkit.agent.schedule import Schedule

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from profkit.agent.options import Options
    from profkit.agent.probes import Calls, HostMemory
    from profkit.agent.profilers import Profiler

_HOOKS = {
    "torch": "torch_hook",
    "paddle": "paddle_hook",
    "jax": "jax_hook",
    "onnxruntime": "onnx_hook",
}
_JOIN_WHEN_USED = ("jax", "onnxruntime")  # libraries import these for programs that run neither
_OWN_PYTHON_TRACER = "PyTorch"
# While no profiler runs, spans are only wanted if they are still open when one starts.
_IDLE_BYTES, _LOADER_WORKER_BYTES = 2**22, 2**25

current: Session | None = None
_attached: dict[str, Profiler] = {}


class Session:
    """`on_signal` runs after SIGTERM has closed the recording, before the process dies."""

    def __init__(
        self, folder: str, options: Options, on_signal: Callable[[], None] | None = None
    ) -> None:
        global current
        self.folder, self.options, self.pid = folder, options, os.getpid()
        self.on_signal, self.has_optimizer = on_signal, False
        self._calls: Calls | None = None
        self._memory: HostMemory | None = None
        self._refuses_profilers = self._has_asked = self._is_fork = self._is_steering = False
        self._joined: set[Profiler] = set()
        self._model_track = 0  # of the thread that called the model last
        self.home = Home(self._answer, self._terminate)
        path = os.path.join(folder, f"{self.pid}-{monotonic_ns()}{JOURNAL_SUFFIX}")
        facts = {"pid": self.pid, "parent": os.getppid(), "start": monotonic_ns()}
        facts["wall_clock"] = time_ns() - monotonic_ns()
        self.journal = Journal(path, self._mute, process=facts, options=vars(options))
        self.profilers = Profilers(options, self.journal, self.home, self._follow_profilers)
        self.schedule = Schedule(options, self.journal, self.profilers, self.home.knock)
        self.profilers.note_rank()
        self._inherited_rank = self.profilers.rank
        current = self
        self.home.catch_endings(on_signal is not None)
        spans.journal, spans.on_step = self.journal, self._end_a_step
        after_import("asyncio", _follow_tasks)

    def start(self) -> None:
        self._start_probes()
        for name in _HOOKS:
            after_import(name, _framework_imported)

    def continue_in_child(self) -> None:
        """After a fork. A child's profiler waits for a model or a step: most are only helpers."""
        self.home.close()
        self._close_probes()
        child = Session(self.folder, self.options)
        child.journal.note(forked=True, lazily=True)
        child._refuses_profilers, child.has_optimizer = self._refuses_profilers, self.has_optimizer
        child.profilers.available, child._joined = self.profilers.available, self._joined
        child.profilers.note_rank()
        child._is_fork, child._inherited_rank = True, child.profilers.rank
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
            self.profilers.close("steps" if self.schedule.done else "exit")
        self.home.ask(lambda: not self.profilers.running)
        self.home.close()

    @property
    def wants_events(self) -> bool:
        """Whether a profiler may still be needed in this process."""
        return not (self._refuses_profilers or self.schedule.done)

    def join(self, profiler: Profiler) -> None:
        """Record this framework too, from now on."""
        if profiler in self._joined:
            return
        self._joined.add(profiler)
        if self.options.device == "gpu" and not profiler.has_gpu():
            self.journal.note(no_gpu=profiler.NAME)
            raise SystemExit(2)
        if self._refuses_profilers:
            return
        if self._calls and profiler.NAME == _OWN_PYTHON_TRACER:
            self._calls.close()
        with self.home:
            self.profilers.all_threads |= not self.home.is_here()
            self.profilers.available.append(profiler)
            self.schedule.wants_start = True
        self.steer()

    def step_aside(self, framework: str) -> None:
        """Two profilers cannot run at once, and the program's own comes first."""
        with self.home:
            self.schedule.settle()
        self._steer_at_home()
        if self.profilers.available and (self.profilers.running or not self.schedule.done):
            self.journal.note(stepped_aside=framework)
            self.schedule.done = False
        self._leave_frameworks()

    def become_loader_worker(self) -> None:
        self._leave_frameworks()
        self.journal.note(loader_worker=True, lazily=True)
        self.journal.limit, spans.on_step = _LOADER_WORKER_BYTES, None

    def model_begins(self) -> None:
        if not self.schedule.saw_model:
            with self.home:
                self.schedule.saw_model = True
                self.schedule.wants_start |= self.schedule.source == AUTO
                self._follow_this_thread()
            self._steer_at_home()
            self.journal.note(first_model_call=monotonic_ns(), lazily=True)
        else:
            self.steer()
        if not self.schedule.done and self.journal.size:
            self._model_track = self.journal.thread_track()
        if self.profilers.running:
            from profkit.agent import layer_hook

            layer_hook.watch_this_thread()
        self._end_if_asked()

    def prompt_begins(self) -> None:
        with self.home:
            self._follow_this_thread()
        self.schedule.prompt_begins(self._steer_at_home)
        self.journal.note(prompt=monotonic_ns())

    def called(self, source: int, key: int) -> None:
        time = monotonic_ns()
        is_borrowed = in_backward()  # which may run on a thread of the framework's
        self.has_optimizer |= source == OPTIMIZER
        with self.home:
            if self.schedule.counts(source):
                self.schedule.wants_start |= not self.profilers.has_run
                if not is_borrowed:
                    self._follow_this_thread()
                track = (is_borrowed and self._model_track) or self.journal.thread_track()
                self.schedule.called(source, key, time, track)
        if is_borrowed:
            self.steer()
        else:
            self._steer_at_home()
            self._end_if_asked()

    def steer(self) -> None:
        """Start or stop the profilers, if that is due and this is a safe point for it."""
        if self.schedule.is_behind:
            with self.home:
                # Another thread may have closed the recording, and a start may call a hook.
                if current is self and not self._is_steering:
                    self._is_steering = True
                    try:
                        self.schedule.steer()
                    finally:
                        self._is_steering = False

    def _end_a_step(self) -> None:
        home.shielded(lambda: self.called(CALL, 0))

    def _steer_at_home(self) -> None:
        """Home gets one short wait to give up a profiler that only it can stop."""
        self.steer()
        if not self.profilers.is_ours and self.schedule.is_behind and not self._has_asked:
            self._has_asked = True
            self.home.ask(lambda: self.profilers.is_ours)
            self._has_asked = not self.profilers.is_ours
            self.steer()

    def _answer(self) -> None:
        if current is self:
            self.steer()
        else:  # another thread has closed the recording
            with self.home:
                self.profilers.close("exit")

    def _follow_this_thread(self) -> None:
        self.profilers.all_threads |= not self.home.is_here()

    def _end_if_asked(self) -> None:
        is_over = self.options.stop and self.schedule.is_final(self.has_optimizer)
        if is_over and not self.profilers.running and not self._is_helper():
            self.close()
            say("the steps are recorded, so --stop ends the program")
            self.home.exit()

    def _is_helper(self) -> bool:
        """A child that is no rank of its own may owe its parent a result, as in a pool."""
        has_parent = getattr(sys.modules.get("multiprocessing"), "parent_process", bool)()
        return bool(self._is_fork or has_parent) and self.profilers.rank == self._inherited_rank

    def _leave_frameworks(self) -> None:
        with self.home:
            self._refuses_profilers = True
            self.profilers.available = []
            if not self.schedule.done:
                self.journal.limit, spans.journal = None, self.journal
        self._steer_at_home()

    def _follow_profilers(self) -> None:
        from profkit.agent import layer_hook  # which a program without a framework does not need

        layer_hook.follow(self.journal, bool(self.profilers.running))
        self.home.catch_endings(bool(self.profilers.running or self.on_signal))
        if current is self and self.profilers.running:
            self.journal.limit, spans.journal = None, self.journal
        elif self.profilers.has_run and self.profilers.available:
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


def in_backward() -> bool:
    return any(profiler.in_backward() for profiler in list(_attached.values()))


def _follow_tasks(asyncio: Any) -> None:
    # Until Python 3.14 asyncio keeps a dict of running tasks, which is quicker to test than to ask.
    spans.in_tasks = sys.version_info >= (3, 14) or asyncio.tasks._current_tasks


def _framework_imported(framework: Any) -> None:
    name = framework.__name__
    if current and name not in _attached:
        module = f"profkit.agent.{_HOOKS[name]}"
        try:
            __import__(module)
            _attached[name] = sys.modules[module].attach()
        except Exception as error:  # another package of that name, or a release that is too old
            home.raise_if_theirs(error)
            say(f"cannot record {name}: {error}")
            return
    if current and name not in _JOIN_WHEN_USED:
        current.join(_attached[name])


def _after_fork() -> None:
    try:
        for profiler in _attached.values():
            profiler.after_fork()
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
