"""A server compared phase by phase. The gate on time must hold in every phase."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from profkit.errors import ProfkitError
from profkit.model.limits import Gates
from profkit.model.run import Run, step_ns
from profkit.model.table import Report, Row, Table
from profkit.model.verdict import Verdict

Judge = Callable[[list[list[Run]], Gates], Report]
_WORST_LAST = (Verdict.SLOWER, Verdict.UNDECIDED, Verdict.FAIL)


def by_phase(runs: Sequence[Run]) -> dict[str | None, list[Run]]:
    """The phase that is typical of the first trace comes first."""
    found = defaultdict(list)
    for run in runs:
        found[run.phase].append(run)
    return dict(found)


def of_main_phase(runs: Sequence[Run]) -> list[Run]:
    """Runs without phases stay, so that a mixture is noticed."""
    return [run for run in runs if None in (run.phase, runs[0].phase) or run.phase == runs[0].phase]


def judged(sides: list[list[Run]], gates: Gates, judge: Judge) -> Report:
    """The report is that of the phase that fares worst. Other limits hold in the first alone."""
    base, new = by_phase(sides[0]), by_phase(sides[-1])
    shared, every = [phase for phase in new if phase in base], {*base, *new}
    if len(sides) == 1 or len(every) == 1 or not shared or None in every:
        return judge(list(map(of_main_phase, sides)), gates)
    reports = {}
    for phase in shared:
        own = gates if phase == shared[0] else Gates(gates.time)
        try:
            reports[phase] = judge([base[phase], new[phase]], own)
        except ProfkitError as error:
            raise ProfkitError(f"{phase} steps: {error}") from error
    # Without a gate on time, what happens in the other phases decides nothing.
    deciding = list(reports.values())[: 1 if any(gates) and not gates.time else None]
    result = max(deciding, key=_badness)
    rows = [_row(phase, base[phase], new[phase], one) for phase, one in reports.items()]
    result.tables.append(Table.of_rows("phases", "Phases", list(rows[0]), rows))
    if lone := sorted(map(str, every - set(shared))):
        result.headline.append(f"Only one side has {' and '.join(lone)} steps to compare.")
    return result


def _badness(report: Report) -> int:
    return _WORST_LAST.index(report.verdict) if report.verdict in _WORST_LAST else -1


def _row(phase: str | None, base: list[Run], new: list[Run], report: Report) -> Row:
    before, after = step_ns(base), step_ns(new)
    times = {"base_step_ns": before, "new_step_ns": after, "delta_ns": after - before}
    return {"phase": phase, **times, "verdict": str(report.verdict)}
