"""A producer damages many events alike. Those that differ only in numbers are mended once."""

import re
from collections.abc import Collection

# Whether it is a value or part of a string, the mender copies such a number as it is.
_NUMBER = re.compile(rb'(":\s*+)((?:0|[1-9]\d{0,17}+)(?:\.\d++)?)(?=\s*+[,}])')
_NUMBERS = slice(2, None, 3)  # Splitting leaves them at these positions.


class Precedents:
    def __init__(self) -> None:
        self._known: dict[tuple[bytes, ...], tuple[list[bytes], Collection[str]]] = {}

    def __bool__(self) -> bool:
        return bool(self._known)

    def add(self, damaged: bytes, mended: bytes, faults: Collection[str]) -> None:
        form, numbers = _taken_apart(damaged)
        parts = _NUMBER.split(mended)
        if parts[_NUMBERS] == numbers:
            self._known[form] = parts, faults

    def mend(self, damaged: bytes) -> tuple[bytes, Collection[str]] | None:
        """The event as valid JSON and the codes of its faults, if one like it was added."""
        form, numbers = _taken_apart(damaged)
        if not (known := self._known.get(form)):
            return None
        parts, faults = known
        parts[_NUMBERS] = numbers
        return b"".join(parts), faults


def _taken_apart(event: bytes) -> tuple[tuple[bytes, ...], list[bytes]]:
    parts = _NUMBER.split(event)
    numbers = parts[_NUMBERS]
    del parts[_NUMBERS]
    return tuple(parts), numbers
