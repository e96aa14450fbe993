"""More memory is in use after each step than after the one before. It costs no time, at first."""

import numpy as np

from profkit.analysis import keys
from profkit.analysis.explain.causes import Suspect
from profkit.analysis.explain.examples import heaviest, quoted
from profkit.analysis.explain.owners import owners
from profkit.analysis.explain.replay import Replay
from profkit.analysis.memory import allocated_level, owner_of, rows_by_place
from profkit.enrich.code import code_of
from profkit.enrich.steps import steps_of
from profkit.enrich.typical import HABIT
from profkit.model.arrays import Ints, last_not_after, lookup, sum_by
from profkit.model.kinds import Role
from profkit.model.trace import Trace
from profkit.model.units import size_text

_SCALAR_BYTES = 512  # a GPU's allocator rounds a scalar up to this; a list of losses is no leak
_LEAST_BYTES = 2**14  # a step; the total alone drifts by less than this without a leak
_STEPS_BEYOND_CHANCE = 7  # random sizes rise this often in a row once in 40,000 tries
_EVEN = 1.1  # a leak adds the same tensors in each step, give or take rounding
_MOST_STEPS = 0.75  # a leak may skip a step, in which something else is freed


def find(replay: Replay) -> Suspect | None:
    trace, steps = replay.given, steps_of(replay.given)
    level, ends = allocated_level(trace), steps.end
    leaks = []
    for place, rows in rows_by_place(trace).items():
        last = np.searchsorted(trace.memory.start[rows], ends, "right") - 1
        # A step with no memory event says nothing.
        last, step = np.unique(last, return_index=True)
        last, step = rows[last[last >= 0]], step[last >= 0]
        if len(last) < HABIT:
            continue
        # The first step fills caches, and what the last one leaves the next might have freed.
        after, kept = level[last], _never_freed(trace, rows, last[0], last[-2])
        kept_by_step = sum_by(np.searchsorted(last, kept), trace.memory.change[kept], len(last))
        given_back = _freed_from_before(trace, rows, last[0])
        if growth := _leaked(np.diff(after), kept_by_step[1:-1], given_back):
            numbers = steps.number[step]
            leaks.append(
                f"{place} holds {size_text(growth)} more after each step: "
                f"{size_text(after[0])} after step {numbers[0]}, {size_text(after[-1])} after "
                f"step {numbers[-1]}.{_source(trace, kept)}"
            )
    if not leaks:
        return None
    return Suspect(
        " ".join(leaks),
        "Look for a list, cache or running total that keeps tensors or their graph: store "
        ".detach() or .item(), or nothing. A cache that grows by design, as in decoding, looks "
        "the same, and so may a queue that holds more steps than were recorded. This saves "
        "memory, not time.",
    )


def _leaked(growth: Ints, kept: Ints, given_back: int) -> float:
    """Bytes a step, or 0. `kept` is what each inner step allocated and never freed."""
    if _recurs(kept) and given_back < kept.sum() / 2:  # a full queue lets its oldest go
        return float(kept.mean())
    grows = growth >= _LEAST_BYTES
    if grows.mean() < _MOST_STEPS or not grows[-2:].any() or growth.sum() < growth[grows].sum() / 2:
        return 0
    # A batch of varying size that lives until the next one can grow a few times by chance.
    is_sure = grows.all() and (
        len(growth) >= _STEPS_BEYOND_CHANCE or growth.max() <= _EVEN * growth.min()
    )
    return float(np.median(growth)) if is_sure or (kept > 0).mean() >= _MOST_STEPS else 0


def _recurs(kept: Ints) -> bool:
    """Whether it happens in every nth step, from the start of the recording to its end."""
    at = np.flatnonzero(kept)
    if len(at) < HABIT:
        return False
    gaps = np.diff(at)
    return bool((gaps == gaps[0]).all() and max(at[0] + 1, len(kept) - at[-1]) <= gaps[0])


def _never_freed(trace: Trace, rows: Ints, after: int, until: int) -> Ints:
    """The allocations between these two memory events that are never freed."""
    memory = trace.memory
    rows = rows[(memory.address[rows] >= 0) & (memory.role[rows] != Role.RESERVE)]
    address = memory.address[rows]
    is_last = last_not_after(address, rows, address, np.full(len(rows), len(memory))) == np.arange(
        len(rows)
    )
    during = (after < rows) & (rows <= until)
    kept: Ints = rows[is_last & during & (memory.change[rows] > _SCALAR_BYTES)]
    return kept


def _freed_from_before(trace: Trace, rows: Ints, after: int) -> int:
    """Bytes allocated before the recording, and freed after this memory event."""
    memory = trace.memory
    rows = rows[memory.role[rows] != Role.RESERVE]
    first = rows[np.unique(memory.address[rows], return_index=True)[1]]
    return -int(np.minimum(memory.change[first[first > after]], 0).sum())


def _source(trace: Trace, kept: Ints) -> str:
    if not len(kept):
        return ""
    names = keys.host_names(
        trace, lookup(owners(trace), owner_of(trace)[kept], -1), "(no operator)"
    )
    row = heaviest(names.number, trace.memory.change[kept])
    at = (trace.memory.start[kept[row]] - trace.origin) / 1e6
    place = code_of(trace).place(trace.memory.parent[kept], trace.memory.change[kept])
    return (
        f" The most that is never freed comes from {quoted(names.values[names.number[row]])}"
        f"{f' in {place}' if place else ''}, "
        f"such as {size_text(trace.memory.change[kept[row]])} at {at:.3f} ms."
    )
