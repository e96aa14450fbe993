from typing import Any

import click

from profkit.analysis.views import GROUPINGS, GROUPINGS_WITH_DETAILS, VIEWS, Request
from profkit.cli import options, start_numpy

_VIEW_LIST = "\b\nViews:\n" + "\n".join(f"  {name:<13}{v.about}" for name, v in VIEWS.items())


@click.command(epilog=_VIEW_LIST)
@click.argument("trace", type=click.Path(readable=False, allow_dash=True))
@click.option(
    "--view",
    "views",
    multiple=True,
    type=click.Choice(list(VIEWS)),
    metavar="NAME",
    help="Show this table, not the default report. Repeatable.",
)
@click.option(
    "--group-by",
    multiple=True,
    type=click.Choice(GROUPINGS),
    metavar="KEY",
    help=f"Split rows by {', '.join(GROUPINGS)}. Repeatable.",
)
@click.option(
    "--kind", "kinds", multiple=True, metavar="KIND", help="Only such events. Repeatable."
)
@options.row_options
@options.part_options
@options.style_options
def summarize(trace: str, views: tuple[str, ...], **given: Any) -> None:
    """Show where the time and memory went in TRACE ("-" for stdin).

    \b
    Examples:
      profkit summarize run.pb
      profkit summarize trace.json.gz --view kernels --top 5
      profkit summarize trace.json --view operators --group-by shape
    """
    start_numpy()
    from profkit.analysis import summarize as analysis
    from profkit.cli import output, reading
    from profkit.formats.keep import Keep

    request: Request = options.pop(Request, given)
    style: options.Style = options.pop(options.Style, given)
    if style.format == "csv":
        if len(set(views)) > 1:
            raise click.UsageError("CSV holds one table: give one --view.")
        views = views or ("operators",)
    analysis.check(views, request)
    output.refuse_to_overwrite(style.output, [trace])
    # The plain default report shows no column that comes from details, which are slow to read.
    is_plain = not views and style.format == "table" and not request.sort and not request.group_by
    needs_details = any(VIEWS[name].needs_details for name in views or analysis.DEFAULT_VIEWS)
    needs_details |= any(key in GROUPINGS_WITH_DETAILS for key in request.group_by)
    keep = Keep.DETAILS if needs_details and not is_plain else Keep.TIMES
    loaded = reading.read(trace, keep, options.pop(options.Part, given))
    report = analysis.summarize(loaded, views, request)
    output.emit(report, style, [trace], loaded)
