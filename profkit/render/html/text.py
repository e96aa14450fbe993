"""Text that is fit to publish: it stays text, and names no user or host."""

import json
from functools import lru_cache
from html import escape

from profkit.model.privacy import anonymous
from profkit.render.cells import printable

MAX_PROSE = 4000


@lru_cache(2**14)
def public(text: str, width: int = MAX_PROSE) -> str:
    text = text if len(text) <= 2 * MAX_PROSE else f"{text[:MAX_PROSE]} {text[-MAX_PROSE:]}"
    text = printable(anonymous(text))
    return (
        text if len(text) <= width else f"{text[: width - 1 - width // 4]}…{text[-(width // 4) :]}"
    )


def markup(text: str) -> str:
    """For an element's content or a quoted attribute."""
    return escape(public(text))


def script_data(value: object) -> str:
    """JSON that cannot end the script element around it."""
    text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return text.replace("<", r"\u003c")


def size_of(text: str) -> int:
    return len(text.encode())
