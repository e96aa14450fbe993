"""Folded stacks for flame-graph tools: `host;thread;range;operator NANOSECONDS`."""

import re
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from profkit.model import tree
from profkit.model.arrays import Interner, lookup, pack, sum_by
from profkit.model.kinds import Kind
from profkit.model.notices import Notices
from profkit.model.privacy import anonymous
from profkit.model.trace import Trace, unnumbered

MAX_DEPTH = 1000  # Each line repeats its ancestors, so a file grows with the square of this.
_SEPARATORS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def write(trace: Trace, file: BinaryIO) -> Notices:
    file.writelines(f"{stack} {time}\n".encode() for stack, time in _stacks(trace) if time)
    notices, too_deep = Notices(), np.count_nonzero(trace.host.depth >= MAX_DEPTH)
    message = f"an event more than {MAX_DEPTH:,} deep counts under its ancestor at that depth"
    notices.add("too_deep", message, int(too_deep))
    return notices


def _frame(name: str) -> str:
    return _SEPARATORS.sub(" ", anonymous(name)).replace(";", ",").strip() or "(no name)"


def _stacks(trace: Trace) -> Iterator[tuple[str, int]]:
    host, device = trace.host, trace.device
    frames = Interner[str]()
    frame_of_name = frames.numbers(map(_frame, trace.names))
    frame = frame_of_name[host.name]
    steps = np.flatnonzero(host.is_a(Kind.STEP))
    frame[steps] = frames.numbers(_frame(unnumbered(n)) for n in trace.text(host.name[steps]))
    texts = list(frames)

    path = tree.paths(host.parent, host.depth, pack(host.thread, frame))
    path = path[tree.nearest(host.parent, host.depth < MAX_DEPTH)]
    stacks: dict[int, str] = {}
    for number, row in zip(*np.unique(path, return_index=True), strict=True):  # Parents come first.
        parent, thread = host.parent[row], trace.threads[host.thread[row]]
        above = stacks[path[parent]] if parent >= 0 else _frame(str(thread))
        stacks[number] = f"{above};{texts[frame[row]]}"
    self_ns = sum_by(path, trace.cpu_self_ns, max(stacks, default=-1) + 1)
    yield from ((f"host;{stack}", self_ns[number]) for number, stack in stacks.items())

    stacks[-1] = "(launch not recorded)"
    caller = trace.charged_to
    under, own = lookup(path, caller, -1), frame_of_name[device.name]
    _, first, group = np.unique(pack(under, own), return_index=True, return_inverse=True)
    for row, time in zip(first, sum_by(group, trace.work_ns, len(first)), strict=True):
        yield f"device;{stacks[under[row]]};{texts[own[row]]}", time
