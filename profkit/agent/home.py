"""The thread that started the recording, and the signals that reach it.

PyTorch's profiler belongs to the thread that started it, so other threads ask that one to act.
It may be waiting for them, as it does for autograd's device thread, so none waits for it long.
"""

from __future__ import annotations

import _thread
import os
import signal
import sys
from _thread import RLock, get_ident
from time import monotonic, sleep
from types import FrameType

from profkit.agent.native_signals import handler_address, keeping_action

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_ENDINGS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_KNOCK = getattr(signal, "SIGURG", None)  # ignored by default, and next to nobody uses it
_ANSWER_SECONDS, _POLL_SECONDS = 2.0, 0.005
_masks: dict[int, set[int]] = {}  # by thread
_stand_ins: dict[int, Callable[[int, object], None]] = {}  # what runs in place of SIG_DFL
_ours: dict[int, int | None] = {}  # the address that the system had once a stand-in was set
_get_handler, _set_handler = signal.getsignal, signal.signal


def shielded(action: Callable[[], None]) -> None:
    """Run `action`. Once torch.compile is imported, this keeps it from tracing the recorder."""
    action()


class Home:
    """As a context manager, a lock that also holds SIGTERM off until it is released.

    `on_knock` runs at home, between any two lines of the program, when another thread has asked.
    """

    def __init__(self, on_knock: Callable[[], None], on_ending: Callable[[], None]) -> None:
        self._thread, self._lock = get_ident(), RLock()
        self._on_knock, self._on_ending = on_knock, on_ending
        self._depth = self._ending = 0
        self._is_leaving = False
        if _KNOCK:
            _stand_in(_KNOCK, self._answer)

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

    def knock(self) -> None:
        """A real signal would make a blocking call in native code fail with EINTR. So it is only
        sent to a thread that is waiting in Python's own way, and is simulated otherwise."""
        frame = sys._current_frames().get(self._thread)
        if frame is None or not (number := self._knock_signal()):
            return
        if frame.f_globals.get("__name__") == "threading" or sys.version_info < (3, 10):
            signal.pthread_kill(self._thread, number)
        else:
            _thread.interrupt_main(number)

    def ask(self, is_done: Callable[[], bool]) -> None:
        """Knock until `is_done`, or for a short while. The caller must not hold the lock."""
        due = monotonic() + _ANSWER_SECONDS
        while not is_done() and not self.is_here() and monotonic() < due:
            self.knock()
            sleep(_POLL_SECONDS)
        with self:  # home may be in the midst of it
            return

    def exit(self) -> None:
        """End the program as `sys.exit` in its main thread would."""
        self._is_leaving = not self.is_here()
        if self._is_leaving and (number := self._knock_signal()):
            signal.pthread_kill(self._thread, number)
        raise SystemExit(0)

    def catch_endings(self, wanted: bool) -> None:
        """Only while there is something to save: a handler in Python is less sure to end a
        process than none, and spans are in the journal already."""
        for number in _ENDINGS:
            if wanted:
                _stand_in(number, self._end)
            else:
                _give_back(number)

    def close(self) -> None:
        for number in list(_stand_ins):
            _give_back(number)

    def _knock_signal(self) -> signal.Signals | None:
        """None where there is none, or the program has taken it for itself."""
        return _KNOCK if _KNOCK and _get_handler(_KNOCK) == self._answer else None

    def _answer(self, number: int, frame: object) -> None:
        if self._is_leaving:
            self._is_leaving = False
            raise SystemExit(0)
        if not self._depth:
            shielded(self._on_knock)

    def _end(self, number: int, frame: object) -> None:
        if self._depth:
            self._ending = number
            return
        try:
            shielded(self._save_before_ending)
        finally:
            _set_handler(number, signal.SIG_DFL)
            os.kill(os.getpid(), number)

    def _save_before_ending(self) -> None:
        undisturbed(self._on_ending)


HANDLERS = (Home._answer, Home._end)
"""These run in the midst of any code, compiled code too."""


def undisturbed(action: Callable[[], None]) -> None:
    """Put the program's signal handlers off, since one that raises would lose the trace.

    Ctrl-C's does, and so does a DataLoader's when the job's SIGTERM has killed its workers.
    """
    handlers, came = {}, []
    try:
        for number in range(1, signal.NSIG):
            if callable(_get_as_program(number)):
                handlers[number] = _swap(number, lambda *call: came.append(call))
    except ValueError:  # not the main thread, where alone they run
        pass
    try:
        action()
    finally:
        for number, handler in handlers.items():
            _swap(number, handler)
        for number, frame in came:
            _get_as_program(number)(number, frame)


def raise_if_theirs(error: BaseException) -> None:
    """For code that ignores errors: a signal handler of the program's may have raised this one,
    as for a timeout. A handler is known by its arguments, a signal's number and a frame."""
    from traceback import walk_tb

    # Not the frame that caught it, whose locals would then hold the error, and so the whole stack.
    for frame, _ in list(walk_tb(error.__traceback__))[1:]:
        arguments = frame.f_code.co_varnames[: frame.f_code.co_argcount + 1]
        values = list(map(frame.f_locals.get, arguments))
        kinds = [type(one) for held in values for one in (held if type(held) is tuple else [held])]
        if (int, FrameType) in zip(kinds, kinds[1:]):
            raise error


def _swap(number: int, handler: Any) -> Any:
    return keeping_action(number, lambda: _set_handler(number, handler))


def hide_handlers() -> None:
    """The program sees SIG_DFL in place of ours, since it may act on what it finds there."""
    signal.getsignal, signal.signal = _get_as_program, _set_as_program


def _get_as_program(signalnum: int) -> Any:
    handler = _get_handler(signalnum)
    return signal.SIG_DFL if isinstance(getattr(handler, "__self__", None), Home) else handler


def _set_as_program(signalnum: int, handler: Any) -> Any:
    previous = _get_as_program(signalnum)
    is_default = handler == signal.SIG_DFL
    _set_handler(signalnum, _stand_ins.get(signalnum, handler) if is_default else handler)
    _ours[signalnum] = handler_address(signalnum)
    return previous


def _stand_in(number: int, handler: Callable[[int, object], None]) -> None:
    _stand_ins[number] = handler
    _renew_default(number)


def _give_back(number: int) -> None:
    if _stand_ins.pop(number, None):
        _renew_default(number)


def _renew_default(number: int) -> None:
    is_native = handler_address(number) not in (None, _ours.get(number))
    if _get_as_program(number) == signal.SIG_DFL and not is_native:
        try:
            _set_as_program(number, signal.SIG_DFL)
        except ValueError:  # not the main thread
            return


def hold_endings() -> None:
    """For a fork. A new child forgets a signal whose Python handler has not run yet, and a pool
    that has just sent it SIGTERM would wait for ever."""
    _masks[get_ident()] = signal.pthread_sigmask(signal.SIG_BLOCK, _ENDINGS)


def release_endings() -> None:
    if (mask := _masks.pop(get_ident(), None)) is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
