"""Find a program's steps, and run the frameworks' profilers for the right ones.

The profilers run from the start, so that a short program is recorded whole, and the parent cuts
the warm-up off. They pause when the warm-up is long, and start again a step before they are needed.
"""

from __future__ import annotations

from time import monotonic_ns

from profkit.agent.journal import OPERATION_BITS, RECORD, STEP
from profkit.agent.options import AUTO, CALL, MODEL, OPTIMIZER, STEP_SOURCES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from profkit.agent.journal import Journal
    from profkit.agent.options import Options
    from profkit.agent.profilers import Profilers

WARM_UP_STEPS_KEPT = 10
_LONG_STEP_FACTOR = 3  # a program whose steps outlast the cap is waited for this many steps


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
    def __init__(self, options: Options, journal: Journal, profilers: Profilers) -> None:
        self._options, self._journal, self._profilers = options, journal, profilers
        self._forced = STEP_SOURCES.index(options.step_on)
        self._cycle = Cycle()
        self._count = 0  # of the steps that have ended
        self._first: int | None = None  # of the steps to keep, once the profilers are set for it
        self._last_end = monotonic_ns()
        self._patience = options.max_seconds
        self.source = AUTO
        self.done = False

    def counts(self, source: int) -> bool:
        """Whether steps found that way matter."""
        if self._forced:
            return source == self._forced and not self.done
        return source > self.source or (source == self.source and not self.done)

    def begin(self) -> None:
        """Start the profilers, or those that are new."""
        if self._profilers.start(self._patience) and self._first is None:
            # A step that is under way has been missed in part, and warms the profiler up.
            self._keep_from(self._count + (self.source != AUTO))

    def called(self, source: int, key: int, time: int) -> None:
        """A model, an optimizer or `profkit.step` has returned."""
        if not self.counts(source):
            return
        if source != self.source:
            self._change_source(source)
        for end in [time] if source == CALL else self._cycle.ends(key, time):
            self._end_step(end)
        if self._profilers.available:
            self._steer()
        elif (options := self._options).chosen_steps and options.steps:
            self.done = self._count > options.skip + options.steps
            self._journal.limit = self._journal.size if self.done else None

    def settle(self) -> None:
        """Stop now if the steps are all there."""
        if self._past(0) and not self.done:
            self._finish("steps")

    def time_up(self) -> None:
        if self._first is not None and self._count > self._first:
            self._finish("steps" if self._past(0) else "cap")
        else:
            self.pause("cap")

    def close(self) -> None:
        for end in self._cycle.unfinished():
            self._end_step(end)

    def is_final(self, has_optimizer: bool) -> bool:
        """Whether no better steps are likely to come, as they do after a first evaluation."""
        return self.done and bool(self._forced or self.source >= OPTIMIZER or not has_optimizer)

    def _change_source(self, source: int) -> None:
        missed_the_start = self.source == MODEL and self._first != self._options.skip
        self.source, self._cycle, self._count, self.done = source, Cycle(), 0, False
        self._first = None
        if self._profilers.running:
            self._keep_from(int(missed_the_start))

    def _keep_from(self, earliest: int) -> None:
        self._first = max(self._options.skip, earliest)
        self._journal.note(first_step=[self.source, self._first])

    def _end_step(self, time: int) -> None:
        journal = self._journal
        journal.put(RECORD.pack(self.source << OPERATION_BITS | STEP, journal.thread_track(), time))
        if cap := self._options.max_seconds:
            self._patience = max(cap, _LONG_STEP_FACTOR * (time - self._last_end) / 1e9)
        self._count, self._last_end = self._count + 1, time

    def _past(self, extra: int) -> bool:
        first, steps = self._first, self._options.steps
        return first is not None and steps is not None and self._count >= first + steps + extra

    def _steer(self) -> None:
        skip = self._options.skip
        if self._past(1):  # one more, since ranges around the last step's end are still open
            self._finish("steps")
        elif not self._profilers.running:
            if self._count >= skip - 1:
                self.begin()
        elif WARM_UP_STEPS_KEPT <= self._count < skip - 1:
            self.pause("warm-up")
        else:
            self._profilers.extend(self._patience)

    def pause(self, reason: str) -> None:
        self._first = None
        self._profilers.stop(reason)

    def _finish(self, reason: str) -> None:
        self.done = True
        self._profilers.stop(reason)
