"""What to record. The parent hands this to the program in a file."""

from __future__ import annotations

VARIABLE = "PROFKIT_RECORDING"
"""Holds the folder for journals, in which a file has the options."""
OPTIONS_FILE = "options.json"
SNAPSHOT_SUFFIX, SNAPSHOT_MARK = ".oom.pickle", "Recorded by profkit"
"""Of the memory snapshot of a GPU that ran out. The mark is its first key."""

STEP_SOURCES = ("auto", "model", "optimizer", "call")
"""How steps are found. Left to itself, each gives way to those after it."""
AUTO, MODEL, OPTIMIZER, CALL = range(4)


class Options:  # no dataclass: importing that module takes longer than Python's whole start
    skip: int = 3
    steps: int | None = 10
    chosen_steps: bool = False  # spans alone keep every step, unless the user chose some
    exact_skip: bool = False  # or the steps may move, to hold a prompt or to follow a capture
    max_seconds: float | None = 10.0
    step_on: str = "auto"
    stop: bool = False
    device: str | None = None
    shapes: bool = True
    memory: bool = True
    stacks: bool = False
    host_memory: bool = False
    memory_history: bool = False

    def __init__(self, **given: object) -> None:
        vars(self).update(given)
