"""GitHub-flavoured Markdown, in which text from a trace stays text."""

import re
from collections.abc import Iterator

from profkit.enrich.names import shorten
from profkit.model.table import Report, Table, TreeTable
from profkit.model.units import counted
from profkit.render import cells


def _prose(text: str) -> str:
    # A word joiner keeps `@name`, `#1` and addresses from becoming mentions and links.
    escaped = re.sub(r"[\\`*_{}\[\]<>|~&$!]", r"\\\g<0>", cells.printable(text))
    return re.sub(r"[@#]|:(?=//)|www(?=\.)", r"\g<0>&#8288;", escaped)


def _code(text: str) -> str:
    if text == cells.NOT_MEASURED or not text:
        return text
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    space = " " * (len(fence) > 1)
    # A table splits on `|` before it reads code, and a backslash would undo the escape.
    text = re.sub(r"(\\*)\|", r"\1\1\\|", text)
    return f"{fence}{space}{text}{space}{fence}"


def lines(report: Report, unit: str | None = None) -> Iterator[str]:
    for line in report.headline:
        yield from (_prose(line), "")
    for notice in report.warnings:
        yield from (f"> **Warning** ({notice.count:,}×): {_prose(notice.message)}", "")
    for table in report.tables:
        if len(table) or table.notes:
            # A report with a headline is for reading. Tables asked for by name come whole.
            yield from _table(table.top(table.limit) if report.headline else table, unit)


def _table(table: Table, unit: str | None) -> Iterator[str]:
    yield from (f"### {_prose(table.title)}", "")
    if len(table):
        keys = cells.in_reading_order(table, cells.worth_showing(table))
        table = cells.for_people(table, keys)
        yield "| " + " | ".join(cells.heading(key, unit) for key in keys) + " |"
        yield "|" + "".join("---|" if cells.is_text(table, key) else "--:|" for key in keys)
        for row in zip(*(_column(table, key, unit) for key in keys), strict=True):
            yield "| " + " | ".join(row) + " |"
        yield ""
    for note in [f"{counted(table.hidden, 'more row')}."] * bool(table.hidden) + table.notes:
        yield from (_prose(note), "")


def _column(table: Table, key: str, unit: str | None) -> list[str]:
    values = cells.cells(table, key, unit)
    if not cells.is_text(table, key):
        return [value.replace("<", "&lt;") for value in values]
    if key in cells.PROSE_KEYS:
        return list(map(_prose, values))
    values = list(
        map(_code, shorten([value[: cells.LONGEST_TEXT] for value in values], cells.NAME_WIDTH))
    )
    if isinstance(table, TreeTable) and key == "name":
        indents = ("&emsp;" * min(depth, cells.MAX_INDENT) for depth in table["depth"])
        return [indent + value for indent, value in zip(indents, values, strict=True)]
    return values
