"""A snapshot of the GPU's memory at the moment when PyTorch finds none left.

The allocator looks at its observers only when a request has failed, so one costs a step nothing.
"""

from __future__ import annotations

import os
import pickle
import sys
from contextlib import suppress
from traceback import walk_stack
from typing import Any

from profkit.agent import session
from profkit.agent.journal import say
from profkit.agent.options import SNAPSHOT_MARK, SNAPSHOT_SUFFIX

torch: Any = sys.modules["torch"]
_HISTORY_ENTRIES = 100_000  # a live block keeps its own stack, however old it is


def follow() -> None:
    torch.cuda._lazy_call(_observe)  # which runs once the program has started CUDA


def _observe() -> None:
    with suppress(Exception):  # only PyTorch's own allocator takes observers
        torch._C._cuda_attach_out_of_memory_observer(_save)
        if session.current and session.current.options.memory_history:
            settings = {"context": "alloc", "stacks": "python", "max_entries": _HISTORY_ENTRIES}
            torch.cuda.memory._record_memory_history("all", **settings)


def _save(device: int, size: int, limit: int, free: int) -> None:
    """The program may yet catch the error, so the parent decides whether the file is kept."""
    if not (now := session.current):
        return
    try:
        snapshot = {SNAPSHOT_MARK: 1, **torch.cuda.memory._snapshot()}
        histories = snapshot["device_traces"]
        histories.extend([] for _ in range(len(histories), device + 1))
        if not histories[device]:
            failure = {"action": "oom", "size": size, "device_free": free, "stream": 0}
            histories[device].append(failure | {"frames": _frames()})
        path = os.path.splitext(now.journal.path)[0] + SNAPSHOT_SUFFIX
        with open(f"{path}.part", "wb") as file:
            pickle.dump(snapshot, file, protocol=4)
        os.replace(file.name, path)
        now.journal.note(out_of_memory=os.path.basename(path))
    except Exception as error:  # it would take the place of the program's own error
        say(f"the GPU's memory could not be saved: {error}")


def _frames() -> list[dict[str, Any]]:
    ours = os.path.dirname(__file__)
    codes = ((frame.f_code, line) for frame, line in walk_stack(sys._getframe()))
    return [
        {"filename": code.co_filename, "line": line, "name": code.co_name}
        for code, line in codes
        if not code.co_filename.startswith(ours)
    ]
