"""Absolute limits on one side, and the gate on peak memory."""

from collections.abc import Sequence
from difflib import get_close_matches
from statistics import median
from typing import NamedTuple

from profkit.analysis.diff import match
from profkit.enrich.identity import spelling_of
from profkit.enrich.names import in_prose
from profkit.errors import ProfkitError
from profkit.model.limits import Budget, Limit
from profkit.model.run import Run, step_ns

_NO_MEMORY = "memory was not recorded: the profiler needs profile_memory=True"
_STEADY = 0.99  # a peak that every step comes this close to is no accident


class Check(NamedTuple):
    name: str
    unit: str  # ns, bytes, pct or calls
    value: float
    limit: float
    rank: int | None = None  # in a job, the one that does worst
    is_open: bool = False  # The value is within the limit, but the truth may be far above it.

    @property
    def failed(self) -> bool:
        return self.value > self.limit

    @property
    def passed(self) -> bool:
        return not self.failed and not self.is_open


class PeakChange(NamedTuple):
    place: str
    base_bytes: int
    new_bytes: int
    proven_bytes: int


def checks(budgets: Sequence[Budget], runs: Sequence[Run]) -> list[Check]:
    """A budget that matches nothing is an error: it would pass for ever."""
    pairs = match.pairs(runs, runs) if any(b.measure in ("calls", "time") for b in budgets) else []
    found = []
    for budget in budgets:
        try:
            unit, value = _measure(budget, runs, pairs)
        except LookupError as error:
            raise ProfkitError(f"the budget {budget.label} matches nothing: {error}") from None
        found.append(Check(budget.label, unit, value, budget.limit.amount))
    return found


def _measure(budget: Budget, runs: Sequence[Run], pairs: list[match.Pair]) -> tuple[str, float]:
    if budget.measure == "step":
        if any(run.marks == "none" for run in runs):
            raise LookupError("the trace has no steps, and none could be inferred")
        return "ns", step_ns(runs)
    if budget.measure == "peak-memory":
        return "bytes", _peak(budget.name, runs)
    if budget.measure == "idle":
        if any(run.idle_ns is None for run in runs):
            raise LookupError("the trace has no device work")
        if budget.limit.is_percent:
            return "pct", median(100 * (run.idle_ns or 0) / max(run.step_ns, 1) for run in runs)
        return "ns", round(median(run.idle_ns or 0 for run in runs))
    sides = _named(budget.name, runs[0].producer, pairs)
    if budget.measure == "calls":
        return "calls", round(sum(side.calls for side in sides), 2)
    return "ns", round(sum(median(side.each("total_ns")) for side in sides))


def _peak(place: str, runs: Sequence[Run]) -> int:
    places = _places(runs)
    if not places or (place and place not in places):
        raise LookupError(f"the places are {', '.join(places)}" if places else _NO_MEMORY)
    return max(_highest(runs, one) for one in ([place] if place else places))


def _named(name: str, producer: str, pairs: list[match.Pair]) -> list[match.Side]:
    wanted = spelling_of(producer).identity(name)
    if sides := [p.new for p in pairs if name == p.work.name or wanted == p.key.name]:
        return sides
    close = get_close_matches(in_prose(name), {in_prose(pair.work.name) for pair in pairs}, 1)
    raise LookupError("no step has that name" + (f"; the closest is {close[0]}" if close else ""))


def _places(runs: Sequence[Run]) -> list[str]:
    """Those that every run recorded."""
    return sorted(set.intersection(*(set(run.peaks) for run in runs)))


def _highest(runs: Sequence[Run], place: str) -> int:
    return round(median(run.peaks[place].highest_bytes for run in runs))


def peak_changes(base: Sequence[Run], new: Sequence[Run]) -> list[PeakChange]:
    changes = []
    for place in _places([*base, *new]):
        before, after = ([run.peaks[place] for run in side] for side in (base, new))
        # Where the base's peak moves from step to step, one high step may be chance.
        steady = all(peak.least_bytes >= _STEADY * peak.highest_bytes for peak in before)
        floor = min(peak.highest_bytes if steady else peak.typical_bytes for peak in after)
        proven = max(floor - max(peak.highest_bytes for peak in before), 0)
        changes.append(PeakChange(place, _highest(base, place), _highest(new, place), proven))
    return changes


def memory_checks(base: Sequence[Run], new: Sequence[Run], limit: Limit) -> list[Check]:
    changes = peak_changes(base, new)
    if lost := set(_places(base)) - set(_places(new)):
        raise ProfkitError(f"cannot be judged: the new side has no memory events at {min(lost)}")
    if not changes:
        raise ProfkitError(f"cannot be judged: {_NO_MEMORY}")
    return [
        Check(f"added memory:{c.place}", "bytes", c.proven_bytes, round(limit.of(c.base_bytes)))
        for c in changes
    ]
