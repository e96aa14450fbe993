from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from profkit.cli import options, rank_options, start_numpy
from profkit.errors import ProfkitError
from profkit.model import limits
from profkit.model.limits import Budget, Gates
from profkit.model.ranks import listed

if TYPE_CHECKING:
    from profkit.analysis.diff.report import Listing, Verdict
    from profkit.model.run import Run

_SIDE = click.Path(readable=False, allow_dash=True)


def _budget(text: str) -> Budget:
    label, _, limit = text.rpartition("=")
    return limits.budget(label, limit)


def _parsed(parse: Callable[[str], object]) -> Callable[[Any, Any, Any], object]:
    def callback(_ctx: click.Context, _param: click.Parameter, given: Any) -> object:
        try:
            if isinstance(given, tuple):
                return tuple(map(parse, given))
            return None if given is None else parse(given)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return callback


@click.command()
@click.argument("first", metavar="[BASE]", type=_SIDE)
@click.argument("second", metavar="NEW", type=_SIDE, required=False)
@click.option(
    "--fail-above",
    "time",
    metavar="LIMIT",
    callback=_parsed(limits.time_limit),
    help="Exit 1 if proven changes add more to a step: 3% or 2ms.",
)
@click.option(
    "--fail-above-memory",
    "memory",
    metavar="LIMIT",
    callback=_parsed(limits.size_limit),
    help="Exit 1 if a memory peak grows by more: 5% or 100MiB.",
)
@click.option(
    "--budget",
    "budgets",
    multiple=True,
    metavar="WHAT=LIMIT",
    callback=_parsed(_budget),
    help="Exit 1 if NEW is over: step=50ms, peak-memory=2GiB, idle=20%, calls:NAME=40 or "
    "time:NAME=5ms. Repeatable.",
)
@click.option("--config", metavar="FILE", help="Take [tool.profkit] from this TOML file.")
@click.option("--no-config", is_flag=True, help="Ignore the nearest pyproject.toml.")
@click.option("--save", metavar="FILE", help="Write NEW as a baseline, and judge nothing.")
@click.option("--filter", metavar="TEXT", help="List only these names. The verdict stays.")
@click.option("--top", type=click.IntRange(0), metavar="N", help="List N changes; 0 for all.")
@options.part_options
@options.phase_option
@options.style_options
@rank_options.scheduler
def diff(first: str, second: str | None, save: str | None, **given: Any) -> None:
    """Show what changed in a step from BASE to NEW, and gate CI on it.

    Each side is a trace, a folder of repeated runs or a saved baseline. Changes
    in the work count from one pair of runs; changes in timing alone need three
    runs a side. Exit status: 1 if a gate fails, 2 if the input cannot be judged.

    A folder may also hold the ranks of a job. They are compared rank by rank.

    \b
    Examples:
      profkit diff before.json.gz after.json.gz
      profkit diff main_runs/ --save baseline.json
      profkit diff baseline.json runs/ --fail-above 3% --format markdown
      profkit diff runs/ --budget step=50ms --budget calls:aten::copy_=40
    """
    flags: Gates = options.pop(Gates, given)
    part: options.Part = options.pop(options.Part, given)
    style: options.Style = options.pop(options.Style, given)
    if save and (second or any(flags) or style.output):
        raise click.UsageError("--save takes one side, and no gate or -o.")
    if not second and (flags.time or flags.memory):
        raise click.UsageError("--fail-above needs two sides: BASE and NEW.")
    if first == second == "-":
        raise click.UsageError("Only one side can come from standard input.")
    start_numpy()
    if save:
        return _save(first, save, part, given["scheduler"], style.force)
    gates = _with_settings(flags, given["config"], given["no_config"])
    if not second and not gates.budgets:
        raise click.UsageError("Name a second side to compare with, or give --budget or --save.")
    from profkit.analysis.diff import rank_by_rank, report
    from profkit.cli import output, sides
    from profkit.formats.folders import names_many
    from profkit.model.notices import Notices

    named = [first, second] if second else [first]
    output.check_report_target(style, named)
    warnings = Notices()
    how = sides.reading_of(part, given["scheduler"], style.output)
    runs = [sides.read(side, how, warnings) for side in named]
    listing = report.Listing(style.format, given["top"], given["filter"])
    result, status = _judged(runs, gates, listing)
    is_one_trace = not names_many(named[-1:]) and len(runs[-1]) == 1
    lost = [] if is_one_trace else rank_by_rank.lost_ranks(runs[0], runs[-1])
    if any(gates) and not status and (lost or "unreadable_rank" in warnings):
        # The rank that is not there may be the one that would fail.
        cause = f"the new side has no {listed(lost)}" if lost else "a rank could not be read"
        rank_by_rank.withhold(result, cause)
        status = 2
    output.warn("diff", result.warnings, part.strict)
    result.warnings.extend(warnings)
    output.emit(result, style, named)
    if status:
        if style.output or not listing.for_people:  # or a CI log would not say why
            output.say(result.headline[0])
        raise SystemExit(status)
    return None


def _judged(sides: "list[list[Run]]", gates: Gates, listing: "Listing") -> "Verdict":
    from profkit.analysis.diff import rank_by_rank, report

    ranks = list(map(rank_by_rank.by_rank, sides))
    if len(sides) == 2:
        if max(map(len, ranks)) > 1:
            return rank_by_rank.against_base(ranks[0], ranks[1], gates, listing)
        return report.against_base(sides[0], sides[1], gates, listing)
    if len(ranks[0]) > 1:
        return rank_by_rank.against_budgets(ranks[0], gates, listing)
    return report.against_budgets(sides[0], gates, listing)


def _with_settings(flags: Gates, config: str | None, no_config: bool) -> Gates:
    """A flag replaces the setting, or the budget, of the same name."""
    from profkit.formats import settings

    path = Path(config) if config else None if no_config else settings.nearest()
    stored = settings.read(path) if path else Gates()
    if config and not any(stored):
        raise ProfkitError(f"{config}: it sets no gate under [tool.profkit]")
    budgets = {budget.label: budget for budget in (*stored.budgets, *flags.budgets)}
    return Gates(flags.time or stored.time, flags.memory or stored.memory, tuple(budgets.values()))


def _save(side: str, path: str, part: options.Part, scheduler: str | None, force: bool) -> None:
    from profkit.analysis.diff.report import described
    from profkit.cli import output, sides
    from profkit.formats import baseline
    from profkit.formats.existing import Content
    from profkit.formats.outputs import whole_file
    from profkit.model.notices import Notices

    output.check_target(path, [side], Content.BASELINE, force=force)
    warnings = Notices()
    runs = sides.read(side, sides.reading_of(part, scheduler, path), warnings)
    if "unreadable_rank" in warnings:
        raise ProfkitError(f"{side}: no baseline was saved, since it would lack a rank")
    with (
        output.clean_termination(),
        output.standard_output() if path == "-" else whole_file(path) as file,
    ):
        file.write(baseline.text(runs).encode())
    output.say(f"saved a baseline of {described(runs)}")
