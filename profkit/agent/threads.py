"""The recorder's own threads."""

from __future__ import annotations

import signal
from _thread import start_new_thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def start(run: Callable[[], None]) -> None:
    """The thread takes no signal: one that the program blocks, to poll for it, would kill there."""
    if not hasattr(signal, "pthread_sigmask"):
        start_new_thread(run, ())
        return
    theirs = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        start_new_thread(run, ())
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, theirs)
