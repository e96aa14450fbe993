"""Find a program's steps, and run the frameworks' profilers for the right ones.

The profilers run from the start, so that a short program is recorded whole, and the parent cuts
the warm-up off. They pause when the warm-up is long, and start again a step before they are needed.

Nothing here can count on a start or a stop, since the program may be at a point where neither is
safe. So events only change what is wanted, and `steer` does as much of that as it can, each time.
"""

from __future__ import annotations

from time import monotonic_ns

from profkit.agent.journal import OPERATION_BITS, RECORD, STEP
from profkit.agent.options import AUTO, CALL, MODEL, OPTIMIZER, STEP_SOURCES
from profkit.agent.watch import Watch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from profkit.agent.journal import Journal
    from profkit.agent.options import Options
    from profkit.agent.profilers import Profilers

WARM_UP_STEPS_KEPT = 10
LATER_STEPS = 40  # are still timed once the profilers are off, to tell what recording cost
_SETTLING_STEPS = 100  # a program that still captures graphs after these may do so for ever
_LONG_STEP_FACTOR = 3  # a program whose steps outlast the cap is waited for this many steps
_STEPLESS_BYTES = 2**24  # of the framework's trace, before any step or model call


class Cycle:
    """Finds the iterations in calls to several objects, such as a GAN's two optimizers."""

    def __init__(self) -> None:
        self._seen: set[int] = set()
        self._closer = self._latest = self._latest_time = 0

    def ends(self, key: int, time: int) -> list[int]:
        """Told that a call has returned, gives the ends of the iterations that this reveals."""
        ends = []
        if key in self._seen:  # so the call before this one was the last of an iteration
            ends.append(self._latest_time)
            self._closer = self._latest
            self._seen.clear()
        if key == self._closer:
            ends.append(time)
            self._seen.clear()
        else:
            self._seen.add(key)
        self._latest, self._latest_time = key, time
        return ends

    def unfinished(self) -> list[int]:
        """The end of the only iteration so far, which no repeat has revealed."""
        return [self._latest_time] if self._seen and not self._closer else []


