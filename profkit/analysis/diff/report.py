"""The verdict on two sides, or on one side against its budgets."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from profkit.analysis.arrange import name_test
from profkit.analysis.diff import budgets, old_baselines, tables
from profkit.analysis.diff.budgets import Check
from profkit.analysis.diff.compare import Comparison, compare
from profkit.analysis.diff.timing import NOTICEABLE_SHARE
from profkit.errors import ProfkitError
from profkit.model.limits import Gates
from profkit.model.run import Run, step_ns
from profkit.model.table import Report, Table, as_column
from profkit.model.units import counted, time_text
from profkit.model.verdict import Verdict

ADDED_TIME = "added time"
_MOST_NAMED = 3  # limits, which is what fits the verdict's line


class Listing(NamedTuple):
    """Which rows to show. It never changes the verdict."""

    format: str = "json"
    top: int | None = None
    filter: str | None = None

    @property
    def for_people(self) -> bool:
        return self.format not in ("json", "csv")


def against_budgets(runs: Sequence[Run], gates: Gates, listing: Listing) -> Report:
    return on_budgets(runs, budgets.checks(gates.budgets, runs), listing)


def on_budgets(runs: Sequence[Run], checks: list[Check], listing: Listing) -> Report:
    headline = [gate_line(checks), f"Step: {time_text(step_ns(runs))}, from {described(runs)}."]
    found = [tables.gates(checks, listing.for_people)]
    if not listing.for_people:
        found.append(Table.of_rows("regressions", "Regressions", ("name", "kind", "delta_ns"), []))
    return Report(found, headline, verdict=gate_verdict(checks))


def against_base(base: Sequence[Run], new: Sequence[Run], gates: Gates, listing: Listing) -> Report:
    comparison = compare(base, new)
    return on_changes(comparison, checks_of(comparison, gates), gates, listing)


def checks_of(comparison: Comparison, gates: Gates) -> list[Check]:
    """The check on time comes first."""
    base, new = comparison.base, comparison.new
    if comparison.obstacle and any(gates):
        raise ProfkitError(f"cannot be judged: {comparison.obstacle}")
    checks = []
    if gates.time:
        limit = round(gates.time.of(step_ns(base)))
        proven, rise = comparison.proven_ns, comparison.rise
        is_open = bool(rise and rise.doubt and proven <= limit < rise.ns)
        checks.append(Check(ADDED_TIME, "ns", proven, limit, is_open=is_open))
    checks += budgets.memory_checks(base, new, gates.memory) if gates.memory else []
    return checks + budgets.checks(gates.budgets, comparison.given)


def is_slower(comparison: Comparison, checks: list[Check], gates: Gates) -> bool:
    return checks[0].failed if gates.time else comparison.proven_ns > 0 and not any(gates)


def on_changes(
    comparison: Comparison, checks: list[Check], gates: Gates, listing: Listing
) -> Report:
    base, new = comparison.base, comparison.new
    slower, passed = is_slower(comparison, checks, gates), all(check.passed for check in checks)
    wanted = name_test(listing.filter or "")
    changes = [change for change in comparison.changes if wanted(change.pair.work.name)]
    is_short = listing.format in ("table", "markdown") and listing.top is None
    others = [
        tables.categories(base, new, is_short),
        tables.memory(budgets.peak_changes(base, new)),
    ]
    verdict = _verdict(comparison, checks)
    if listing.for_people:
        top = Table.limit if listing.filter and listing.top is None else listing.top
        found = tables.for_people(comparison, changes, top, listing.format == "html") + others
        if len(checks) > bool(gates.time):
            found.insert(0, tables.gates(checks, True))
    else:
        found = tables.for_machines(comparison, changes, listing.top, slower) + others
        found += [
            tables.gates(checks, False),
            _summary(comparison, passed),
        ]
    headline = _headline(comparison, gates, checks, verdict)
    result = Report(found, headline, comparison.warnings, verdict=verdict)
    if listing.format == "html":
        from profkit.analysis.timeline.diff import compared

        result.timeline = compared(_typical_strip(base), _typical_strip(new), found)
    if verdict is Verdict.UNDECIDED:
        withhold(result, headline[0])
    return result


def _typical_strip(runs: Sequence[Run]) -> Any:
    occasion = sorted(runs, key=lambda run: run.cycle_ns)[(len(runs) - 1) // 2].occasion
    return occasion and occasion.strip


def withhold(result: Report, first_line: str) -> None:
    """Give no verdict."""
    result.verdict, result.headline[0] = Verdict.UNDECIDED, first_line
    for table in result.tables:
        if table.name == "summary":
            table.columns["passed"] = as_column([False])
        if table.title == tables.PROVEN:
            table.title = "Changes, per step"


def gate_verdict(checks: list[Check]) -> Verdict:
    if any(check.failed for check in checks):
        return Verdict.FAIL
    return Verdict.PASS if all(check.passed for check in checks) else Verdict.UNDECIDED


def _verdict(comparison: Comparison, checks: list[Check]) -> Verdict:
    if comparison.obstacle:
        return Verdict.UNDECIDED
    if checks:
        return gate_verdict(checks)
    proven = comparison.proven_ns
    if not proven or abs(proven) < NOTICEABLE_SHARE * step_ns(comparison.base):
        return Verdict.UNCHANGED
    return Verdict.SLOWER if proven > 0 else Verdict.FASTER


def _summary(comparison: Comparison, passed: bool) -> Table:
    row: dict[str, object] = {"passed": passed}
    for side, runs in (("base", comparison.base), ("new", comparison.new)):
        row |= {f"{side}_runs": len(runs), f"{side}_steps": sum(run.steps for run in runs)}
        row[f"{side}_step_ns"] = step_ns(runs)
    row["delta_ns"] = step_ns(comparison.new) - step_ns(comparison.base)
    row["proven_ns"] = comparison.proven_ns
    return Table.of_rows("summary", "Summary", list(row), [row])


def gate_line(checks: list[Check]) -> str:
    if not (failed := [check.name for check in checks if check.failed]):
        return f"PASS: within {counted(len(checks), 'limit')}."
    more = f" and {len(failed) - _MOST_NAMED} more" if len(failed) > _MOST_NAMED else ""
    return f"FAIL: over the limit on {', '.join(failed[:_MOST_NAMED])}{more}."


def _headline(
    comparison: Comparison, gates: Gates, checks: list[Check], verdict: Verdict
) -> list[str]:
    before, after, proven = step_ns(comparison.base), step_ns(comparison.new), comparison.proven_ns

    def with_share(nanos: int) -> str:
        return f"{tables.signed(nanos)} ({100 * nanos / max(before, 1):+z.1f}%)" if nanos else "0"

    finding = (
        f"proven changes come to {with_share(proven)} a step" if proven else "no proven change"
    )
    if comparison.obstacle:
        lines = [f"No verdict: {comparison.obstacle}."]
    elif verdict is Verdict.UNDECIDED:
        lines = ["No verdict: the step is far slower, but the cause cannot be judged."]
    elif gates.time and len(checks) == 1:
        side = "within" if verdict is Verdict.PASS else "over"
        lines = [f"{verdict.name}: {finding}, {side} the limit of {gates.time.text}."]
    elif checks or verdict is Verdict.UNCHANGED:
        lines = [*([gate_line(checks)] if checks else []), f"{finding.capitalize()}."]
    else:
        lines = [f"{verdict.capitalize()}: {finding}."]
    whole = any(run.marks == "none" for run in (*comparison.base, *comparison.new))
    moved = f", {with_share(after - before)}" if after != before else ""
    times = f"{time_text(before)} → {time_text(after)}{moved}."
    if comparison.is_uneven:
        lines.append(f"Mean step: {times} The steps differ too much to compare their medians.")
    else:
        lines.append(f"{'Trace' if whole else 'Step'}: {times}")
    lines.append(f"Base: {described(comparison.base)}. New: {described(comparison.new)}.")
    lines += [comparison.rise.text] if comparison.rise else []
    return lines + [old_baselines.LACKS] * old_baselines.lacks_sizes(comparison.base)


def described(runs: Sequence[Run]) -> str:
    if len(ranks := {run.rank for run in runs}) > 1:
        first = [run for run in runs if run.rank == runs[0].rank]
        return f"{len(ranks):,} ranks, the first with {described(first)}"
    marks = {run.marks for run in runs}
    noun = "step" if marks == {"marked"} else "inferred step"
    steps = counted(sum(run.steps for run in runs), f"{runs[0].phase or ''} {noun}".lstrip())
    skipped = sum(run.skipped_steps for run in runs)
    text = f"{counted(len(runs), 'run')}, {'no steps' if 'none' in marks else steps}"
    return text + (f" ({skipped:,} left out)" if skipped else "")
