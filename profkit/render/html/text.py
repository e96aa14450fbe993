"""Text that is fit to publish: it stays text, and names no user or host."""

import json
from functools import lru_cache
from html import escape

from profkit.model.arrays import CACHE_SIZE
from profkit.model.privacy import anonymous
from profkit.render.cells import LONGEST_TEXT, printable

NAME_WIDTH, FULL_NAME_WIDTH = 56, 600  # So many characters fit a cell, and its tooltip.
NAME_WIDTHS = (FULL_NAME_WIDTH, 100, 25)  # A chart's names are cut to each in turn, until it fits.


@lru_cache(CACHE_SIZE)
def public(text: str, width: int = LONGEST_TEXT) -> str:
    text = (
        text if len(text) <= 2 * LONGEST_TEXT else f"{text[:LONGEST_TEXT]} {text[-LONGEST_TEXT:]}"
    )
    text = printable(anonymous(text))
    # The end of a name often tells it from its neighbours, so a quarter of the room goes to that.
    return (
        text if len(text) <= width else f"{text[: width - 1 - width // 4]}…{text[-(width // 4) :]}"
    )


def markup(text: str) -> str:
    """Text that is safe as an element's content or in a quoted attribute."""
    return escape(public(text))


def script_data(value: object) -> str:
    """JSON that cannot end the script element around it."""
    text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return text.replace("<", r"\u003c")


def size_of(text: str) -> int:
    return len(text.encode())
