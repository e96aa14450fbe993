"""`diff`: compare two sides, hold one against its budgets, or save one as a baseline."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from profkit.analysis.diff import phases, rank_by_rank, report, snapshots
from profkit.analysis.diff.report import Listing
from profkit.driver.caller import Caller
from profkit.driver.many import UNREADABLE_RANK
from profkit.driver.reports import deliver
from profkit.driver.sides import Sides
from profkit.driver.sources import Source
from profkit.errors import ProfkitError
from profkit.formats import baseline
from profkit.formats.existing import Content
from profkit.model.limits import Gates
from profkit.model.ranks import listed
from profkit.model.run import Run
from profkit.model.table import Report
from profkit.model.verdict import Verdict

_OTHERS = "The other ranks are within the limits."


def diff(
    sides: Sequence[Source],
    gates: Gates,
    config: str | bool,
    caller: Caller,
    top: int | None = None,
    filter: str | None = None,
) -> Report:
    """Judge the last side. The base, if there is one, comes before it.

    `config` is a TOML file with more gates, True for the nearest pyproject.toml or False for none.
    """
    if len(sides) == 1 and (gates.time or gates.memory):
        raise ProfkitError("a limit on added time or memory needs two sides, a base and a new one")
    paths = [path for side in sides for path in side.paths]
    if paths.count("-") > 1:
        raise ProfkitError("only one side can come from standard input")
    gates = _with_settings(gates, config)
    if len(sides) == 1 and not gates.budgets:
        raise ProfkitError("name a second side to compare with, give a budget, or save a baseline")
    caller.check_output(paths, Content.TEXT)
    reader = Sides(caller)
    runs = reader.read_all(sides)
    judge = partial(_judged, listing=Listing(caller.format, top, filter))
    result = phases.judged(runs, gates, judge)
    if result.verdict is Verdict.PASS:
        # A rank that is not there may be the one that would fail.
        is_one_trace = not sides[-1].is_many and len(phases.of_main_phase(runs[-1])) == 1
        if not is_one_trace and (lost := rank_by_rank.lost_ranks(runs[0], runs[-1])):
            report.withhold(result, f"No verdict: the new side has no {listed(lost)}. {_OTHERS}")
        elif UNREADABLE_RANK in reader.warnings:
            report.withhold(result, f"No verdict: a rank could not be read. {_OTHERS}")
    caller.warn("diff", result.warnings)
    result.warnings.extend(reader.warnings)
    return deliver(result, "diff", [side.name for side in sides], caller)


def save_baseline(side: Source, caller: Caller) -> None:
    caller.check_output(side.paths, Content.BASELINE)
    reader = Sides(caller)
    runs = reader.read(side)
    if UNREADABLE_RANK in reader.warnings:
        raise ProfkitError(f"{side.name}: no baseline was saved, since it would lack a rank")
    with caller.open_output() as file:
        file.write(baseline.text(runs).encode())
    saved = "; ".join(map(report.described, phases.by_phase(runs).values()))
    caller.say(f"saved a baseline of {saved}")


def _judged(sides: list[list[Run]], gates: Gates, listing: Listing) -> Report:
    if any(run.held for side in sides for run in side):
        return snapshots.judged(sides, gates, listing)
    ranks = list(map(rank_by_rank.by_rank, sides))
    is_job = max(map(len, ranks)) > 1
    if len(sides) == 1 and is_job:
        return rank_by_rank.against_budgets(ranks[0], gates, listing)
    if len(sides) == 1:
        return report.against_budgets(sides[0], gates, listing)
    if is_job:
        return rank_by_rank.against_base(ranks[0], ranks[1], gates, listing)
    return report.against_base(sides[0], sides[1], gates, listing)


def _with_settings(given: Gates, config: str | bool) -> Gates:
    """A gate that was given replaces the setting, or the budget, of the same name."""
    if config is False:
        return given
    from profkit.formats import settings

    path = Path(config) if isinstance(config, str) else settings.nearest()
    stored = settings.read(path) if path else Gates()
    if isinstance(config, str) and not any(stored):
        raise ProfkitError(f"{config}: it sets no gate under [tool.profkit]")
    budgets = {budget.label: budget for budget in (*stored.budgets, *given.budgets)}
    return Gates(given.time or stored.time, given.memory or stored.memory, tuple(budgets.values()))
