"""Walk one large JSON value, holding only a few pieces of it at a time."""

import re
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Raw

from profkit.errors import ProfkitError
from profkit.formats.chrome.document import (
    MAX_EVENT_BYTES,
    MAX_HEADER_BYTES,
    PIECE_BYTES,
    is_truncated,
    value_end,
)
from profkit.formats.inputs import HEAD_BYTES, Input
from profkit.formats.pool import ordered_map

Result = TypeVar("Result")

_SPACE = re.compile(rb"(?:\xef\xbb\xbf)?\s*+")
_KEY = re.compile(rb'"((?:[^"\\]|\\.){0,1000}+)"\s*+:')
_FIRST_KEY = re.compile(rb'\{\s*+("\w{1,100}")')
_SCALAR = re.compile(rb"[-+.\w]{1,1000}")
_NOT_FINITE = re.compile(rb"(?<=[:\s,\[-])(?:NaN|Infinity)(?=\s*+[,\]}])")
_NEXT_LIST = re.compile(rb'\]\s*+,\s*+"\w++"\s*+:\s*+\[')
_LOOK_AHEAD = 2**13  # This holds any key, and the last few entries of a piece.


class CutShort(Exception):
    """The text ends inside the value."""


class _Parsed(NamedTuple):
    result: Any = None
    end: int | None = None  # The list's closing bracket is just before this offset.
    is_unfinished: bool = False
    damage: str = ""


class Scanner:
    def __init__(self, source: Input) -> None:
        self._source, self._text, self._at = source, b"", 0

    def _hold(self, size: int) -> bool:
        """Have this much text after the cursor, or all that is left. Says whether any is."""
        lacking = size - (len(self._text) - self._at)
        if lacking > 0 and (block := self._source.read(max(lacking, HEAD_BYTES))):
            self._text, self._at = self._text[self._at :] + block, 0
        return self._at < len(self._text)

    def peek(self) -> bytes:
        """The next character that is not white space, or nothing at the end."""
        while True:
            self._hold(_LOOK_AHEAD)
            space = _SPACE.match(self._text, self._at)
            if not space or not space[0]:
                return self._text[self._at : self._at + 1]
            self._at = space.end()

    def _damaged(self, expected: str) -> Exception:
        if len(self._text) - self._at < _LOOK_AHEAD and b"}" not in self._text[self._at :]:
            return CutShort()
        return ProfkitError(f"the JSON is damaged ({expected} was expected)")

    def entries(self, brackets: bytes = b"[]") -> Iterator[None]:
        """Stop before each entry of the list, which the caller must then take."""
        separator = brackets[:1]
        while self.peek() == separator:
            self._at += 1
            if self.peek() == brackets[1:]:
                break
            yield
            separator = b","
        if self.peek() != brackets[1:]:
            raise self._damaged(repr(separator.decode()))
        self._at += 1

    def members(self) -> Iterator[bytes]:
        """Each key of the object, whose value the caller must then take."""
        for _ in self.entries(b"{}"):
            if not (key := _KEY.match(self._text, self._at)):
                raise self._damaged("a key")
            self._at = key.end()
            yield key[1]

    def value(self, shape: Any) -> Any:
        """Take an object or a list in one go."""
        decoder, size = msgspec.json.Decoder(shape), _LOOK_AHEAD
        while size <= MAX_HEADER_BYTES:
            self._hold(size)
            text = self._text[self._at : self._at + size]
            parsed = _decode(text, decoder)
            if parsed.damage:
                raise ProfkitError(parsed.damage)
            if not parsed.is_unfinished:
                self._at += parsed.end or len(text)
                return parsed.result
            if len(text) < size:
                raise CutShort
            size *= 4
        raise ProfkitError(f"a JSON value is over the limit of {MAX_HEADER_BYTES >> 20} MiB")

    def skip(self) -> None:
        if self.peek() == b"[":
            deque(self.items(Raw, len), 0)
        elif scalar := _SCALAR.match(self._text, self._at):
            self._at = scalar.end()
        else:
            self.value(Raw)

    def items(self, shape: Any, reduce: Callable[[list[Any]], Result]) -> Iterator[Result]:
        """What `reduce` makes of each piece of a list, on every core.

        A piece is parsed on the guess that it starts and ends between two entries. If it does not,
        it is tried again with the text that follows.
        """
        if self.peek() != b"[":
            raise self._damaged("a list")
        self._at += 1
        self.peek()
        first_key = _FIRST_KEY.match(self._text, self._at)
        border = re.compile(rb"\}\s*+,(?=\s*+\{\s*+%b)" % (first_key[1] if first_key else b""))
        parse = partial(_parse, msgspec.json.Decoder(list[shape]), reduce)
        left, tried, sent = bytearray(), 0, deque[memoryview]()
        with closing(self._parsed_pieces(parse, border, sent)) as results:
            for parsed in results:
                left += sent.popleft()
                if tried and len(left) < 2 * tried:
                    continue
                parsed = parse(left) if tried else parsed
                if parsed.is_unfinished:
                    if (tried := len(left)) > MAX_EVENT_BYTES:
                        limit = f"the limit of {MAX_EVENT_BYTES >> 20} MiB"
                        raise ProfkitError(f"a record is over {limit}")
                    continue
                yield _result(parsed)
                if parsed.end is not None:
                    break
                left, tried = bytearray(), 0
            else:
                if (parsed := parse(left)).end is None:
                    raise CutShort
                yield _result(parsed)
        self._give_back(left[parsed.end :] + b"".join(sent))

    def _give_back(self, text: bytearray) -> None:
        if len(text) <= self._at:
            self._at -= len(text)
        else:
            self._text, self._at = bytes(text + self._text[self._at :]), 0

    def _parsed_pieces(
        self, parse: Callable[[Any], _Parsed], border: re.Pattern[bytes], sent: deque[memoryview]
    ) -> Generator[_Parsed, None, None]:
        def pieces(size: int) -> Iterator[memoryview]:
            """Stop where the list seems to, so that workers waste no time on what follows."""
            while True:
                self._hold(size)
                text, at = self._text, self._at
                stop = min(at + size, len(text))
                last = deque(border.finditer(text, max(stop - _LOOK_AHEAD, at), stop), 1)
                last = last or deque(border.finditer(text, at, stop), 1)
                self._at = last[0].end() if last else stop
                if self._at == at:
                    return
                sent.append(memoryview(text)[at : self._at])
                yield sent[-1]
                if _NEXT_LIST.search(text, at, stop):
                    return

        yield from map(parse, islice(pieces(_LOOK_AHEAD), 1))  # Most lists are short.
        while self._hold(1):
            with closing(ordered_map(parse, pieces(PIECE_BYTES))) as results:
                yield from (parsed for _, parsed in results)


