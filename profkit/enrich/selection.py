"""The part of a trace that the user asked for."""

from dataclasses import replace

import numpy as np

from profkit.enrich.derived import derived
from profkit.enrich.launches import launches
from profkit.enrich.roofs import parse
from profkit.enrich.steps import steps_of, with_steps_named
from profkit.enrich.window import cut, restrict
from profkit.errors import ProfkitError
from profkit.model.arrays import Ints, Mask, lookup
from profkit.model.kinds import PHASES, Role
from profkit.model.selection import Selection
from profkit.model.trace import Trace, Window
from profkit.model.units import time_text


def select(trace: Trace, selection: Selection) -> Trace:
    steps, window, step_name, phase, _, roof = selection
    if roof is not None:
        parse(roof)  # A mistake is named even if no table needs the roof.
        trace = replace(trace, roof=roof)
    if step_name is not None:
        trace = with_steps_named(trace, step_name)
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
    return trace if phase is None else replace(trace, phase=_phase_named(trace, phase))


def _of_steps(trace: Trace, first: int | None, last: int | None) -> Window:
    steps = steps_of(trace)
    if not len(steps):
        raise ProfkitError("the trace has no steps to choose from; choose a time window")
    numbers = steps.number
    chosen = (numbers >= (first or 0)) & (numbers <= (numbers.max() if last is None else last))
    if not chosen.any():
        raise ProfkitError(
            f"no such step: the steps are numbered {numbers.min()} to {numbers.max()}"
        )
    return Window(int(steps.start[chosen].min()), int(steps.end[chosen].max()))


def _phase_named(trace: Trace, name: str) -> Role:
    present = {role.name.lower(): role for role in PHASES if np.any(steps_of(trace).phase == role)}
    if name not in present:
        others = f"the phases here are {', '.join(present)}"
        raise ProfkitError(
            f"no step has the phase {name!r}: "
            + (others if present else "only the steps of an inference server have phases")
        )
    return present[name]


@derived
def only_chosen_phase(trace: Trace) -> Trace:
    """What happened in the steps of the phase that the user chose, for tables that add it up."""
    steps, launched = steps_of(trace), launches(trace)

    def holds(time: Ints, thread: Ints) -> Mask:
        return lookup(steps.phase == trace.phase, steps.at(time, thread), False)

    host, memory = (holds(events.start, events.thread) for events in (trace.host, trace.memory))
    return restrict(trace, host, holds(launched.time, launched.thread), memory)
