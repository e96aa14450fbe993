"""The JSON around the events: its encoding, its container, and the keys before and after."""

import codecs
import json
import re
from collections.abc import Iterator
from itertools import chain

import msgspec
from msgspec import Raw

from profkit.errors import ProfkitError
from profkit.formats.chrome.mend import BORDER, EVENT_START, EndedEarly, Unreadable, mend
from profkit.formats.inputs import HEAD_BYTES, Input, Stretch
from profkit.model.notices import Notices, excerpt
from profkit.model.units import counted

Header = dict[str, Raw]
"""The top-level keys but for traceEvents, with their JSON text."""

PIECE_BYTES = 2**21  # This makes enough pieces for every core, and each is worth handing over.
# Text that has not ended an event by now is damaged, and would fill the memory.
MAX_EVENT_BYTES = 2**26
# The text around the events is parsed in one go, so it must fit in memory.
MAX_HEADER_BYTES = 2**29
LONGEST_GAP = 256  # Producers put far less white space than this between two tokens.
_NEAR_THE_END = 2**13  # The last bytes of a block hold several events, so a cut is sought there.

EVENT_LIST = re.compile(rb'"traceEvents"\s*+:\s*+\[')
_BARE_EVENT = re.compile(rb'(?=%s).*?"ph"\s*+:' % EVENT_START, re.DOTALL)
_TRAILING = re.compile(r"trailing characters \(byte (\d+)\)")
JOINED = "more JSON follows the trace; is it several files joined together?"
_NO_EVENTS = "this is not a trace: the JSON has no traceEvents list"
_TOO_LARGE = f"the JSON outside traceEvents is over the limit of {MAX_HEADER_BYTES >> 20} MiB"


class Document:
    """An object with traceEvents, a bare list, or events one after another with no list."""

    def __init__(self, source: Input, notices: Notices) -> None:
        self._source, self._notices = source, notices
        self._is_utf8 = json.detect_encoding(source.head).startswith("utf-8")
        self._blocks = _utf8_blocks(source)
        self.header: Header = {}
        text = next((block for block in map(bytes.lstrip, self._blocks) if block), b"")
        self.is_object, self.bracketed = False, True
        if text.startswith(b"["):
            text = text[1:]
        elif _BARE_EVENT.match(text[:HEAD_BYTES]) and not EVENT_LIST.search(text):
            self.bracketed = False
        else:
            self.is_object = True
            text = self._read_header(text)
        self._first = text

    def _read_header(self, first: bytes) -> bytes:
        text, searched = bytearray(first), 0
        while not (found := EVENT_LIST.search(text, searched)):
            searched = max(len(text) - LONGEST_GAP, 0)
            if not (block := next(self._blocks, b"")):
                raise ProfkitError(_NO_EVENTS)
            if len(text) > MAX_HEADER_BYTES:
                raise ProfkitError(_TOO_LARGE)
            text += block
        try:
            self.header = self._members(bytes(text[: found.end()]) + b"]}")
        except (EndedEarly, Unreadable):
            raise ProfkitError(
                "the JSON before traceEvents is unreadable, or traceEvents is not a top-level key"
            ) from None
        self.header.pop("traceEvents", None)
        return bytes(text[found.end() :])

    def pieces(self) -> Iterator[bytes | Stretch]:
        """The text from the first event on, cut where events seem to meet."""
        carried = b""
        for block in chain([self._first], self._blocks):
            cut = _cut(block)
            yield b"".join((carried, memoryview(block)[:cut]))
            carried = block[cut:]
            # Workers read a plain file themselves, which saves copying it twice.
            while self._is_utf8 and (ahead := self._source.ahead(len(carried), PIECE_BYTES)):
                yield self._source.skip(ahead[: _cut(ahead)])
                carried = b""
        yield carried

    def read_trailer(self, parts: Iterator[bytes]) -> bool:
        """Take the text after the event list, and say whether the file was whole."""
        text = bytearray()
        for part in parts:
            text += part
            if len(text) > MAX_HEADER_BYTES:
                raise ProfkitError(_TOO_LARGE)
        text = text.strip(b" \t\r\n\0")
        if EVENT_LIST.search(text) or (not self.is_object and text.startswith(b"[")):
            raise ProfkitError(JOINED)
        if not self.is_object:
            self._count_unread(bytes(text))
            return True
        try:
            self.header |= self._members(b"{" + text.removeprefix(b","))
        except EndedEarly:
            return False
        except Unreadable:
            self._count_unread(bytes(text), "unreadable_header")
        return True

    def _count_unread(self, text: bytes, code: str = "unread_text") -> None:
        if text := text.strip():
            events = text.count(b'"ph"')
            held = f", which hold {counted(events, 'event')}" * bool(events)
            message = f"could not read {counted(len(text), 'byte')} outside the event list{held}"
            self._notices.add(code, f"{message}, from {excerpt(text)}")

    def _members(self, text: bytes) -> Header:
        try:
            return msgspec.json.decode(text.decode(), type=Header)
        except (msgspec.DecodeError, UnicodeDecodeError):
            mended, end, _ = mend(text, 0, self._notices, is_event=False)
            self._count_unread(text[end:])
            return msgspec.json.decode(mended, type=Header)


def _cut(block: bytes | Stretch) -> int:
    for start in (max(len(block) - _NEAR_THE_END, 0), 0):
        if border := BORDER.search(bytes(block[start:])):
            return start + border.end()
    return len(block)


def is_truncated(error: Exception) -> bool:
    """Whether msgspec found nothing wrong but that the text ends inside the value."""
    return "truncated" in str(error)


def value_end(error: Exception) -> int | None:
    """Where the next text starts, if msgspec found nothing wrong but that some follows."""
    found = _TRAILING.search(str(error))
    return int(found[1]) - 1 if found else None


def _utf8_blocks(source: Input) -> Iterator[bytes]:
    blocks = iter(lambda: source.read(PIECE_BYTES), b"")
    encoding = json.detect_encoding(source.head)
    if encoding.startswith("utf-8"):  # It is passed on as it is, and bad bytes are mended later.
        return chain([next(blocks).removeprefix(codecs.BOM_UTF8)], blocks)
    return (text.encode() for text in codecs.iterdecode(blocks, encoding, "replace"))