def _result(parsed: _Parsed) -> Any:
    if parsed.damage:
        raise ProfkitError(parsed.damage)
    return parsed.result


def _parse(
    decoder: msgspec.json.Decoder[Any], reduce: Callable[[list[Any]], Any], piece: Any
) -> _Parsed:
    """Parse entries that end with a comma, or go on to the end of their list."""
    at_border = piece[-1:] == b","
    text = b"".join((b"[", piece[:-1], b"]") if at_border else (b"[", piece))
    parsed = _decode(text, decoder)
    if parsed.result is None:
        is_inside_entry = at_border and _decode(text[:-1] + b",", decoder).is_unfinished
        return _Parsed(is_unfinished=True) if is_inside_entry else parsed
    end = parsed.end or (None if at_border else len(text))
    return _Parsed(reduce(parsed.result), end and end - 1)


def _decode(text: bytes, decoder: msgspec.json.Decoder[Any]) -> _Parsed:
    """The value that the text starts with. It has an `end` if more text follows."""
    try:
        return _Parsed(decoder.decode(text))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        cause = error
    if end := value_end(cause):
        return _Parsed(decoder.decode(text[:end]), end)
    if is_truncated(cause):
        return _Parsed(is_unfinished=True)
    # Both repairs keep the length. Statistics can be NaN, and roctx takes any bytes.
    mended = _NOT_FINITE.sub(lambda word: b"0".ljust(len(word[0])), text)
    mended = mended.decode(errors="surrogateescape").encode(errors="replace")
    if mended != text:
        return _decode(mended, decoder)
    return _Parsed(damage=f"the JSON is damaged ({cause})")