class Schedule:
    """`knock` is called on another thread, and must get `steer` called."""

    def __init__(
        self, options: Options, journal: Journal, profilers: Profilers, knock: Callable[[], None]
    ) -> None:
        self._options, self._journal, self._profilers = options, journal, profilers
        self._watch = Watch(knock)
        self._forced = STEP_SOURCES.index(options.step_on)
        self._cycle = Cycle()
        self._count = 0  # of the steps that have ended
        self._later = 0  # of those, how many came after the recording was done
        self._first: int | None = None  # of the steps to keep, once the profilers are set for it
        self._last_end, self._track = monotonic_ns(), 0
        self._patience = options.max_seconds
        self.wants_start = self.saw_model = False
        self._awaits_prompt = False
        self._may_move = not options.exact_skip and options.steps is not None
        self.source = AUTO
        self.done = False

    @property
    def is_behind(self) -> bool:
        """Whether `steer` has something to do."""
        return self.wants_start or bool(self._reason_to_stop())

    def counts(self, source: int) -> bool:
        """Whether steps found that way matter."""
        is_timed = self._profilers.has_run and self._profilers.available
        listens = not self.done or self._awaits_prompt or (is_timed and self._later < LATER_STEPS)
        if self._forced:
            return source == self._forced and bool(listens)
        return source > self.source or (source == self.source and bool(listens))

    def called(self, source: int, key: int, time: int, track: int) -> None:
        """A model, an optimizer or `profkit.step` has returned."""
        self._track = track
        if source != self.source:
            self._change_source(source)
        for end in [time] if source == CALL else self._cycle.ends(key, time):
            self._end_step(end)
        if self.done:
            self._later += 1
            return
        profilers, options = self._profilers, self._options
        if profilers.available:
            profilers.compare_clocks()
            self._watch.allow(self._patience if profilers.running else None)
            # One more step than is kept, since ranges around the last one's end are still open.
            self.done = self._past(1)
            # The first steps are where a compiler captures its graphs.
            is_needed = self._count >= options.skip - 1 or self._count < WARM_UP_STEPS_KEPT
            self.wants_start |= profilers.has_idle and is_needed
        is_held_back = options.stop and self.wants_start and not profilers.running
        if options.chosen_steps and options.steps and (is_held_back or not profilers.available):
            self.done = self._count > options.skip + options.steps
            self._journal.limit = self._journal.size if self.done else None

    def steer(self) -> None:
        profilers = self._profilers
        if reason := self._reason_to_stop():
            is_last = reason == "steps" or (reason == "cap" and self._has_kept_a_step)
            if profilers.stop(reason, to_resume=not is_last, is_urgent=self._watch.is_urgent):
                self._stopped(reason, is_last)
        may_start = self.wants_start and not self.done and not self._reason_to_stop()
        if may_start and profilers.start(is_stepping=self._count > 0):
            self._started()
        self.wants_start &= profilers.has_idle and not self.done
        self._watch.insist(bool(self._reason_to_stop()))
        if not profilers.running:
            self._watch.allow(None)

    def await_prompt(self) -> None:
        """The program generates text, so the steps begin with a warm prompt, if one comes."""
        self._awaits_prompt = self._may_move and self.source <= MODEL

    def prompt_begins(self, steer: Callable[[], None]) -> None:
        """`steer` is the session's, and may wait for another thread."""
        self.await_prompt()
        is_warm = self._count >= self._options.skip
        if not (self._awaits_prompt and is_warm and self._profilers.can_resume):
            return
        was_done, self.done = self.done, False
        self.wants_start = True
        steer()
        if self._profilers.running and not self._profilers.has_idle:
            self._awaits_prompt = self._may_move = False
            self._later = 0
            self._watch.allow(self._patience)
            self._keep_from(self._count)
        else:
            self.done = was_done

    def capture_begins(self) -> None:
        """Only the capture of a graph shows the operators whose kernels its replays run."""
        self.wants_start |= not self.done
        if self._profilers.running:
            self._watch.allow(self._patience)

    def capture_ends(self) -> None:
        """The steps before a capture, and its own, are not like those that will follow."""
        is_among_them = self._first is not None and self._first <= self._count < _SETTLING_STEPS
        if self._may_move and is_among_them and not self.done:
            self._keep_from(self._count + 1)

    def settle(self) -> None:
        """The steps may all be there, but for the one that is recorded after them."""
        self.done |= self._past(0)

    def close(self) -> None:
        for end in self._cycle.unfinished():
            self._end_step(end)
        self._watch.close()

    def is_final(self, has_optimizer: bool) -> bool:
        """Whether no better steps are likely to come, as they do after a first evaluation."""
        return self.done and bool(self._forced or self.source >= OPTIMIZER or not has_optimizer)

    def _reason_to_stop(self) -> str | None:
        if not self._profilers.running:
            return None
        if self.done or (self._watch.is_due and self._past(0)):
            return "steps"
        if self._profilers.is_unwanted:
            return "left"
        if not self._profilers.can_pause:
            return "cap" if self._watch.is_due and self._has_kept_a_step else None
        if self._profilers.misses_threads:
            return "threads"
        if self._watch.is_due:
            return "cap"
        if WARM_UP_STEPS_KEPT <= self._count < self._options.skip - 1:
            return "warm-up"
        if self._watch.has_grown and self.source == AUTO and not self.saw_model:
            # Only saving the events shows whether they are what made the memory grow.
            return "size" if self._profilers.saved_bytes > _STEPLESS_BYTES else "restart"
        return None

    def _stopped(self, reason: str, is_last: bool) -> None:
        self.done = is_last
        self.wants_start = reason in ("restart", "threads")
        if reason != "restart":
            self._watch.allow(None)
        if not is_last:
            self._first = None

    def _started(self) -> None:
        if not self._watch.has_deadline:
            self._watch.allow(self._patience)
        self._watch.has_grown = self._profilers.saved_bytes > _STEPLESS_BYTES
        if self._first is None:
            # A step that is under way has been missed in part, and warms the profiler up.
            self._keep_from(self._count + (self.source != AUTO))

    def _change_source(self, source: int) -> None:
        missed_the_start = self.source == MODEL and self._first != self._options.skip
        self.source, self._cycle, self._count, self.done = source, Cycle(), 0, False
        self._first, self._later = None, 0
        self._awaits_prompt &= source == MODEL
        if self._profilers.running:
            self._keep_from(int(missed_the_start))

    def _keep_from(self, earliest: int) -> None:
        self._first = max(self._options.skip, earliest)
        self._journal.note(first_step=[self.source, self._first])

    def _end_step(self, time: int) -> None:
        self._journal.put(RECORD.pack(self.source << OPERATION_BITS | STEP, self._track, time))
        if cap := self._options.max_seconds:
            self._patience = max(cap, _LONG_STEP_FACTOR * (time - self._last_end) / 1e9)
        self._count, self._last_end = self._count + 1, time

    @property
    def _has_kept_a_step(self) -> bool:
        return self._first is not None and self._count > self._first

    def _past(self, extra: int) -> bool:
        first, steps = self._first, self._options.steps
        return first is not None and steps is not None and self._count >= first + steps + extra
