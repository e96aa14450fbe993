"""The threads of the recorder and of the frameworks' profilers, which must take no signal.

A program may block one in order to poll for it. It would then kill by way of any other thread.
"""

from __future__ import annotations

import signal
from _thread import start_new_thread
from contextlib import contextmanager

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator


@contextmanager
def without_signals() -> Iterator[None]:
    """A thread that starts meanwhile inherits that. A crash is still reported."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    crashes = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT}
    theirs = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - crashes)
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, theirs)


def start(run: Callable[[], None]) -> None:
    with without_signals():
        start_new_thread(run, ())
