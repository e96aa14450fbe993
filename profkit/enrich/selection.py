"""The part of a trace that the user asked for."""

from profkit.enrich.window import cut
from profkit.errors import ProfkitError
from profkit.model.trace import Trace, Window
from profkit.model.units import time_text

Bounds = tuple[int | None, int | None]


def select(trace: Trace, steps: Bounds | None = None, window: Bounds | None = None) -> Trace:
    """`steps` are step numbers, both included. `window` is nanoseconds from the trace's start."""
    if steps:
        trace = cut(trace, _of_steps(trace, *steps), by_launch=True)
    if window:
        origin, (first, last) = trace.origin, trace.span
        # A float such as 1e6 would turn every clipped time into a double, and round it.
        start = origin + int(window[0] or 0)
        end = last + 1 if window[1] is None else origin + int(window[1])
        if window[1] is not None and end <= start:
            raise ProfkitError("the window must end after it starts")
        if start > last or end <= first:
            covers = f"{time_text(first - origin)} to {time_text(last - origin)}"
            raise ProfkitError(f"the window is outside the trace, which runs from {covers}")
        trace = cut(trace, Window(start, min(end, last + 1)), by_launch=False)
    return trace


def _of_steps(trace: Trace, first: int | None, last: int | None) -> Window:
    numbers = trace.step_numbers
    if not len(numbers):
        raise ProfkitError("the trace has no steps to choose from; choose a time window")
    chosen = trace.steps[
        (numbers >= (first or 0)) & (numbers <= (numbers.max() if last is None else last))
    ]
    if not len(chosen):
        raise ProfkitError(
            f"no such step: the steps are numbered {numbers.min()} to {numbers.max()}"
        )
    return Window(int(trace.host.start[chosen].min()), int(trace.host.end[chosen].max()))
