import os
import sys
from typing import Any

import click

from profkit.cli import options, start_numpy
from profkit.errors import ProfkitError


@click.command()
@click.argument("source", metavar="IN", type=click.Path(readable=False, allow_dash=True))
@click.argument("target", metavar="OUT", type=click.Path(readable=False, allow_dash=True))
@click.option(
    "--to",
    type=click.Choice(("json", "pb", "parquet", "folded")),
    help="The format, if not OUT's suffix.",
)
@click.option("--force", is_flag=True, help="Replace OUT if it exists.")
@options.part_options
def convert(source: str, target: str, to: str | None, force: bool, **given: Any) -> None:
    """Convert the trace IN to Chrome JSON or to .pb, losing nothing.

    Perfetto opens the JSON, and Paddle and VisualDL open the .pb. A .parquet file is a table of
    the events for DuckDB, and .folded has stacks for flame-graph tools. End OUT in .gz or .zst
    to compress it. "-" is stdin or stdout.

    \b
    Examples:
      profkit convert run.pb run.json
      profkit convert huge.json.gz small.json --steps 10:12
    """
    start_numpy()
    from profkit.cli import output, reading
    from profkit.formats import files
    from profkit.formats.keep import Keep

    if target == "-":
        if not to:
            raise click.UsageError("Say what to write to stdout: --to json or --to pb.")
        if to in ("pb", "parquet") and sys.stdout.isatty():
            raise ProfkitError(f"{to} is binary, and stdout is a terminal: name a file")
    else:
        files.output_format(target, to)
        output.refuse_to_overwrite(target, [source])
        output.check_writable(target)
        if os.path.isfile(target) and not force:
            raise ProfkitError(f"{target}: the file exists; --force replaces it")

    part: options.Part = options.pop(options.Part, given)
    trace = reading.read(source, Keep.EVERYTHING, part)
    with output.clean_termination():
        if target == "-" and to:
            with output.standard_output() as stream:
                output.warn("standard output", files.write_stream(trace, stream, to))
        else:
            output.warn(target, files.write(trace, target, to))
