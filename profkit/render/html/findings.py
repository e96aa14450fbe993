"""Findings as cards, since they are sentences to read and not rows to compare."""

from profkit.model.table import Row, Table
from profkit.render import cells
from profkit.render.html.text import markup


def cards(table: Table, unit: str | None) -> str:
    return f'<ol class="findings">{"".join(_card(finding, unit) for finding in table)}</ol>'


def _card(finding: Row, unit: str | None) -> str:
    title = cells.heading(finding["cause"])
    title += "" if finding["rank"] is None else f", rank {finding['rank']}"
    saving = ""
    if finding["saving_ns"]:
        time = cells.formatter("saving_ns", unit)(finding["saving_ns"]) + f" {unit}" * bool(unit)
        share = f" ({finding['saving_pct']:.1f}%)" if finding["saving_pct"] else ""
        saving = f"<p>Would save <b>{time}</b> a step{share}</p>"
    return (
        f"<li><div><h3>{markup(title)}</h3>{saving}</div>"
        f"<div><p>{markup(finding['evidence'])}</p>"
        f'<p class="advice">{markup(finding["advice"])}</p></div></li>'
    )
