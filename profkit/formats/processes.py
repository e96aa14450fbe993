"""Apply a function to each of many files, in a process of its own, as cores and memory allow."""

import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from profkit.formats import pool
from profkit.formats.compression import CODECS
from profkit.formats.folders import Failure

Result = TypeVar("Result")

_PROCESS_BYTES = 2**27  # Python and NumPy take this much before a trace is read.
_EXPANSION = 20  # A compressed trace typically unpacks to this many times its size.
_PROTOBUF_EXPANSION = 6  # Parsed protobuf takes about this many times the size of its file.
_ASSUMED_FREE_BYTES = 2**33  # A small laptop has this much. It counts if the system does not say.
_FREE_SHARE = 0.8  # The rest is left to other programs, and for guesses that were too low.
_CGROUP_LIMITS = ("memory.max", "memory/memory.limit_in_bytes")


class _Running(NamedTuple):
    path: str
    process: Any
    needs: int


def free_memory() -> int:
    """What the machine has to spare, or a container's limit if that is less."""
    amounts = []
    with suppress(AttributeError):  # Windows has no sysconf.
        amounts.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError, IndexError):
        amounts.append(
            1024 * int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0])
        )
    for name in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):
            amounts.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(amounts, default=_ASSUMED_FREE_BYTES)


def memory_needed(path: str) -> int:
    """A generous guess: as much as the trace's plain text, or a few times a protobuf file."""
    if not os.path.isfile(path):
        return _PROCESS_BYTES
    packed = path.endswith(tuple(codec.suffix for codec in CODECS))
    factor = (_EXPANSION if packed else 1) * (
        _PROTOBUF_EXPANSION if ".pb" in os.path.basename(path) else 1
    )
    return _PROCESS_BYTES + os.path.getsize(path) * factor


def each(
    function: Callable[[str], Result], paths: Sequence[str]
) -> Generator[tuple[str, Result | Failure], None, None]:
    """Yield results as they come. A file whose process dies is tried once more, alone."""
    died = []
    at_once = max(min(pool.cores(), len(paths)), 1)
    for path, result in _side_by_side(function, paths, at_once):
        if isinstance(result, Failure):
            died.append(path)
        else:
            yield path, result
    yield from _side_by_side(function, died, 1)


def _side_by_side(
    function: Callable[[str], Result], paths: Sequence[str], at_once: int
) -> Generator[tuple[str, Result | Failure], None, None]:
    context: Any = multiprocessing.get_context("fork" if hasattr(os, "fork") else "spawn")
    budget = int(free_memory() * _FREE_SHARE)
    waiting = deque((path, memory_needed(path)) for path in paths)
    running: dict[Any, _Running] = {}
    try:
        while waiting or running:
            used = sum(one.needs for one in running.values())
            if waiting and (
                not running or (len(running) < at_once and used + waiting[0][1] <= budget)
            ):
                path, needs = waiting.popleft()
                cores = pool.cores() // max(min(at_once, budget // needs), 1)
                answer, reply = context.Pipe(duplex=False)
                process = context.Process(
                    target=_serve, args=(function, path, cores, answer, reply)
                )
                with _signals_held():
                    process.start()
                    running[answer] = _Running(path, process, needs)
                reply.close()
                continue
            for ready in wait(list(running)):
                yield running[ready].path, _collect(ready, running.pop(ready))
    finally:
        for one in running.values():
            one.process.kill()
            one.process.join()


def _mask(how: str) -> None:
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(getattr(signal, how), (signal.SIGINT, signal.SIGTERM))


@contextmanager
def _signals_held() -> Iterator[None]:
    """Python ignores what is raised in the hooks that it runs on a fork, Ctrl-C included."""
    _mask("SIG_BLOCK")
    try:
        yield
    finally:
        _mask("SIG_UNBLOCK")


def _serve(
    function: Callable[[str], object], path: str, cores: int, answer: Connection, reply: Connection
) -> None:
    answer.close()  # Otherwise the parent's death would not end the pipe.
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # The parent reports Ctrl-C.
    _mask("SIG_UNBLOCK")
    pool.allowance.set(cores)
    with suppress(BrokenPipeError):
        reply.send(function(path))


def _collect(answer: Any, one: _Running) -> Any:
    try:
        return answer.recv()
    except (EOFError, OSError):
        one.process.join()
        killed = one.process.exitcode == -pool.KILLED
        cause = "was killed, perhaps for want of memory" if killed else "died"
        return Failure(one.path, f"the process that read it {cause}")
    finally:
        answer.close()
        one.process.join()
