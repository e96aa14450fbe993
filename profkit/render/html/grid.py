"""A table as markup. It reads well as it is, and page.js makes it sort and filter."""

from dataclasses import replace
from html import escape

import numpy as np

from profkit.enrich.names import shorten
from profkit.model.arrays import Ints
from profkit.model.table import Table, TreeTable, is_missing
from profkit.model.units import counted
from profkit.render import cells
from profkit.render.html.text import FULL_NAME_WIDTH, NAME_WIDTH, markup, public, size_of

MAX_ROWS = 2000  # A browser still sorts and filters this many at once.
_FIRST_ROWS = (10, 50)  # At least and at most this many rows show before anyone asks for more.
_FIRST_COLUMNS = 11  # So many columns fit a laptop's screen.
# A phone has room for so many, and for fewer beside a name that is longer than this.
_PHONE_COLUMNS, _PHONE_COLUMNS_BY_A_NAME, _SHORT_NAME = 5, 3, 12
_ANSWERS = ("delta_ns", "delta_bytes", "late_ns")  # A table that has one of these is about it.
_FEW_COLUMNS = 7  # With no more than these, there is room to draw longer bars.
_AIM = 0.95  # Rows differ in size, so aiming just under the room saves further tries.


def grid(table: Table, unit: str | None, room: int) -> str:
    """The table with as many of its top rows as fit in `room` bytes."""
    count = min(len(table), MAX_ROWS)
    while size_of(text := _grid(table.top(count), unit)) > room and count:
        count = int(count * _AIM * room / size_of(text))
    return text


def _grid(table: Table, unit: str | None) -> str:
    important = cells.worth_showing(table)
    every = cells.worth_showing(replace(table, shown=[*important, *table.columns]))
    keys = cells.in_reading_order(table, [key for key in every if key != _indent_key(table)])
    keys.sort(key=lambda key: (key not in important[:1], key in cells.PROSE_KEYS))
    table = cells.for_people(table, keys)
    on_phone = _on_phone(table, [key for key in important if key in keys])
    styles = {key: _style(table, key, important, on_phone) for key in keys}
    head = "".join(_heading(table, key, unit, styles[key]) for key in keys)
    columns = [_column(table, key, unit, styles[key]) for key in keys]
    limit = int(np.clip(table.limit or len(table), *_FIRST_ROWS))
    rows = map("".join, zip(_row_tags(table, limit), *columns, strict=True))
    left_out = f"This table leaves out {counted(table.hidden, 'row')}; CSV with --top 0 has all."
    return (
        f'<div class="grid{" few" * (len(important) <= _FEW_COLUMNS)}" data-limit="{limit}">'
        '<div class="scroll" tabindex="0" role="region" '
        f'aria-label="{markup(table.title)} table"><table><thead><tr>{head}<tbody>\n'
        + "\n".join(rows)
        + "</table></div></div>"
        + f'<p class="note">{left_out}</p>' * bool(table.hidden)
    )


def _indent_key(table: Table) -> str | None:
    return "depth" if isinstance(table, TreeTable) else None


def _on_phone(table: Table, important: list[str]) -> list[str]:
    """The name, the column that answers the table's question, and others while there is room."""
    first = [
        *important[:1],
        *{"name"} & {*important[:_PHONE_COLUMNS]},
        *_ANSWERS,
        table.bar,
        table.sorted_by,
    ]
    keys = [key for key in dict.fromkeys([*first, *important]) if key in important]
    keys = [key for key in keys if key and key not in cells.PROSE_KEYS]
    texts = (key for key in keys if cells.is_text(table, key))
    long = [key for key in texts if max(map(len, cells.cells(table, key)), default=0) > _SHORT_NAME]
    keys = [key for key in keys if key not in long[1:]]
    return keys[
        : _PHONE_COLUMNS_BY_A_NAME if {*long} & {*keys[:_PHONE_COLUMNS]} else _PHONE_COLUMNS
    ]


def _style(table: Table, key: str, important: list[str], on_phone: list[str]) -> str:
    """Class names of one letter, since every cell has them. page.css says what they mean."""
    if key in cells.PROSE_KEYS:
        return ' class="p w"'
    is_amount = key.endswith(("_ns", "_bytes", "_pct")) and len(table) > 1
    names = {
        "t": cells.is_text(table, key),
        "b": is_amount and key == (table.bar or table.sorted_by),
        "w": key in important[:_FIRST_COLUMNS] and key not in on_phone,
        "x": key not in important[:_FIRST_COLUMNS] and key not in on_phone,
    }
    chosen = " ".join(name for name, applies in names.items() if applies)
    return f' class="{chosen}"' if chosen else ""


def _heading(table: Table, key: str, unit: str | None, style: str) -> str:
    order = ""
    if key == table.sorted_by and len(table) - table.remainders > 1:
        ranks = _ranks(table, key)[: len(table) - table.remainders]
        ranks = ranks[ranks >= 0]
        if (np.diff(ranks) <= 0).all() or (np.diff(ranks) >= 0).all():
            order = f' aria-sort="{"a" if (np.diff(ranks) > 0).any() else "de"}scending"'
    names = " data-names" * (key == "name")
    return f'<th scope="col"{style}{order}{names}>{markup(cells.heading(key, unit))}'


def _row_tags(table: Table, limit: int) -> list[str]:
    numbered = replace(table, columns={**table.columns, "": np.arange(len(table))})
    first, body = set(numbered.top(limit)[""]), len(table) - table.remainders
    depths = table["depth"] if isinstance(table, TreeTable) else [0] * len(table)
    return [
        "<tr"
        + (' class="rest"' if row >= body else "" if row in first else ' class="more"')
        + f' data-depth="{depth}" style="--depth:{min(depth, cells.MAX_INDENT)}"' * bool(depth)
        + ">"
        for row, depth in enumerate(depths)
    ]


def _ranks(table: Table, key: str) -> Ints:
    """What a number sorts by, or -1. A browser would round the numbers themselves."""
    values = table.columns[key]
    if cells.is_text(table, key):
        return np.full(len(table), -1)
    return np.where(is_missing(values), -1, np.unique(values, return_inverse=True)[1])


def _column(table: Table, key: str, unit: str | None, style: str) -> list[str]:
    texts = cells.cells(table, key, unit)
    if key in cells.PROSE_KEYS:
        return [f"<td{style}>{markup(text)}" for text in texts]
    if cells.is_text(table, key):
        full = [public(text, FULL_NAME_WIDTH) for text in texts]
        return [
            f"<td{style}" + f' title="{escape(whole)}"' * (short != whole) + f">{escape(short)}"
            for short, whole in zip(shorten(full, NAME_WIDTH), full, strict=True)
        ]
    bars = _bars(table[key]) if '"b' in style else [""] * len(table)
    return [
        f"<td{style}" + f" data-v={rank}" * (rank >= 0) + f"{bar}>{escape(text)}"
        for text, rank, bar in zip(texts, _ranks(table, key).tolist(), bars, strict=True)
    ]


def _bars(values: list[float | None]) -> list[str]:
    sizes = [abs(value or 0) for value in values]
    largest = max(sizes, default=0) or 1
    return [f' style="--bar:{size / largest:.3f}"' for size in sizes]
