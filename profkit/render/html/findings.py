"""Findings as cards, since they are sentences to read and not rows to compare."""

from profkit.model.table import Row, Table
from profkit.model.units import counted
from profkit.render import cells
from profkit.render.html.text import FULL_NAME_WIDTH, markup, public

_IN_THE_HEAD = ("cause", "rank", "phase", "saving_ns", "saving_bytes", "saving_pct")


def cards(table: Table, unit: str | None) -> str:
    """Each card has all that a terminal shows of its row."""
    keys = [key for key in cells.worth_showing(table) if key not in _IN_THE_HEAD]
    hidden = f'<p class="note">{counted(table.hidden, "more finding")}; --top 0 shows all.</p>'
    items = "".join(_card(finding, keys, unit) for finding in table)
    return f'<ol class="findings">{items}</ol>' + hidden * bool(table.hidden)


def _card(finding: Row, keys: list[str], unit: str | None) -> str:
    def text(key: str) -> str:
        suffix = f" {unit}" if unit and key.endswith("_ns") else ""
        return markup(cells.formatter(key, unit)(finding[key]) + suffix)

    title = cells.heading(finding["cause"])
    title += "" if finding["rank"] is None else f", rank {finding['rank']}"
    title += f", in {finding['phase']} steps" if finding.get("phase") else ""
    head = f"<h3>{markup(title)}</h3>"
    if finding["saving_ns"]:
        share = f" ({text('saving_pct')}%)" if finding["saving_pct"] else ""
        head += f"<p>Would save <b>{text('saving_ns')}</b>{share}</p>"
    if finding.get("saving_bytes"):
        head += f"<p>Would free <b>{text('saving_bytes')}</b></p>"
    body = ""
    for key in (key for key in keys if finding[key] is not None):
        if key in ("evidence", "advice"):
            body += f'<p class="{key}">{text(key)}</p>'
        elif key in cells.PROSE_KEYS:
            body += f'<p class="note">{text(key)}</p>'
        else:
            head += f"<p>{markup(cells.heading(key))}: {text(key)}</p>"
    event = markup(public(finding.get("event") or "", FULL_NAME_WIDTH))
    return (
        f'<li data-cause="{markup(finding["cause"])}" data-event="{event}">'
        f"<div>{head}</div><div>{body}</div></li>"
    )
