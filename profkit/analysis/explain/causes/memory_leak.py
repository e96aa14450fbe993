"""More memory is in use after each step than after the one before. It costs no time, at first."""

import numpy as np

from profkit.analysis import keys
from profkit.analysis.explain.causes import Suspect, heaviest, quoted
from profkit.analysis.explain.replay import Replay
from profkit.analysis.memory import allocated_level, owner_of, rows_by_place
from profkit.model.arrays import Ints, last_not_after
from profkit.model.kinds import Role
from profkit.model.trace import Trace
from profkit.model.units import size_text

_LEAST_STEPS = 3
_LEAST_BYTES = 2**14  # a step: a list of losses is no leak worth a line


def find(replay: Replay) -> Suspect | None:
    trace = replay.whole
    level, ends = allocated_level(trace), trace.host.end[trace.steps]
    leaks = []
    for place, rows in rows_by_place(trace).items():
        last = np.searchsorted(trace.memory.start[rows], ends, "right") - 1
        # A step with no memory event says nothing. The first one fills caches.
        last, step = np.unique(last, return_index=True)
        after = level[rows[last[last >= 0]]]
        growth = np.diff(after)
        if len(after) >= _LEAST_STEPS and _is_steady(growth):
            numbers = trace.step_numbers[step[last >= 0]]
            kept = _never_freed(trace, rows, int(ends[0]), int(ends[-1]))
            text = (
                f"{place} holds {size_text(np.median(growth))} more after each step: "
                f"{size_text(after[0])} after step {numbers[0]}, {size_text(after[-1])} after "
                f"step {numbers[-1]}.{_source(trace, kept)}"
            )
            leaks.append(text)
    if not leaks:
        return None
    return Suspect(
        " ".join(leaks),
        "Look for a list, cache or running total that keeps tensors or their graph: store "
        ".detach() or .item(), or nothing. A cache that grows by design, as in decoding, looks "
        "the same. This saves memory, not time.",
    )


def _is_steady(growth: Ints) -> bool:
    grows = growth >= _LEAST_BYTES
    return bool(
        grows.mean() >= 0.75 and grows[-2:].any() and growth.sum() >= growth[grows].sum() / 2
    )


def _never_freed(trace: Trace, rows: Ints, start: int, end: int) -> Ints:
    memory = trace.memory
    rows = rows[(memory.address[rows] >= 0) & (memory.role[rows] != Role.RESERVE)]
    address = memory.address[rows]
    is_last = last_not_after(address, rows, address, np.full(len(rows), len(memory))) == np.arange(
        len(rows)
    )
    during = (start < memory.start[rows]) & (memory.start[rows] <= end)
    kept: Ints = rows[is_last & during & (memory.change[rows] > 0)]
    return kept


def _source(trace: Trace, kept: Ints) -> str:
    if not len(kept):
        return ""
    names = keys.host_names(trace, owner_of(trace)[kept], "(no operator)")
    row = heaviest(names.number, trace.memory.change[kept])
    at = (trace.memory.start[kept[row]] - trace.origin) / 1e6
    return (
        f" The most that is never freed comes from {quoted(names.values[names.number[row]])}, "
        f"such as {size_text(trace.memory.change[kept[row]])} at {at:.3f} ms."
    )
