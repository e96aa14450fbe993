"""An ordered parallel map over forked workers, with jobs and results in shared memory.

multiprocessing sends both through pipes, which costs a fifth of the time of parsing a trace.
"""

import gc
import mmap
import os
import pickle
import signal
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextvars import ContextVar
from itertools import chain, cycle, islice
from typing import Generic, NoReturn, TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")

_MIN_JOBS = 4  # fewer are done before workers could start
_MAX_WORKERS = 16  # one process feeds them, and cannot feed more
_SLOTS = 3  # jobs in flight for each worker
_SLOT_BYTES = 2**25  # only the pages that are touched take memory
_DONE, _FAILED = b"d", b"f"

KILLED: int = getattr(signal, "SIGKILL", signal.SIGTERM)
"""The signal that ends a process for certain. Windows has no SIGKILL."""

allowance = ContextVar("allowance", default=_MAX_WORKERS)
"""The most workers that a map may start. Ranks that are read side by side share the cores."""


def cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def ordered_map(
    function: Callable[[Job], Result], jobs: Iterable[Job]
) -> Generator[tuple[Job, Result], None, None]:
    """Yield each job with its result, in order. `function` must have no side effects.

    Whatever a worker fails at is done again in this process, so errors are raised from here.
    """
    jobs = iter(jobs)
    first = list(islice(jobs, _MIN_JOBS))
    count = min(cores(), allowance.get(), _MAX_WORKERS)
    if len(first) < _MIN_JOBS or not hasattr(os, "fork"):
        count = 1
    workers: list[_Worker[Job, Result]] = []
    try:
        while count > 1 and len(workers) < count:
            try:
                workers.append(_Worker(function, workers))
            except OSError:  # a limit on processes or memory: go on with those there are
                break
        if not workers:
            yield from ((job, function(job)) for job in chain(first, jobs))
            return
        waiting: deque[_Worker[Job, Result]] = deque()
        for job, worker in zip(chain(first, jobs), cycle(workers)):
            done = waiting.popleft().collect() if len(waiting) == len(workers) * _SLOTS else None
            worker.submit(job)
            waiting.append(worker)
            if done:
                yield done
        yield from (worker.collect() for worker in waiting)
    finally:
        for worker in workers:
            worker.stop()


class _Worker(Generic[Job, Result]):
    def __init__(
        self, function: Callable[[Job], Result], others: list["_Worker[Job, Result]"]
    ) -> None:
        self._function = function
        self._slots = [mmap.mmap(-1, _SLOT_BYTES) for _ in range(_SLOTS)]
        self._turns = cycle(range(_SLOTS))
        self._pending: deque[tuple[Job, int | None]] = deque()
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
            for descriptor in inherited:  # or the parent's death would not end the pipe
                os.close(descriptor)
            gc.disable()
            while order := os.read(orders, 1):
                slot, answer = self._slots[order[0]], _DONE
                try:
                    _store(self._function(pickle.loads(slot)), slot)
                except Exception:
                    answer = _FAILED
                os.write(answers, answer)
        finally:
            os._exit(0)

    def submit(self, job: Job) -> None:
        turn = next(self._turns)
        try:
            _store(job, self._slots[turn])
            os.write(self._orders, bytes([turn]))
        except (ValueError, BrokenPipeError):  # too large for a slot, or the worker was killed
            self._pending.append((job, None))
        else:
            self._pending.append((job, turn))

    def collect(self) -> tuple[Job, Result]:
        job, turn = self._pending.popleft()
        if turn is not None and os.read(self._answers, 1) == _DONE:
            return job, pickle.loads(self._slots[turn])
        return job, self._function(job)

    def stop(self) -> None:
        os.kill(self._pid, KILLED)
        os.waitpid(self._pid, 0)
        os.close(self._orders)
        os.close(self._answers)
        for slot in self._slots:
            slot.close()


def _store(value: object, slot: mmap.mmap) -> None:
    slot.seek(0)
    pickle.dump(value, slot, pickle.HIGHEST_PROTOCOL)
