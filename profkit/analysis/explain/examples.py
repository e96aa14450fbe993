"""The words of evidence: amounts for one step, and the event to look at first."""

from typing import NamedTuple

import numpy as np

from profkit.analysis.explain.owners import BETWEEN_OPERATORS, charge, owners
from profkit.analysis.explain.replay import Replay
from profkit.enrich.code import code_of, line_during
from profkit.enrich.names import in_prose
from profkit.model.arrays import Ints, Mask
from profkit.model.groups import Groups
from profkit.model.intervals import Intervals
from profkit.model.kinds import Kind
from profkit.model.units import counted, time_text


class Example(NamedTuple):
    text: str
    start: int  # on the host's clock
    end: int
    event: str | None = None
    source: str | None = None  # the layer and line of the user's code

    def __str__(self) -> str:
        return self.text + (f", from {self.source}" if self.source else "")


def quoted(name: str) -> str:
    return f"'{in_prose(name)}'"


def a_step(replay: Replay) -> str:
    return "a step" if replay.scope.has_steps else "in all"


def time_a_step(replay: Replay, durations: Ints) -> str:
    return f"{time_text(int(durations.sum()) / replay.count)} {a_step(replay)}"


def number(replay: Replay, total: int, noun: str) -> str:
    """How many there are in a step."""
    each = total / replay.count
    return counted(round(each), noun) if round(each, 1) >= 1 else f"{each:.1f} {noun}s"


def when(replay: Replay, time: int) -> str:
    """A time and a step, in the form that `--window` and `--steps` take."""
    steps = replay.scope.times.steps
    step = int(steps.at(np.array([time]))[0])
    in_step = f" in step {steps.number[step]}" if step >= 0 and replay.scope.has_steps else ""
    return f"at {(time - replay.trace.origin) / 1e6:.3f} ms{in_step}"


def heaviest(key: Ints, durations: Ints) -> int:
    """The longest row of the key that has the most time."""
    groups = Groups(key)
    return int(np.where(groups.of_row == groups.sum(durations).argmax(), durations, -1).argmax())


def host_example(replay: Replay, rows: Ints, weights: Ints | None = None) -> Example:
    """The host event to look at first, and who called it. By default the longest weighs most."""
    trace, host = replay.trace, replay.trace.host
    caller = owners(trace)[rows]
    caller = np.where((caller == rows) & (host.parent[rows] >= 0), host.parent[rows], caller)
    place = np.where(host.kind[caller] == Kind.STEP, host.name[rows], host.name[caller])
    at = heaviest(place, host.duration[rows] if weights is None else weights)
    row, above = rows[at], caller[at]
    name, start, end = trace.names[host.name[row]], int(host.start[row]), int(host.end[row])
    text = quoted(name)
    if above != row and host.kind[above] != Kind.STEP:
        text += f" in {quoted(trace.names[host.name[above]])}"
    text += f", {time_text(end - start)} {when(replay, start)}"
    return Example(text, start, end, name, code_of(trace).place(rows[at : at + 1]))


def work_example(replay: Replay, which: Mask) -> Example:
    trace, events = replay.trace, replay.work.events.take(which)
    row = heaviest(events.name, events.duration)
    name, start, end = trace.names[events.name[row]], int(events.start[row]), int(events.end[row])
    at = when(replay, start - replay.work.clock_shift)
    source = code_of(trace).place(trace.charged_to[replay.work.rows[which][row : row + 1]])
    return Example(f"{quoted(name)}, {time_text(end - start)} {at}", start, end, name, source)


def span_example(replay: Replay, spans: Intervals, row: int, alike: Mask | None = None) -> Example:
    """A stretch of one thread's time, and what most of it lies in.

    One stretch holds few samples, so the line is that of all those that are `alike`.
    """
    span = spans.take(np.array([row]))
    start, end, owned = int(span.start[0]), int(span.end[0]), charge(replay.trace, span)
    name = owned.name.values[owned.name.number[heaviest(owned.name.number, owned.duration)]]
    name = None if name == BETWEEN_OPERATORS else name
    text = f"{time_text(end - start)} {when(replay, start)}"
    text += f", in {quoted(name)}" if name else ""
    return Example(
        text,
        start,
        end,
        name,
        line_during(replay.trace, span if alike is None else spans.take(alike)),
    )
