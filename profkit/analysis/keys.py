"""What rows are grouped by, as numbers to group on and text to show."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from profkit.enrich.frames import innermost, nested, traced_frames
from profkit.enrich.launches import launches
from profkit.enrich.names import without_address
from profkit.enrich.shapes import shapes
from profkit.enrich.step_times import step_times
from profkit.enrich.steps import steps_of
from profkit.model import tree
from profkit.model.arrays import MISSING, Array, Interner, Ints, append, lookup, objects
from profkit.model.details import Details
from profkit.model.groups import Groups
from profkit.model.kinds import ITERATIONS, PHASES, Kind, Role, among
from profkit.model.trace import Trace, unnumbered
from profkit.model.units import time_text

NO_SHAPES = (
    "Input shapes were not recorded. PyTorch needs record_shapes=True; "
    "Paddle records none in dynamic graphs from 2.6, or at all from 3.0."
)
_STACK_FRAMES = 64  # deep recursion would otherwise make a cell as long as the trace


class Key(NamedTuple):
    number: Ints  # for each row
    values: Array  # for each number
    note: str | None = None

    def shown(self, rows: Ints) -> Array:
        return self.values[self.number[rows]]


def by_text(number: Ints, text: Callable[[int], str | None], note: str | None = None) -> Key:
    """Group by the text of each distinct number. `note` is for when none has any."""
    texts = Interner[str | None]()
    used = Groups(number)
    numbers = texts.numbers(map(text, number[used.example].tolist()))
    return Key(numbers[used.of_row], objects(texts), None if any(texts) or not texts else note)


def host_names(trace: Trace, rows: Ints, otherwise: str | None = None) -> Key:
    """The names of host rows, with all steps of a phase under one, and `otherwise` for row -1."""
    host = trace.host
    is_step = lookup(host.kind, rows, -1) == Kind.STEP
    role = lookup(host.role, rows, Role.NONE)
    mark = np.where(is_step & among(role, ITERATIONS), role, is_step)
    name = lookup(host.name, rows, -1).astype(np.int64)

    def text(name: int, mark: int) -> str | None:
        if name < 0:
            return otherwise
        if mark in ITERATIONS:
            return f"{phase_names()[mark] or 'empty'} step"
        return unnumbered(trace.names[name]) if mark else trace.names[name]

    return by_text(len(Role) * name + mark, lambda key: text(*divmod(key, len(Role))))


def thread_names(trace: Trace) -> Array:
    several_processes = len({thread.pid for thread in trace.threads}) > 1
    return objects(f"{t.pid}/{t}" if several_processes else str(t) for t in trace.threads)


def by_thread(trace: Trace, rows: Ints) -> Key:
    return Key(trace.host.thread[rows], thread_names(trace))


def by_step(trace: Trace, time: Ints, thread: Ints) -> Key:
    steps = steps_of(trace)
    note = None if len(steps) else "The trace has no steps to group by."
    return Key(steps.at(time, thread) + 1, append(MISSING, steps.number), note)


def phase_names() -> Array:
    """For each role, the name of the phase that it is, or None."""
    return objects(role.name.lower() if role in PHASES else None for role in Role)


def by_phase(trace: Trace, time: Ints, thread: Ints) -> Key:
    steps = steps_of(trace)
    note = None if steps.phase.any() else "Only the steps of an inference server have phases."
    return Key(lookup(steps.phase, steps.at(time, thread), Role.NONE), phase_names(), note)


BY_TIME = {"step": by_step, "phase": by_phase}


def outside_steps(trace: Trace) -> list[str]:
    """Notes on the device work that belongs to no step."""
    earlier = launches(trace).earlier
    outside = {
        "before the recording began": earlier,
        "outside every step": ~earlier & (step_times(trace).of_work < 0),
    }
    return [
        f"{time_text(time)} of device work was launched {when}."
        for when, which in outside.items()
        if (time := int(trace.work_ns[which].sum()))
    ]


def by_details(trace: Trace, details: Ints, describe: Callable[[Details], str], note: str) -> Key:
    return by_text(details, lambda number: describe(trace.details[number]) or None, note)


def by_shape(trace: Trace, rows: Ints) -> Key:
    distinct, of_details = shapes(trace)
    shape = of_details[trace.host.details[rows]]
    return by_text(shape, lambda number: str(distinct[number]) or None, NO_SHAPES)


def by_stack(trace: Trace, rows: Ints) -> Key:
    """Innermost frame first, since a narrow column shows only the start."""

    def recorded(details: Details) -> str:
        stack = details.get("stack")
        lines = (str(line).strip() for line in reversed(stack)) if isinstance(stack, list) else ()
        return " < ".join(filter(None, lines))

    note = "Call stacks were not recorded. Give `record` --stacks, or PyTorch with_stack=True."
    stored = by_details(trace, trace.host.details[rows], recorded, note)
    is_traced = traced_frames(trace)
    frames = trace.frames if is_traced.all() else nested(trace.frames, is_traced)
    if not len(frames) or not stored.note:
        return stored
    path = tree.paths(frames.parent, frames.depth, frames.name)
    frame = innermost(frames, trace.host.thread[rows], trace.host.start[rows])
    _, example, number = np.unique(lookup(path, frame, -1), True, True)

    def text(row: int) -> str | None:
        lines: list[str] = []
        while row >= 0 and len(lines) < _STACK_FRAMES:
            lines.append(without_address(trace.names[frames.name[row]]))
            row = frames.parent[row]
        return " < ".join(lines) or None

    return by_text(number, lambda position: text(frame[example[position]]))
