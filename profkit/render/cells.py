"""Headings and values as people read them."""

import re
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from profkit.model.table import Table, is_missing
from profkit.model.units import TIME_UNITS, flops_text, size_text, time_text

NOT_MEASURED = "-"
PROSE_KEYS = ("evidence", "advice")
"""Columns of sentences, which are wrapped and never shortened."""
READ_FROM_THE_START = ("shape", "stack", "launch", "text")
"""Columns of long text that is cut at its end."""
NAME_WIDTH = 100
"""In Markdown or a notebook, a longer name would push the numbers out of view."""
MAX_INDENT = 24
"""In Markdown or on a page, a deeper indent would leave no room for the name."""
LONGEST_TEXT = 4000
"""Longer text is cut before anything else is done with it, which bounds the time and the size."""
_CAPITALS = {"flops": "FLOPs", "tflops": "TFLOP/s"}
_CAPITALS |= {"cpu": "CPU", "gpu": "GPU", "sm": "SM", "pct": "%", "gbps": "GB/s"}
_NO_SEPARATORS = ("step", "id", "parent_id", "index", "rank")


def printable(text: str) -> str:
    """Spell out control characters, so that text from a trace cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def label(key: str) -> str:
    key = "step_time" if key == "step_ns" else key  # `step` is the step's number
    return " ".join(_CAPITALS.get(w, w) for w in re.sub(r"_(ns|bytes)$", "", key).split("_"))


def heading(key: str, unit: str | None = None) -> str:
    """`cpu_total_ns` is `CPU total`, so that a heading is also what `--sort` takes."""
    text = f"{label(key)} ({unit})" if unit and key.endswith("_ns") else label(key)
    return text[:1].upper() + text[1:]


def formatter(key: str, unit: str | None) -> Callable[[Any], str]:
    if key.startswith("delta_"):
        size = formatter(key.removeprefix("delta"), unit)
        return lambda change: ("+" if change > 0 else "-" if change < 0 else "") + size(abs(change))
    if key.endswith("_ns"):
        scale = TIME_UNITS[unit] if unit else 0
        return (lambda nanos: f"{nanos / scale:,.{3 * (scale > 1)}f}") if scale else time_text
    if key.endswith("_bytes"):
        return size_text
    if key == "flops" or key.endswith("_flops"):
        return flops_text
    if key.endswith("_pct"):
        return lambda share: "<0.1" if 0 < share < 0.05 else f"{share:.1f}"
    return str if key in _NO_SEPARATORS else _plain


def _plain(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 10**sys.float_info.dig else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else printable(str(value))


def cells(table: Table, key: str, unit: str | None = None) -> list[str]:
    show = formatter(key, unit)
    return [NOT_MEASURED if value is None else show(value) for value in table[key]]


def is_text(table: Table, key: str) -> bool:
    return bool(table.columns[key].dtype == object)


def worth_showing(table: Table) -> list[str]:
    """The keys for people, most important first. A column with nothing in it vanishes."""
    keys = dict.fromkeys(table.shown or table.columns)
    return [key for key in keys if not is_missing(table.columns[key]).all()]


def in_reading_order(table: Table, keys: list[str]) -> list[str]:
    """Order the keys as the table does, but keep host and device columns apart.

    Each share follows the time that it is a share of.
    """
    order = list(dict.fromkeys([*table.shown[:1], *table.columns]))

    def place(key: str) -> tuple[int, int, bool]:
        time = key.removesuffix("_pct") + "_ns"
        anchor = time if key.endswith("_pct") and time in order else key
        side = key.partition("_")[0] + "_"
        together = key.startswith(("cpu_", "gpu_", "device_"))
        first = next(n for n, k in enumerate(order) if k.startswith(side)) if together else None
        own = anchor.replace("_own_", "_self_")
        position = order.index(own if own in order else anchor)
        return position if first is None else first, 2 * position - (own != anchor), anchor != key

    return sorted(keys, key=place)


def for_people(table: Table, keys: list[str]) -> Table:
    """The table without the remainder rows that have nothing to say in these columns."""
    numbers = [table.columns[key] for key in keys if not is_text(table, key)]
    keep = np.ones(len(table), bool)
    for row in range(len(table) - table.remainders, len(table)):
        values = [column[row : row + 1] for column in numbers]
        keep[row] = not values or any(value[0] and not is_missing(value)[0] for value in values)
    return table if keep.all() else table.where(keep)
