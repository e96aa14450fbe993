"""Whatever was repaired, dropped or doubtful, counted and named once."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

INCOMPLETE = (
    "cut_short",
    "events_lost",
    "unreadable_event",
    "unreadable_header",
    "unread_text",
    "event_without_time",
)
"""The codes that say that a trace holds less than was recorded."""

QUOTED_CHARACTERS = 200
"""A message quotes this much of what another program said, which is about two lines."""

EXCERPT_CHARACTERS = 60
"""This much of a name or of damaged text is enough to search the file for it."""


def excerpt(text: str | bytes) -> str:
    """The start of some text from a trace, in quotes, for a message."""
    start = text[:EXCERPT_CHARACTERS]
    return repr(start.decode(errors="replace") if isinstance(start, bytes) else start)


class Notice(NamedTuple):
    code: str
    count: int  # type: ignore[assignment]  # as in JSON, though a tuple has a method so named
    message: str


class Notices:
    def __init__(self, notices: Iterable[Notice] = ()) -> None:
        self._by_code: dict[str, Notice] = {}
        self.extend(notices)

    def add(self, code: str, message: str, times: int = 1) -> None:
        """Count under `code`, which keeps its first message. Zero times add nothing."""
        if times:
            known = self._by_code.get(code, Notice(code, 0, message))
            self._by_code[code] = known._replace(count=known.count + int(times))

    def extend(self, notices: Iterable[Notice]) -> None:
        for code, times, message in notices:
            self.add(code, message, times)

    def __iter__(self) -> Iterator[Notice]:
        return iter(self._by_code.values())

    def __len__(self) -> int:
        return len(self._by_code)

    def __contains__(self, code: object) -> bool:
        return code in self._by_code

    def __repr__(self) -> str:
        return f"Notices({list(self)})"
