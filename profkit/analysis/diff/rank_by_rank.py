"""Two jobs compared rank by rank. Each gate must hold on every rank."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import median

from profkit.analysis.diff import budgets, report, tables
from profkit.analysis.diff.budgets import Check
from profkit.analysis.diff.change import Doubt
from profkit.analysis.diff.compare import Comparison, compare
from profkit.analysis.diff.report import ADDED_TIME, Listing
from profkit.analysis.diff.timing import ALPHA
from profkit.errors import ProfkitError
from profkit.model.limits import Budget, Gates
from profkit.model.notices import Notices
from profkit.model.ranks import listed
from profkit.model.run import Run, step_ns
from profkit.model.table import Report, Row, Table
from profkit.model.units import counted

Ranks = Mapping[int, Sequence[Run]]
_ROWS_SHOWN = 8


def by_rank(runs: Sequence[Run]) -> Ranks:
    ranks = defaultdict(list)
    for run in runs:
        ranks[run.rank or 0].append(run)
    return dict(sorted(ranks.items()))


def against_budgets(ranks: Ranks, gates: Gates, listing: Listing) -> Report:
    slowest = max(ranks.values(), key=step_ns)
    result = report.on_budgets(slowest, _budget_checks(gates.budgets, ranks), listing)
    result.headline.append(f"That is the slowest of {counted(len(ranks), 'rank')}.")
    return result


def against_base(base: Ranks, new: Ranks, gates: Gates, listing: Listing) -> Report:
    """The report is that of the rank whose own work grew the most, with a table of all ranks."""
    comparisons = {rank: compare(base[rank], new[rank]) for rank in new if rank in base}
    if not comparisons:
        raise ProfkitError(
            f"cannot be judged: the base has {listed(list(base))}, the new side {listed(list(new))}"
        )
    _doubt_lone_timings(list(comparisons.values()))
    checks = {}
    for rank, one in comparisons.items():
        try:
            found = report.checks_of(one, gates._replace(budgets=()))
        except ProfkitError as error:
            raise ProfkitError(f"rank {rank}: {error}") from error
        checks[rank] = [check._replace(rank=rank) for check in found]
    slower = [
        rank for rank, one in comparisons.items() if report.is_slower(one, checks[rank], gates)
    ]
    unjudged = [rank for rank, one in comparisons.items() if one.obstacle]
    risen = [rank for rank, own in checks.items() if any(check.is_open for check in own)]
    suspects = unjudged or slower or risen or comparisons
    main = max(suspects, key=lambda rank: _own_ns(comparisons[rank]))
    waiting = [rank for rank in slower if rank != main and _only_waited(comparisons[rank])]

    worst = _worst([check for own in checks.values() for check in own])
    worst = [checks[main][0] if check.name == ADDED_TIME and slower else check for check in worst]
    worst += _budget_checks(gates.budgets, new)
    result = report.on_changes(comparisons[main], worst, gates, listing)
    result.warnings = _warnings(comparisons, new.keys() - base.keys())
    result.headline.insert(1, _about(main, slower, waiting, len(comparisons)))
    blamed = {rank: comparisons[rank] for rank in slower if rank not in waiting}
    result.tables = [
        _regressions(table, blamed, listing.top) if table.name == "regressions" else table
        for table in result.tables
    ]
    result.tables.append(_ranks(comparisons, checks, any(gates[:2])))
    return result


def lost_ranks(base: Sequence[Run], new: Sequence[Run]) -> list[int]:
    """The base's ranks that the new job has too, but gave no trace of."""
    ranks, size = by_rank(base).keys(), new[0].world_size or math.inf
    return [rank for rank in ranks - by_rank(new).keys() if rank < size and len(ranks) > 1]


