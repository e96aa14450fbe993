"""A report in any format, without home folders or host names."""

import os
import shutil
from collections.abc import Iterator

from profkit.model.privacy import published
from profkit.model.table import Report


def lines(
    report: Report, format: str, unit: str | None = None, on_terminal: bool = False
) -> Iterator[str]:
    """Only the renderer that is asked for is imported. CSV holds the first table."""
    report = published(report)
    if format == "table":
        from profkit.render.terminal import Terminal

        color = on_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        return Terminal(shutil.get_terminal_size().columns, unit, color).lines(report)
    if format == "markdown":
        from profkit.render import markdown

        return markdown.lines(report, unit)
    if format == "html":
        from profkit.render import html

        return html.lines(report, unit)
    from profkit.render import machine

    return machine.csv_lines(report.tables[0]) if format == "csv" else machine.json_lines(report)
