"""What the page says, and in which order."""

from collections.abc import Iterable

from profkit.model.table import Report, Table
from profkit.model.verdict import Verdict
from profkit.render.html.charts import chart
from profkit.render.html.findings import cards
from profkit.render.html.grid import grid
from profkit.render.html.text import markup, public, size_of
from profkit.render.html.timeline import timeline

_SUMMARY = (
    *("findings", "breakdown", "step_times", "stages", "categories", "layers", "flame"),
    "",  # All other tables go here.
    *("roofline", "memory_curve", "peaks", "at_peak"),
)
_CHART_ONLY = ("flame", "memory_curve", "step_times")
_TIMELINE = Table("timeline", "Timeline", {})
_VERDICT_STYLES: dict[Verdict | None, str] = {
    **dict.fromkeys([Verdict.PASS, Verdict.FASTER], "verdict good"),
    **dict.fromkeys([Verdict.FAIL, Verdict.SLOWER], "verdict bad"),
    Verdict.UNDECIDED: "verdict",
}
_MAX_PARAGRAPHS = 50  # Nobody reads more notes or warnings, and they would crowd out the tables.
_TITLE_WIDTH = 160  # This is about two lines of the page's heading.


def body(report: Report, unit: str | None, room: int) -> str:
    """At most about `room` bytes. The timeline may take half, and the charts half of the rest."""
    tables = _in_order(report)
    if steps := timeline(report.timeline, unit, room // 2):
        tables.insert(_place_of_timeline(report, tables), _TIMELINE)
    top = _header(report) + _navigation(tables)
    room -= size_of(top + steps) + sum(size_of(_section(table, "", "")) for table in tables)
    charts, grids, chart_room = {_TIMELINE: steps}, {}, room // 2
    for table in tables:  # Each chart leaves a third of the room to those after it.
        if text := chart(table, unit, chart_room * 2 // 3):
            charts[table] = text
            chart_room, room = chart_room - size_of(text), room - size_of(text)
    listed = sorted((t for t in tables if len(t) and t.name not in _CHART_ONLY), key=len)
    for done, table in enumerate(listed):
        share = room // (len(listed) - done)
        grids[table] = cards(table, unit) if table.name == "findings" else grid(table, unit, share)
        room -= size_of(grids[table])
    sections = (_section(table, charts.get(table, ""), grids.get(table, "")) for table in tables)
    return "\n".join([top, "<main>", *sections, "</main>"])


def _in_order(report: Report) -> list[Table]:
    """A summary has the figures among its tables. Elsewhere, what was asked for comes first."""
    tables = [table for table in report.tables if len(table) or table.notes]
    if not report.is_summary:
        return tables + report.figures
    place = {name: number - _SUMMARY.index("") for number, name in enumerate(_SUMMARY)}
    return sorted(tables + report.figures, key=lambda table: place.get(table.name, 0))


def _place_of_timeline(report: Report, tables: list[Table]) -> int:
    """It follows what the page concludes, or else all the tables that were asked for."""
    names = [table.name for table in tables]
    for name in ("findings", "changes"):
        if name in names:
            return names.index(name) + 1
    return 0 if report.headline else sum(table in report.tables for table in tables)


def _paragraphs(style: str, texts: Iterable[str]) -> str:
    texts = list(texts)
    if len(texts) > _MAX_PARAGRAPHS:
        texts[_MAX_PARAGRAPHS:] = [f"And {len(texts) - _MAX_PARAGRAPHS:,} more."]
    return "".join(f'<p class="{style}">{markup(text)}</p>' for text in texts)


def _header(report: Report) -> str:
    lead = _VERDICT_STYLES.get(report.verdict, "headline")
    warnings = (
        f"Warning: {notice.message}" + f" ({notice.count:,} times)" * (notice.count > 1)
        for notice in report.warnings
    )
    return (
        f'<header><p class="command">profkit {markup(report.command)}</p>'
        f"<h1>{markup(public(report.subject, _TITLE_WIDTH))}</h1>"
        f"{_paragraphs(lead, report.headline[:1])}{_paragraphs('headline', report.headline[1:])}"
        f"{_paragraphs('warning', warnings)}</header>"
    )


def _navigation(tables: list[Table]) -> str:
    links = (f'<a href="#{markup(table.name)}">{markup(table.title)}</a>' for table in tables)
    return f'<nav aria-label="Sections"><div>{"".join(links)}</div></nav>'


def _section(table: Table, views: str, rows: str) -> str:
    figure = (
        f'<figure class="{"timeline" if table is _TIMELINE else "chart"}">'
        f'<script type="application/json">{views}</script>'
        '<p class="note">The chart needs JavaScript.</p></figure>'
    )
    return (
        f'<section id="{markup(table.name)}">'
        f'<div class="title"><h2>{markup(table.title)}</h2></div>'
        f"{figure if views else ''}{rows}{_paragraphs('note', table.notes)}</section>"
    )
