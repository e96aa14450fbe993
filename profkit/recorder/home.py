"""The thread that started the recording, and the signals that reach it.

PyTorch's profiler belongs to the thread that started it, so other threads ask that one to act.
"""

from __future__ import annotations

import os
import signal
from _thread import RLock, allocate_lock, get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_ENDINGS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_KNOCK = getattr(signal, "SIGURG", None)  # ignored by default, and next to nobody uses it
_KNOCK_SECONDS = 0.2
_masks: dict[int, set[int]] = {}  # by thread


class Home:
    """As a context manager, a lock that also holds SIGTERM off until it is released."""

    def __init__(self, on_ending: Callable[[], None]) -> None:
        self._thread, self._lock, self._on_ending = get_ident(), RLock(), on_ending
        self._depth = self._ending = 0
        self._requests: list[Callable[[], None]] = []
        self._handlers: dict[int, Callable[[int, object], None]] = {}
        if _KNOCK:
            self._handle(_KNOCK, self._answer)

    def __enter__(self) -> None:
        self._lock.acquire()
        self._depth += 1

    def __exit__(self, *error: object) -> None:
        self._depth -= 1
        ending = 0 if self._depth else self._ending
        self._lock.release()
        if ending:
            self._ending = 0
            os.kill(os.getpid(), ending)

    def is_here(self) -> bool:
        return get_ident() == self._thread

    def run(self, action: Callable[[], None]) -> None:
        """Run `action` at home, and wait for it. Where no signal can ask, it runs here."""
        if self.is_here() or not self._listens():
            action()
            return
        finished = allocate_lock()
        finished.acquire()

        def request() -> None:
            try:
                action()
            finally:
                finished.release()

        self._requests.append(request)
        while True:  # a signal that comes just before a blocking call does not wake it
            self._knock()
            if finished.acquire(timeout=_KNOCK_SECONDS):
                return

    def exit(self) -> None:
        """End the program as `sys.exit` in its main thread would."""
        if not self.is_here() and self._listens():
            self._requests.append(_leave)
            self._knock()
        _leave()

    def catch_endings(self, wanted: bool) -> None:
        """Only while there is something to save: a handler in Python is less sure to end a
        process than none, and spans are in the journal already."""
        for number in _ENDINGS:
            if wanted:
                self._handle(number, self._end)
            else:
                self._give_back(number)

    def close(self) -> None:
        for number in list(self._handlers):
            self._give_back(number)

    def _give_back(self, number: int) -> None:
        if number in self._handlers and signal.getsignal(number) == self._handlers[number]:
            try:
                signal.signal(number, signal.SIG_DFL)
            except ValueError:  # not the main thread
                return

    def _handle(self, number: int, handler: Callable[[int, object], None]) -> None:
        if signal.getsignal(number) == signal.SIG_DFL:
            try:
                signal.signal(number, handler)
            except ValueError:  # not the main thread
                return
            self._handlers[number] = handler

    def _listens(self) -> bool:
        return _KNOCK in self._handlers and signal.getsignal(_KNOCK) == self._handlers[_KNOCK]

    def _knock(self) -> None:
        assert _KNOCK
        signal.pthread_kill(self._thread, _KNOCK)

    def _answer(self, number: int, frame: object) -> None:
        while self._requests:
            self._requests.pop(0)()

    def _end(self, number: int, frame: object) -> None:
        if signal.getsignal(number) != self._end:
            return  # the program's own handler has called the one that it replaced
        if self._depth:
            self._ending = number
            return
        try:
            self._on_ending()
        finally:
            signal.signal(number, signal.SIG_DFL)
            os.kill(os.getpid(), number)


def hold_endings() -> None:
    """For a fork. A new child forgets a signal whose Python handler has not run yet, and a pool
    that has just sent it SIGTERM would wait for ever."""
    _masks[get_ident()] = signal.pthread_sigmask(signal.SIG_BLOCK, _ENDINGS)


def release_endings() -> None:
    if (mask := _masks.pop(get_ident(), None)) is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _leave() -> None:
    raise SystemExit(0)
