"""What rows are grouped by, as numbers to group on and text to show."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from profkit.model import tree
from profkit.model.arrays import MISSING, Array, Interner, Ints, append, lookup, objects
from profkit.model.kinds import Kind
from profkit.model.trace import Details, Trace, unnumbered

_STACK_FRAMES = 64


class Key(NamedTuple):
    number: Ints  # for each row
    values: Array  # for each number
    note: str | None = None

    def shown(self, rows: Ints) -> Array:
        return self.values[self.number[rows]]


def host_names(trace: Trace, rows: Ints, otherwise: str | None = None) -> Key:
    """The names of host rows, with all steps under one, and `otherwise` for row -1."""
    texts = Interner[str | None]()
    host = trace.host
    is_step = lookup(host.kind, rows, -1) == Kind.STEP
    used, position = np.unique(2 * lookup(host.name, rows, -1) + is_step, return_inverse=True)

    def text(name: int, is_step: int) -> str | None:
        if name < 0:
            return otherwise
        return unnumbered(trace.names[name]) if is_step else trace.names[name]

    numbers = texts.numbers(text(*divmod(key, 2)) for key in used.tolist())
    return Key(numbers[position], objects(texts))


def thread_names(trace: Trace) -> Array:
    several_processes = len({thread.pid for thread in trace.threads}) > 1
    return objects(f"{t.pid}/{t}" if several_processes else str(t) for t in trace.threads)


def by_thread(trace: Trace, rows: Ints) -> Key:
    return Key(trace.host.thread[rows], thread_names(trace))


def by_step(trace: Trace, time: Ints, thread: Ints) -> Key:
    note = None if len(trace.steps) else "The trace has no steps to group by."
    return Key(trace.step_at(time, thread) + 1, append(MISSING, trace.step_numbers), note)


def by_details(trace: Trace, details: Ints, describe: Callable[[Details], str], note: str) -> Key:
    """Group by text made from each event's details. `note` is for when none has any."""
    texts = Interner[str | None]()
    used, position = np.unique(details, return_inverse=True)
    numbers = texts.numbers(describe(trace.details[number]) or None for number in used.tolist())
    return Key(numbers[position], objects(texts), None if any(texts) or not texts else note)


def shapes_text(details: Details) -> str:
    """Such as `[32,128] [128,10]`. Inputs that are no tensors are left out."""

    def compact(value: Any) -> str:
        return re.sub(r"\s", "", str(value))

    shapes = details.get("shapes")
    if isinstance(shapes, dict):
        inputs = sorted((key, value) for key, value in shapes.items() if isinstance(value, list))
        return " ".join(f"{key}={''.join(map(compact, value))}" for key, value in inputs if value)
    if isinstance(shapes, list) and shapes:
        return " ".join(compact(shape) for shape in shapes if shape) or "[]"
    return ""


def by_shape(trace: Trace, rows: Ints) -> Key:
    note = (
        "Input shapes were not recorded. PyTorch needs record_shapes=True; "
        "Paddle records none in dynamic graphs from 2.6, or at all from 3.0."
    )
    return by_details(trace, trace.host.details[rows], shapes_text, note)


def by_stack(trace: Trace, rows: Ints) -> Key:
    """Innermost frame first, since a narrow column shows only the start."""

    def recorded(details: Details) -> str:
        stack = details.get("stack")
        lines = (str(line).strip() for line in reversed(stack)) if isinstance(stack, list) else ()
        return " < ".join(filter(None, lines))

    note = "Call stacks were not recorded. PyTorch needs with_stack=True."
    stored = by_details(trace, trace.host.details[rows], recorded, note)
    frames = trace.frames
    if not len(frames) or not stored.note:
        return stored
    path = tree.paths(frames.parent, frames.depth, frames.name)
    frame = trace.frame_of[rows]
    _, example, number = np.unique(lookup(path, frame, -1), True, True)

    def text(row: int) -> str | None:
        lines: list[str] = []
        while row >= 0 and len(lines) < _STACK_FRAMES:
            # The addresses of built-in methods differ from one object to the next.
            lines.append(re.sub(r" at 0x[0-9a-f]+", "", trace.names[frames.name[row]]))
            row = frames.parent[row]
        return " < ".join(lines) or None

    texts = Interner[str | None]()
    return Key(texts.numbers(map(text, frame[example].tolist()))[number], objects(texts))
