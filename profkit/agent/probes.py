"""What is recorded only on request: Python calls and host memory."""

from __future__ import annotations

import os
import sys
import threading
import tracemalloc
from functools import lru_cache
from time import monotonic_ns
from types import FrameType

from profkit.agent import spans
from profkit.agent.journal import CALL, LEVEL, PEAK, RECORD, RETURN

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LEAST_CHANGE_BYTES = 4096  # below this, the recorder would mostly see its own objects


@lru_cache(2**14)
def _frame_name(path: str, line: int, function: str) -> str:
    """As PyTorch spells it, with the path cut down to what an import would say."""
    roots = [root + os.sep for root in sys.path if path.startswith(root + os.sep)]
    short = path[max(map(len, roots)) :] if roots else os.path.basename(path)
    return f"{short}({line}): {function}"


class _Thread(threading.local):
    hidden: FrameType | None = None
    """A running call of profkit's or an import, whose inside is left out."""


class Calls:
    def __init__(self) -> None:
        self._thread, self._on = _Thread(), True
        threading.setprofile(self._follow)
        sys.setprofile(self._follow)

    def close(self) -> None:
        self._on = False  # each thread unhooks itself
        threading.setprofile(None)

    def _follow(self, frame: FrameType, event: str, _: object) -> None:
        thread, journal, code = self._thread, spans.journal, frame.f_code
        if not self._on:
            sys.setprofile(None)
        elif thread.hidden is not None:
            if event == "return" and frame is thread.hidden:
                thread.hidden = None
        elif journal is None or event not in ("call", "return"):
            return
        elif code.co_filename.startswith(_PACKAGE) or code.co_name == "_find_and_load":
            # The wrappers that run the program's own code must not hide it.
            if event == "call" and not code.co_filename.endswith(
                ("decorators.py", "_hook.py", "wrappers.py")
            ):
                thread.hidden = frame
        elif event == "call":
            label = journal.labels[_frame_name(code.co_filename, code.co_firstlineno, code.co_name)]
            journal.put(RECORD.pack(label | CALL, journal.thread_track(), monotonic_ns()))
        else:
            journal.put(RECORD.pack(RETURN, journal.thread_track(), monotonic_ns()))


class HostMemory:
    """What Python and NumPy have allocated, looked at on each edge of a span."""

    def __init__(self) -> None:
        self._ours = not tracemalloc.is_tracing()
        if self._ours:
            tracemalloc.start()
        self._level = 0

    def close(self) -> None:
        if self._ours:
            tracemalloc.stop()

    def sample(self) -> bytes:
        level, peak = tracemalloc.get_traced_memory()
        if max(peak - self._level, self._level - level) < _LEAST_CHANGE_BYTES:
            return b""
        tracemalloc.reset_peak()
        self._level = level
        return RECORD.pack(PEAK, 0, peak) + RECORD.pack(LEVEL, 0, level)
