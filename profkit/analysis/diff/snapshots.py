"""Compare memory snapshots by the lines that hold their peaks. Memory has no noise to allow for."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from msgspec import structs

from profkit.analysis.arrange import arrange
from profkit.analysis.diff import budgets, tables
from profkit.analysis.diff.budgets import Check
from profkit.analysis.diff.report import Listing, gate_line, gate_verdict
from profkit.analysis.snapshot.run import SHORT_HISTORY
from profkit.analysis.snapshot.summary import HOW_TO_RECORD
from profkit.analysis.views import Request
from profkit.errors import ProfkitError
from profkit.model.limits import Gates
from profkit.model.pools import Held
from profkit.model.run import Peak, Run
from profkit.model.table import Report, Row, Table
from profkit.model.units import size_text

_LINE = re.compile(r":(\d{1,10})(?= in )")
_MOST_PAIRS = 10**4  # of lines in one function, among which a move is looked for


def judged(sides: Sequence[Sequence[Run]], gates: Gates, listing: Listing) -> Report:
    """The last side against the one before it, if there is one, and against the budgets."""
    if not all(run.held for side in sides for run in side):
        raise ProfkitError("cannot be judged: a memory snapshot compares only with another")
    by_rank = any(len({run.rank for run in side}) > 1 for side in sides)
    doubts = list(map(_doubt, ("the base", "the new side")[-len(sides) :], sides))
    sides = [[_of_job(side)] if by_rank else side for side in sides]
    base, new = sides[0], sides[-1]
    checks, headline = _checks(sides, gates, doubts), []
    changes = budgets.peak_changes(base, new)
    if not changes:
        raise ProfkitError("cannot be judged: the snapshots have no device in common")
    for side, runs in zip(("The new side", "The base"), reversed(sides), strict=False):
        headline += [
            f"{side} ran out of memory on {place}, so it needs at least {size_text(size)} more "
            "than it had then."
            for place, size in _failures(runs).items()
        ]
    found = [tables.gates(checks, listing.for_people)] * bool(checks or not listing.for_people)
    if len(sides) > 1:
        top = max(changes, key=lambda change: abs(change.new_bytes - change.base_bytes))
        headline.insert(0, _in_words(top))
        owners = _owners(base, new, [change.place for change in changes])
        request = Request(filter=listing.filter, top=listing.top)
        found += [*arrange([owners], request), tables.memory(changes)]
    headline += [f"{doubt[0].upper()}{doubt[1:]}." for doubt in doubts if doubt]
    if checks and (gates.time or any(one.measure != "peak-memory" for one in gates.budgets)):
        headline.append("A snapshot has no times, so only the limits on memory were checked.")
    if checks:
        headline.insert(0, gate_line(checks))
    return Report(found, headline, verdict=gate_verdict(checks) if checks else None)


def _doubt(side: str, runs: Sequence[Run]) -> str:
    """Why the true peak may be far higher than the one that was recorded."""
    if not all("history" in run.options for run in runs):
        return f"{side} has no history, so it shows its final state and not its peak"
    if any(SHORT_HISTORY in run.options for run in runs):
        return (
            f"the history of {side} may have missed the peak, since it holds no whole step and "
            "leaves much of the pool unused"
        )
    return ""


def _checks(sides: Sequence[Sequence[Run]], gates: Gates, doubts: list[str]) -> list[Check]:
    on_memory = [budget for budget in gates.budgets if budget.measure == "peak-memory"]
    if any(gates) and not (gates.memory or on_memory):
        raise ProfkitError("cannot be judged: a memory snapshot has no times; limit its memory")
    if not (on_memory or (gates.memory and len(sides) > 1)):
        return []
    # A program that died early has a low peak.
    failed = _failures(sides[-1]).items()
    died = [Check(f"failed request:{place}", "bytes", size, 0) for place, size in failed]
    absolute, added = budgets.checks(on_memory, sides[-1]), []
    if gates.memory and len(sides) > 1:
        added = budgets.memory_checks(sides[0], sides[-1], gates.memory)
    # Too low a peak could pass the new side, or fail it against the base.
    sure = [*died, *absolute, *(() if doubts[0] else added)]
    doubt = doubts[-1] or doubts[0] * any(check.failed for check in added)
    if doubt and not any(check.failed for check in sure):
        raise ProfkitError(f"cannot be judged: {doubt}; {HOW_TO_RECORD}, with a large max_entries")
    return [*died, *added, *absolute]


def _failures(runs: Sequence[Run]) -> dict[str, int]:
    held = (pair for run in runs for pair in run.held.items())
    return {place: one.failed_bytes for place, one in held if one.failed_bytes}


def _of_job(runs: Sequence[Run]) -> Run:
    """The devices of all ranks as those of one run. A rank's highest run stands for it."""
    peaks, held = dict[str, Peak](), dict[str, Held]()
    for run in sorted(runs, key=lambda run: max(p.highest_bytes for p in run.peaks.values())):
        peaks |= {f"rank {run.rank or 0} {place}": peak for place, peak in run.peaks.items()}
        held |= {f"rank {run.rank or 0} {place}": one for place, one in run.held.items()}
    return structs.replace(runs[0], rank=None, peaks=peaks, held=held)


