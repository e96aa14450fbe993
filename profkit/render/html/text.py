"""Text that is fit to publish: it stays text, and names no user or host."""

import json
import os
import re
from functools import cache, lru_cache
from html import escape

from profkit.render.cells import printable

MAX_PROSE = 4000

# The file names that profilers choose begin with the host's name.
_HOST = re.compile(
    r"(?<![\w.-])(?:[\w.-]+(?=_\d+\.\d+\.pt\.trace\.json|pid_\d+_time_|\.xplane\.pb)"
    r"|[\w.-]+(?<!\.pt)(?=\.trace\.json\.gz))"
)


@cache
def _home() -> re.Pattern[str]:
    own = os.path.expanduser("~").rstrip("/\\")
    mount = r"(?:[A-Za-z]:)?(?:[/\\]+[\w.-]+){0,8}?"
    anyone = rf"{mount}[/\\]+(?:homes?\d*|[Uu]sers)[/\\]+[\w.@-]+(?: \w+(?=\\))?"
    homes = [anyone, "/root", re.escape(own or "/root")]
    return re.compile(rf"(?<![\w./\\-])(?:{'|'.join(homes)})(?![\w.-])")


@lru_cache(2**14)
def public(text: str, width: int = MAX_PROSE) -> str:
    text = text if len(text) <= 2 * MAX_PROSE else f"{text[:MAX_PROSE]} {text[-MAX_PROSE:]}"
    text = printable(_HOST.sub("HOST", _home().sub("~", text)))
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
