"""Infer steps from repetition, for a trace that marks none."""

import numpy as np

from profkit.enrich import identity
from profkit.enrich.launches import launches
from profkit.enrich.step_times import main_thread
from profkit.enrich.steps import Steps
from profkit.model.arrays import Interner, Ints, append
from profkit.model.kinds import Kind, Role
from profkit.model.trace import Trace

_REPEATING_SHARE = 0.85  # of names and of calls; the rest leaves room for set-up and logging
_AS_GOOD_SHARE = 0.02  # a larger count of turns wins unless it fits this much worse
_MOST_COUNTS_TRIED = 200  # each try looks at every name


def inferred_steps(trace: Trace) -> Steps:
    """One step for each turn of the program's loop. There are none if it has no loop."""
    borders = _loop_borders(trace)
    return Steps.between(trace, borders[:-1], borders[1:], main_thread(trace))


def _loop_borders(trace: Trace) -> Ints:
    """The starts of something that runs once in each turn of the program's loop, if it has one."""
    host = trace.host
    rows = np.flatnonzero(~host.is_a(Kind.MARK) & (trace.is_operator | ~host.is_a(Kind.RUNTIME)))
    used, position = np.unique(host.name[rows], return_inverse=True)
    families = (identity.family(identity.clean(text)) for text in trace.text(used))
    name = Interner[str]().numbers(families)[position]
    counts = np.bincount(name)
    updates = counts[name[host.role[rows] == Role.OPTIMIZATION]]
    turns = int(updates.min()) if len(updates) else _common_count(counts)
    if turns < 2:
        return host.start[:0]
    once = np.flatnonzero(counts[name] == turns)
    starts = np.unique(host.start[rows[name == name[once[np.argmin(host.start[rows[once]])]]]])
    for times in (host.start[rows], launches(trace).time):  # the turns must hold their share
        within = ((starts[0] <= times) & (times < starts[-1])).sum()
        if not len(updates) and within < _REPEATING_SHARE * len(times) * (turns - 1) / turns:
            return starts[:0]
    # What follows the last start is a whole turn only if the loop begins with that call.
    calls = np.bincount(np.searchsorted(starts, host.start[rows], "right"))
    whole = len(starts) > 1 and calls[-1] == calls[-2]
    return append(starts, host.end[rows[host.start[rows] >= starts[-1]]].max()) if whole else starts


def _common_count(counts: Ints) -> int:
    """The largest count that divides about as many of the others as any does, or 1."""

    def fit(turns: int) -> float:
        divided = counts % turns == 0
        # One range around the whole loop, and one call after it, say nothing against it.
        of_names = divided.sum() / max(len(counts) - min((counts == 1).sum(), 2), 1)
        return float(min(of_names, counts[divided].sum() / counts.sum()))

    fits = {
        turns: fit(turns) for turns in np.unique(counts[counts > 1])[:_MOST_COUNTS_TRIED].tolist()
    }
    needed = max(max(fits.values(), default=0) - _AS_GOOD_SHARE, _REPEATING_SHARE)
    return max((turns for turns, share in fits.items() if share >= needed), default=1)
