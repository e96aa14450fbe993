"""A thread that notes, every few milliseconds, which line of the program's own is running."""

from __future__ import annotations

import gc
import sys
from _thread import allocate_lock, get_ident
from contextlib import suppress
from time import monotonic_ns

from profkit.agent import own_files, threads
from profkit.agent.journal import CALL, RECORD, SAMPLE_KIND

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

    from profkit.agent.journal import Journal

PERIOD_SECONDS = 0.008
# Python lets a thread wait 5 ms for its turn, or until the next operator, whose line would then
# be blamed for the Python code before it.
_SWITCH_SECONDS = 0.000244
_GOLDEN_RATIO = 1.618034
_QUIET_SAMPLES = 15  # a thread that has not moved for so long is waiting


class Sampler:
    def __init__(self, journal: Journal, names: own_files.Names) -> None:
        self.tracks: dict[int, int] = {}
        """The threads to look at, by their ids."""
        self.journal, self._names = journal, names
        self._places: dict[int, tuple[int, int, int]] = {}  # frame, instruction, last move
        self._count = 0
        self._their_switch: float | None = None
        self._their_threshold = 0
        self._busy = allocate_lock()
        self._asleep = allocate_lock()
        self._asleep.acquire()
        self._is_on = True
        threads.start(self._run)

    def stop(self) -> None:
        self._is_on = False
        self._asleep.release()
        if self._busy.acquire(timeout=0.1):  # a finalizer on that very thread may have got here
            self._busy.release()
        self.restore()

    def restore(self) -> None:
        """Give the interpreter its settings back. All that a forked child has to do."""
        self._resume_collecting()
        self._shorten_turns(False)

    def _run(self) -> None:
        with suppress(Exception):  # such as from an audit hook of the program's
            while not self._asleep.acquire(timeout=self._pause()):
                with self._busy:
                    if self._is_on:
                        self._sample()

    def _pause(self) -> float:
        """Even pauses could keep time with the steps, and always meet the same line."""
        return PERIOD_SECONDS * (0.5 + self._count * _GOLDEN_RATIO % 1)

    def _sample(self) -> None:
        # Before Python 3.12, a collection in the midst of reading another thread's frames can
        # deadlock or crash. It would also run the program's finalizers on this thread.
        self._their_threshold = gc.get_threshold()[0]
        gc.set_threshold(0)
        try:
            time, seen = monotonic_ns(), self._look(sys._current_frames())
        finally:
            self._resume_collecting()
        # Files are touched only now. The program runs meanwhile, and a frame that was still held
        # would keep the locals of a function that has returned.
        labels = self._names.sampled
        for track, path, line, function in seen:
            if (path, line) not in labels:
                name = self._names.of(path, line, function)
                labels[path, line] = self.journal.labels[name, SAMPLE_KIND]
            if label := labels[path, line]:
                self.journal.put(RECORD.pack(label | CALL, track, time))

    def _resume_collecting(self) -> None:
        if self._their_threshold and not gc.get_threshold()[0]:
            gc.set_threshold(self._their_threshold)
        self._their_threshold = 0

    def _look(self, frames: dict[int, FrameType]) -> list[tuple[int, str, int, str]]:
        seen = []
        del frames[get_ident()]
        self._count += 1
        running, before, self._places = 0, self._places, {}
        for thread, frame in frames.items():
            place = before.get(thread, (id(frame), frame.f_lasti, -_QUIET_SAMPLES))
            if place[0] != id(frame) or place[1] != frame.f_lasti:
                place = id(frame), frame.f_lasti, self._count
            self._places[thread] = place
            running += self._count - place[2] < _QUIET_SAMPLES
            if thread in self.tracks and (line := _own_line(frame)):
                seen.append((self.tracks[thread], *line))
        # Shorter turns would hide how the program's own threads hold each other up.
        self._shorten_turns(running < 2)
        return seen

    def _shorten_turns(self, is_wanted: bool) -> None:
        now = sys.getswitchinterval()
        if abs(now - _SWITCH_SECONDS) > 2e-6:  # Python rounds it to microseconds
            self._their_switch = now
            if is_wanted and now > _SWITCH_SECONDS:
                sys.setswitchinterval(_SWITCH_SECONDS)
        elif self._their_switch and not is_wanted:
            sys.setswitchinterval(self._their_switch + 5e-7)


def _own_line(frame: FrameType | None) -> tuple[str, int, str] | None:
    answers = own_files.answers
    while frame:
        path = (code := frame.f_code).co_filename
        if answers.get(path) is not False and own_files.is_own(path):
            return path, frame.f_lineno or code.co_firstlineno, code.co_name
        frame = frame.f_back
    return None
