"""Options of the commands that take the ranks of a job."""

import click

traces = click.argument(
    "traces",
    metavar="TRACE...",
    nargs=-1,
    required=True,
    type=click.Path(readable=False, allow_dash=True),
)
scheduler = click.option(
    "--scheduler",
    metavar="ADDRESS",
    help="Read a job's traces on this Dask cluster, not in local processes.",
)
