from typing import Any

import click

from profkit.cli import options, start_numpy

VIEWS = ("findings", "what_if", "breakdown", "idle", "operators", "critical_path", "steps")


@click.command()
@click.argument("trace", type=click.Path(readable=False, allow_dash=True))
@click.option(
    "--what-if",
    "what_ifs",
    multiple=True,
    metavar="NAME=2x",
    help="Predict the step with what NAME matches twice as fast, or with NAME=0 free. NAME is "
    "part of a kernel's, operator's or range's name, a stage, communication, host or device. "
    "Repeatable.",
)
@click.option(
    "--view",
    "views",
    multiple=True,
    type=click.Choice(VIEWS),
    metavar="NAME",
    help=f"Show only this table: {', '.join(VIEWS)}. Repeatable.",
)
@click.option("--top", type=click.IntRange(0), metavar="N", help="Show N rows a table; 0 for all.")
@options.part_options
@options.style_options
def explain(
    trace: str, what_ifs: tuple[str, ...], views: tuple[str, ...], top: int | None, **given: Any
) -> None:
    """Say why the step in TRACE is slow, and what a fix would save.

    \b
    Examples:
      profkit explain trace.json.gz
      profkit explain trace.json.gz --what-if 'gemm=2x' --what-if 'data_loader=0'
    """
    start_numpy()
    from profkit.analysis import explain as analysis
    from profkit.analysis.arrange import arrange
    from profkit.analysis.explain.what_if import parse
    from profkit.analysis.views import Request
    from profkit.cli import output, reading
    from profkit.formats.keep import Keep

    style: options.Style = options.pop(options.Style, given)
    if style.format == "csv":
        if len(set(views)) > 1:
            raise click.UsageError("CSV holds one table: give one --view.")
        views = views or ("what_if" if what_ifs else "findings",)
    for text in what_ifs:
        parse(text)  # before a long read
    output.refuse_to_overwrite(style.output, [trace])
    loaded = reading.read(trace, Keep.DETAILS, options.pop(options.Part, given))
    report = analysis.explain(loaded, what_ifs)
    tables = {table.name: table for table in report.tables}
    if not views and style.format != "json":
        # With no device, the critical path is the table of operators over again.
        spare = ("steps", "critical_path" if len(tables["operators"]) else "")
        views = tuple(name for name in tables if name not in spare)
    report.tables = arrange(
        [tables[name] for name in dict.fromkeys(views or tables)], Request(top=top)
    )
    if not what_ifs:
        report.hint = "Try a change with --what-if 'NAME=2x' or --what-if 'NAME=0'."
    output.emit(report, style, [trace], loaded)
