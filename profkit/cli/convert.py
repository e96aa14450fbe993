import os
import sys
from contextlib import nullcontext
from typing import Any

import click

from profkit.cli import options, rank_options, start_numpy
from profkit.errors import ProfkitError

_PATH = click.Path(readable=False, allow_dash=True)


@click.command()
@click.argument("sources", metavar="IN...", nargs=-1, type=_PATH)
@click.argument("target", metavar="OUT", type=_PATH)
@click.option(
    "--to",
    type=click.Choice(("json", "pb", "parquet", "folded")),
    help="The format, if not OUT's suffix.",
)
@options.force_option
@options.part_options
@rank_options.scheduler
def convert(
    sources: tuple[str, ...],
    target: str,
    to: str | None,
    force: bool,
    scheduler: str | None,
    **given: Any,
) -> None:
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
    if not sources:  # click gave the only argument to OUT
        raise click.UsageError("Missing argument 'OUT'.")
    start_numpy()
    from profkit.formats import folders

    part: options.Part = options.pop(options.Part, given)
    _check_target(sources, target, to, force)
    if folders.names_many(sources):
        _job(sources, target, to, part, scheduler)
    else:
        _trace(sources[0], target, to, part)


def _check_target(sources: tuple[str, ...], target: str, to: str | None, force: bool) -> None:
    from profkit.cli import output
    from profkit.formats import files, folders

    if target == "-":
        if not to:
            raise click.UsageError("Say what to write to stdout: --to json or --to pb.")
        if to in ("pb", "parquet") and sys.stdout.isatty():
            raise ProfkitError(f"{to} is binary, and stdout is a terminal: name a file")
        return
    files.output_format(target, to)
    is_job = folders.names_many(sources)
    if is_job and os.path.isfile(target) and not folders.is_merged(target):
        # After `convert *.json`, the last rank stands where the output should.
        raise ProfkitError(
            f"{target}: the file exists and is no merged timeline, so even --force does not "
            "replace it; end the command with the name of a new file"
        )
    output.check_target(target, () if is_job else sources, force=force)


def _trace(source: str, target: str, to: str | None, part: options.Part) -> None:
    from profkit.cli import output, reading
    from profkit.formats import files
    from profkit.formats.keep import Keep

    trace = reading.read(source, Keep.EVERYTHING, part)
    with output.clean_termination():
        if target == "-" and to:
            with output.standard_output() as stream:
                output.warn("standard output", files.write_stream(trace, stream, to))
        else:
            output.warn(target, files.write(trace, target, to))


def _job(
    sources: tuple[str, ...], target: str, to: str | None, part: options.Part, scheduler: str | None
) -> None:
    from profkit.analysis.ranks.digest import digest
    from profkit.cli import merging, output, ranks
    from profkit.formats import files
    from profkit.formats.keep import Keep
    from profkit.formats.outputs import whole_file

    file_format, codec = files.output_format(target, to)
    # Whole traces set the clocks, since a step or two may hold too few collectives.
    whole = options.Part(step_name=part.step_name)
    found = ranks.find(sources, ranks.Reading(digest, Keep.DETAILS, whole, scheduler))
    if found.lone_trace:
        _trace(found.lone_trace, target, to, part)
        return
    if file_format != "json":
        raise ProfkitError(
            f"ranks merge into JSON only; write that, and convert it to {file_format}"
        )
    timeline = merging.Timeline(found, part)
    with (
        output.clean_termination(),
        output.standard_output() if target == "-" else whole_file(target) as file,
        codec.open(file, "wb") if codec else nullcontext(file) as stream,
    ):
        timeline.write(stream)
