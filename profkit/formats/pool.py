"""An ordered parallel map over forked workers, with tasks and results in shared memory.

multiprocessing sends both through pipes, which costs a fifth of the time of parsing a trace.
"""

import gc
import mmap
import os
import pickle
import signal
import struct
import sys
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextvars import ContextVar
from itertools import chain, cycle, islice
from typing import Any, Generic, NoReturn, TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")

EVENTS_IN_A_TASK = 2**14
"""Enough that handing a task over costs little, and few enough that it fits a slot."""

_MIN_TASKS = 4  # Fewer tasks are done before workers could start.
_MAX_WORKERS = 16  # One process feeds them all, and it cannot keep more of them busy.
_SLOTS = 3  # A worker holds this many tasks, so that it never waits for its next one.
_SLOT_BYTES = 2**25  # This is generous, since only the pages that are touched take memory.
_DONE, _FAILED = b"d", b"f"
_HEAD, _VIEW = struct.Struct("cq"), b"v"  # No pickle starts with this mark.

KILLED: int = getattr(signal, "SIGKILL", signal.SIGTERM)
"""The signal that ends a process for certain. Windows has no SIGKILL."""

allowance = ContextVar("allowance", default=_MAX_WORKERS)
"""The most workers that a map may start. Ranks that are read side by side share the cores."""


def cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def ordered_map(
    function: Callable[[Task], Result], tasks: Iterable[Task]
) -> Generator[tuple[Task, Result], None, None]:
    """Yield each task with its result, in order. `function` must have no side effects.

    Whatever a worker fails at is done again in this process, so errors are raised from here.
    """
    tasks = iter(tasks)
    first = list(islice(tasks, _MIN_TASKS))
    count = min(cores(), allowance.get(), _MAX_WORKERS)
    # In a program that uses JAX, each fork gets a warning of a deadlock.
    if len(first) < _MIN_TASKS or not hasattr(os, "fork") or "jax" in sys.modules:
        count = 1
    workers: list[_Worker[Task, Result]] = []
    try:
        while count > 1 and len(workers) < count:
            try:
                workers.append(_Worker(function, workers))
            except OSError:  # A limit on processes or memory was met, so use the workers there are.
                break
        if not workers:
            yield from ((task, function(task)) for task in chain(first, tasks))
            return
        waiting: deque[_Worker[Task, Result]] = deque()
        for task, worker in zip(chain(first, tasks), cycle(workers)):
            done = waiting.popleft().collect() if len(waiting) == len(workers) * _SLOTS else None
            worker.submit(task)
            waiting.append(worker)
            if done:
                yield done
        yield from (worker.collect() for worker in waiting)
    finally:
        for worker in workers:
            worker.stop()


class _Worker(Generic[Task, Result]):
    def __init__(
        self, function: Callable[[Task], Result], others: list["_Worker[Task, Result]"]
    ) -> None:
        self._function = function
        self._slots = [mmap.mmap(-1, _SLOT_BYTES) for _ in range(_SLOTS)]
        self._turns = cycle(range(_SLOTS))
        self._pending: deque[tuple[Task, int | None]] = deque()
        orders, self._orders = os.pipe()
        self._answers, answers = os.pipe()
        with warnings.catch_warnings():
            # The warning is about locks that other threads hold. A worker takes none.
            warnings.simplefilter("ignore", DeprecationWarning)
            self._pid = os.fork()
        if not self._pid:
            self._serve(orders, answers, [worker._orders for worker in (*others, self)])
        os.close(orders)
        os.close(answers)

    def _serve(self, orders: int, answers: int, inherited: list[int]) -> NoReturn:
        try:
            for descriptor in inherited:  # Otherwise the parent's death would not end the pipe.
                os.close(descriptor)
            gc.disable()
            while order := os.read(orders, 1):
                slot, answer = self._slots[order[0]], _DONE
                try:
                    _store(self._function(_load(slot)), slot)
                except Exception:
                    answer = _FAILED
                os.write(answers, answer)
        finally:
            os._exit(0)

    def submit(self, task: Task) -> None:
        turn = next(self._turns)
        try:
            _store(task, self._slots[turn])
            os.write(self._orders, bytes([turn]))
        # It is too large for a slot, or the worker was killed.
        except (ValueError, BrokenPipeError):
            self._pending.append((task, None))
        else:
            self._pending.append((task, turn))

    def collect(self) -> tuple[Task, Result]:
        task, turn = self._pending.popleft()
        if turn is not None and os.read(self._answers, 1) == _DONE:
            return task, pickle.loads(self._slots[turn])
        return task, self._function(task)

    def stop(self) -> None:
        os.kill(self._pid, KILLED)
        os.waitpid(self._pid, 0)
        os.close(self._orders)
        os.close(self._answers)
        for slot in self._slots:
            slot.close()


def _store(value: object, slot: mmap.mmap) -> None:
    """A memoryview is stored as it is, so that the worker can read it without a copy."""
    slot.seek(0)
    if isinstance(value, memoryview):
        slot.write(_HEAD.pack(_VIEW, value.nbytes))
        slot.write(value)
    else:
        pickle.dump(value, slot, pickle.HIGHEST_PROTOCOL)


def _load(slot: mmap.mmap) -> Any:
    mark, size = _HEAD.unpack_from(slot)
    return memoryview(slot)[_HEAD.size :][:size] if mark == _VIEW else pickle.loads(slot)