def _doubt_lone_timings(comparisons: list[Comparison]) -> None:
    """Each rank is one more chance for noise to stand out, unless most of them agree."""
    timed = [
        (change, (change.pair.key, change.kind))
        for one in comparisons
        for change in one.changes
        if change.p_value is not None and not change.doubt
    ]
    seen = Counter(what for _, what in timed)
    for change, what in timed:
        if 2 * seen[what] <= len(comparisons):
            change.p_value = min((change.p_value or 0) * len(comparisons), 1)
            change.doubt = Doubt.NOISE if change.p_value > ALPHA else None


def _stopped_ns(one: Comparison) -> int | None:
    """How much longer a step stands still in collectives."""
    if any(run.stopped_ns is None for run in (*one.base, *one.new)):
        return None
    before, after = (median(run.stopped_ns or 0 for run in runs) for runs in (one.base, one.new))
    return round(after - before)


def _own_ns(one: Comparison) -> int:
    return one.proven_ns - max(_stopped_ns(one) or 0, 0)


def _only_waited(one: Comparison) -> bool:
    """Its steps grew in collectives, and not by anything that it now does."""
    work = sum(change.ns for change in one.changes if not change.doubt and not change.is_timing)
    return 2 * max(_own_ns(one), work) < one.proven_ns


def _worst(checks: list[Check]) -> list[Check]:
    """For each limit, the rank that is furthest over it or nearest to it."""
    by_name = defaultdict(list)
    for check in checks:
        by_name[check.name].append(check)
    return [
        max(own, key=lambda c: (c.failed, c.is_open, c.value - c.limit)) for own in by_name.values()
    ]


def _budget_checks(limits: Sequence[Budget], ranks: Ranks) -> list[Check]:
    """A name need not be on every rank, since the stages of a pipeline differ."""
    found = []
    for budget in limits:
        own, errors = [], []
        for rank, runs in ranks.items():
            try:
                own += [check._replace(rank=rank) for check in budgets.checks([budget], runs)]
            except ProfkitError as error:
                errors.append(ProfkitError(f"rank {rank}: {error}"))
        if errors and not (own and budget.name):
            raise errors[0]
        found += _worst(own)
    return found


def _about(main: int, slower: list[int], waiting: list[int], count: int) -> str:
    if count == 1:
        return f"Only rank {main} is on both sides."
    text = f"Of {counted(count, 'rank')}, this is rank {main}, whose own work grew the most."
    if not slower:
        return f"Of {counted(count, 'rank')}, none fares worse than rank {main}, shown here."
    if also := [rank for rank in slower if rank != main and rank not in waiting]:
        text += f" Also slower: {listed(also)}."
    return text + (f" Only waiting longer in collectives: {listed(waiting)}." if waiting else "")


def _warnings(comparisons: Mapping[int, Comparison], only_new: set[int]) -> Notices:
    notices = Notices()
    for one in comparisons.values():
        notices.extend([notice for notice in one.warnings if notice.code not in notices])
    if only_new:
        notices.add("no_base_rank", f"the base has no {listed(list(only_new))} to compare with")
    return notices


def _regressions(model: Table, blamed: Mapping[int, Comparison], top: int | None) -> Table:
    rows = [row | {"rank": rank} for rank, one in blamed.items() for row in tables.blamed(one)]
    rows.sort(key=lambda row: -row["delta_ns"])
    return Table.of_rows(model.name, model.title, [*model.columns, "rank"], rows[: top or None])


def _ranks(
    comparisons: Mapping[int, Comparison], checks: Mapping[int, list[Check]], is_gated: bool
) -> Table:
    rows: list[Row] = [
        {
            "rank": rank,
            "base_step_ns": step_ns(one.base),
            "new_step_ns": step_ns(one.new),
            "delta_ns": step_ns(one.new) - step_ns(one.base),
            "delta_exposed_ns": _stopped_ns(one),
            "proven_ns": one.proven_ns,
            "passed": all(check.passed for check in checks[rank]) if is_gated else None,
        }
        for rank, one in sorted(comparisons.items(), key=lambda item: -_own_ns(item[1]))
    ]
    return Table.of_rows("ranks", "Ranks", list(rows[0]), rows, limit=_ROWS_SHOWN)
