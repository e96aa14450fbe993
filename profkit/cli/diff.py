from collections.abc import Callable
from typing import Any

import click

from profkit.cli import options
from profkit.cli.startup import start_numpy
from profkit.model import limits
from profkit.model.limits import Gates
from profkit.model.selection import Selection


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
@click.argument("first", metavar="[BASE]", type=options.PATH)
@click.argument("second", metavar="NEW", type=options.PATH, required=False)
@click.option(
    "--fail-above",
    "time",
    metavar="LIMIT",
    callback=_parsed(limits.time_limit),
    help="Fail if the proven changes add more than this to a step, as in 3% or 2ms.",
)
@click.option(
    "--fail-above-memory",
    "memory",
    metavar="LIMIT",
    callback=_parsed(limits.size_limit),
    help="Fail if a memory peak grows by more than this, as in 5% or 100MiB.",
)
@click.option(
    "--budget",
    "budgets",
    multiple=True,
    metavar="WHAT=LIMIT",
    callback=_parsed(limits.written_budget),
    help=f"Fail if NEW is over this limit: {limits.BUDGET_FORMS}. Repeatable.",
)
@click.option("--config", metavar="FILE", help="Read gates from [tool.profkit] in this file.")
@click.option("--no-config", is_flag=True, help="Ignore the nearest pyproject.toml.")
@click.option("--save", metavar="FILE", help="Write NEW as a baseline, and judge nothing.")
@click.option("--filter", metavar="TEXT", help="List only these names. The verdict is the same.")
@click.option("--top", type=click.IntRange(0), metavar="N", help="List N changes, or all for 0.")
@options.report_options
@options.scheduler_option
def diff(first: str, second: str | None, save: str | None, **given: Any) -> int:
    """Show what changed in a step from BASE to NEW, and gate CI on it.

    Each side is a trace, a folder of repeated runs or a saved baseline. One run on each side
    can prove that the work changed. To prove that the same work got slower, give three runs
    on each side. The exit status is 1 if a gate fails, and 2 if the input cannot be judged.

    A folder may also hold the ranks of a job. They are compared rank by rank.

    \b
    Examples:
      profkit diff before.json.gz after.json.gz
      profkit diff main_runs/ --save baseline.json
      profkit diff baseline.json runs/ --fail-above 3% --format markdown
      profkit diff runs/ --budget step=50ms --budget calls:aten::copy_=40
    """
    gates: Gates = options.pick(Gates, given)
    if save and (second or any(gates) or given["output"]):
        raise click.UsageError("--save takes one side, and no gate or -o.")
    start_numpy()
    from profkit.cli.output import console
    from profkit.driver import diff as driver
    from profkit.driver.sources import Source

    paths = [first, second] if second else [first]
    sides = [Source((path,), options.pick(Selection, given)) for path in paths]
    with console(given | {"output": save or given["output"]}) as caller:
        if save:
            driver.save_baseline(sides[0], caller)
            return 0
        config = given["config"] or not given["no_config"]
        report = driver.diff(sides, gates, config, caller, given["top"], given["filter"])
    status = report.verdict.status if report.verdict else 0
    if status and (caller.output_file or caller.format in ("json", "csv")):
        caller.say(report.headline[0])  # Otherwise a CI log would not say why it failed.
    return status
