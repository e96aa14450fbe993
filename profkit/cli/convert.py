from typing import Any

import click

from profkit.cli import options
from profkit.cli.startup import start_numpy
from profkit.model.selection import Selection


@click.command()
@click.argument("sources", metavar="IN...", nargs=-1, type=options.PATH)
@click.argument("output", metavar="OUT", type=options.PATH)
@click.option(
    "--to",
    type=click.Choice(("json", "pb", "parquet", "folded")),
    help="Write this format, whatever OUT's suffix is.",
)
@options.force_option
@options.part_options
@options.scheduler_option
def convert(sources: tuple[str, ...], to: str | None, **given: Any) -> None:
    """Convert the trace IN to Chrome JSON or to .pb, losing nothing.

    Perfetto opens the JSON, and Paddle and VisualDL open the .pb. A .parquet file is a table of
    the events for DuckDB, and .folded has stacks for flame-graph tools. End OUT in .gz or .zst
    to compress it. "-" is stdin or stdout.

    The ranks of a job, given as a folder, a pattern or several traces, become one JSON timeline
    with their clocks aligned.

    \b
    Examples:
      profkit convert run.pb run.json
      profkit convert huge.json.gz small.json --steps 10:12
      profkit convert ranks/ job.json.gz --steps 10
    """
    if not sources:  # Click gave the only argument to OUT.
        raise click.UsageError("Missing argument 'OUT'.")
    start_numpy()
    from profkit.cli.output import console
    from profkit.driver import convert as driver
    from profkit.driver.sources import Source

    with console(given) as caller:
        driver.convert(Source(sources, options.pick(Selection, given)), to, caller)
