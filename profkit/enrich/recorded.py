"""What only a trace of `profkit record` can tell: its own cost, and the pace of generation."""

from typing import NamedTuple, Self

from profkit.enrich.step_times import step_times
from profkit.model.arrays import median
from profkit.model.kinds import Kind, Role
from profkit.model.trace import Info, Trace
from profkit.model.units import time_text

RECORDED = {"Recorded by": "profkit"}
"""Tells an earlier recording, which may be replaced, from a trace that was converted."""
_KEYS = ("Step while recording (ns)", "Step while not recording (ns)", "Steps while not recording")
_NOTICEABLE = 1.05  # the medians of ten steps differ by this much in any run


class Slowdown(NamedTuple):
    """The median step with and without the profiler, and the number of steps without."""

    recorded_ns: int
    plain_ns: int
    plain_steps: int

    @classmethod
    def stated_in(cls, info: Info) -> Self | None:
        texts = [str(info.extra_info.get(key, "")) for key in _KEYS]
        numbers = [int(text) if text.isdecimal() and len(text) < 19 else 0 for text in texts]
        return cls(*numbers) if all(numbers) else None

    @property
    def is_noticeable(self) -> bool:
        return self.recorded_ns > _NOTICEABLE * self.plain_ns

    def as_info(self) -> dict[str, str]:
        return dict(zip(_KEYS, map(str, self), strict=True))

    def __str__(self) -> str:
        ratio = self.recorded_ns / self.plain_ns
        effect = f"{ratio - 1:.0%} slower" if ratio < 2 else f"{ratio:.1f} times as long"
        effect = f"made a step {effect}" if self.is_noticeable else "cost next to nothing"
        plain = time_text(self.plain_ns)
        return f"Recording {effect}: {self.plain_steps} steps without it had a median of {plain}."


def remarks(trace: Trace) -> list[str]:
    slowdown = Slowdown.stated_in(trace.info)
    return [*_generation(trace), *([str(slowdown)] if slowdown else [])]


def _generation(trace: Trace) -> list[str]:
    """Not for a server, whose requests wait, share steps and have their prompts read in parts."""
    host = trace.host
    if not (host.is_a(Kind.MARK) & (host.role == Role.PREFILL)).any():
        return []
    times = step_times(trace)
    steps, took = times.steps, times.step_ns
    is_prefill, is_decode = (
        steps.finished & (steps.phase == one) for one in (Role.PREFILL, Role.DECODE)
    )
    is_warm = is_prefill & (steps.number > 0)
    if not is_prefill.any():
        return []
    first = time_text(median(took[is_warm if is_warm.any() else is_prefill]))
    text = f"Time to the first token: {first}{'' if is_warm.any() else ' (cold)'}"
    if is_decode.any():
        text += f"; time a token after that: {time_text(median(took[is_decode]))}"
    return [f"{text}."]