def _in_words(change: budgets.PeakChange) -> str:
    place, before, after = change.place, change.base_bytes, change.new_bytes
    if before == after:
        return f"The peak is unchanged: {size_text(after)} on {place}."
    share = f" ({100 * (after - before) / before:+.1f}%)" if before else ""
    return (
        f"The peak on {place} {'rose' if after > before else 'fell'} by "
        f"{size_text(abs(after - before))}{share}: {size_text(before)} → {size_text(after)}."
    )


def _owners(base: Sequence[Run], new: Sequence[Run], places: Sequence[str]) -> Table:
    def lines(runs: Sequence[Run], place: str) -> dict[str, int]:
        middle = sorted(runs, key=lambda run: run.peaks[place].highest_bytes)[len(runs) // 2]
        return middle.held.get(place, Held({})).lines

    rows: list[Row] = [
        row | {"place": place, "delta_bytes": row["new_bytes"] - row["base_bytes"]}
        for place in places
        for row in _matched(lines(base, place), lines(new, place))
        if row["base_bytes"] != row["new_bytes"]
    ]
    rows.sort(key=lambda row: (-abs(row["delta_bytes"]), row["name"]))
    keys = ["name", "delta_bytes", "base_bytes", "new_bytes", "place", "base_line"]
    notes = [] if rows else ["Every line holds what it did."]
    return Table.of_rows("owners", "Changes at the peak", keys, rows, notes=notes, limit=10)


def _matched(base: dict[str, int], new: dict[str, int]) -> Iterator[Row]:
    """Pair the lines of each function, which an edit further up has moved together."""
    functions: dict[str, tuple[dict[int, str], dict[int, str]]] = defaultdict(lambda: ({}, {}))
    for side, names in enumerate((base, new)):
        for name in names:
            found = _LINE.search(name)
            functions[_LINE.sub("", name, 1)][side][int(found[1]) if found else 0] = name
    for before, after in functions.values():
        sizes = (
            {n: base[one] for n, one in before.items()},
            {n: new[one] for n, one in after.items()},
        )
        for old, line in _pairs(*sizes):
            moved = {"base_line": old} if old != line else {}
            yield {
                "name": after.pop(line),
                "base_bytes": base[before.pop(old)],
                "new_bytes": sizes[1][line],
                **moved,
            }
        yield from (
            {"name": one, "base_bytes": base[one], "new_bytes": 0} for one in before.values()
        )
        yield from ({"name": one, "base_bytes": 0, "new_bytes": new[one]} for one in after.values())


def _pairs(base: dict[int, int], new: dict[int, int]) -> Iterator[tuple[int, int]]:
    """Take the shift that pairs most lines of equal size, else most lines, until none is left."""
    base, new, is_first = dict(base), dict(new), True
    if len(base) * len(new) > _MOST_PAIRS:
        yield from ((line, line) for line in base.keys() & new.keys())
        return
    while base and new:
        shifts = Counter(b - a for a in base for b in new)
        equal = Counter(b - a for a in base for b in new if base[a] == new[b])
        shift = max(shifts, key=lambda by: (equal[by], shifts[by], -abs(by)))
        if not (is_first or equal[shift] or len(base) == len(new) == shifts[shift]):
            if not shifts[0]:
                return
            shift = 0
        for line in [line for line in base if line + shift in new]:
            del base[line], new[line + shift]
            yield line, line + shift
        is_first = False
