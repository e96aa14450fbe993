"""Turn a piece of a JSON event list into a Batch. Undamaged events take one library call."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Raw

from profkit.formats.chrome import originals, times
from profkit.formats.chrome.batch import EMPTY, Batch, Label, Scalar
from profkit.formats.chrome.document import EVENT_LIST, JOINED, LONGEST_GAP, is_truncated, value_end
from profkit.formats.chrome.mend import BORDER, EVENT_START, EndedEarly, Unreadable, mend
from profkit.formats.chrome.precedents import Precedents
from profkit.formats.chrome.source import LINKING_FLOWS
from profkit.model.arrays import Interner
from profkit.model.notices import EXCERPT_CHARACTERS, Notices, excerpt

_GAP = re.compile(rb"[\s,]*+")
_SEPARATORS = b", \t\r\n"
_ANY_BORDER = re.compile(rb"\}[\s,]*+(?=\{)")
_STRAY_BRACKET = re.compile(rb"[\s,\]]*+(?=%s)" % EVENT_START)
_SMALLEST_WINDOW = 256  # This is about one event, so it is not worth splitting further.
_ABSENT: Any = None
# A piece is refused if more of its entries than this, and over a third of them, are not events.
# Skipping them one at a time is slow, and such a file is hardly ever a trace.
MAX_NOT_EVENTS = 1000
_NOT_EVENTS = (
    f"this is not a trace, or it is too damaged: more than the limit of {MAX_NOT_EVENTS:,} entries "
    "in one part of the JSON list are not trace events"
)


class _Event(msgspec.Struct, gc=False):
    ph: Scalar = None
    cat: Scalar = None
    name: Scalar = None
    pid: Scalar = None
    tid: Scalar = None
    ts: Raw = times.NO_TEXT
    dur: Raw = times.NO_TEXT
    args: Raw = EMPTY
    # Few events have any other keys than these, so they seldom need a second parse.
    id: Raw = _ABSENT
    bp: Raw = _ABSENT
    s: Raw = _ABSENT
    cname: Raw = _ABSENT
    profkit: Raw = _ABSENT


class _UsualEvent(_Event, forbid_unknown_fields=True):
    pass


class _UsualKeys(msgspec.Struct, gc=False, omit_defaults=True):
    id: Raw = _ABSENT
    bp: Raw = _ABSENT
    s: Raw = _ABSENT
    cname: Raw = _ABSENT
    profkit: Raw = _ABSENT


_COLUMN_KEYS = {*_Event.__struct_fields__} - {*_UsualKeys.__struct_fields__}
_USUAL_LIST = msgspec.json.Decoder(list[_UsualEvent])
_LIST, _ONE = msgspec.json.Decoder(list[_Event]), msgspec.json.Decoder(_Event)
_MEMBER_LISTS = msgspec.json.Decoder(list[dict[str, Raw]])
_MEMBERS = msgspec.json.Decoder(dict[str, Raw])
_ANY = msgspec.json.Decoder(Raw)


class Decoded(NamedTuple):
    batch: Batch
    used: int  # The text after this offset is an unfinished event, or follows the list.
    closed: bool  # Whether the list's closing bracket was reached.
    notices: Notices
    refusal: str  # Why the file cannot be read. It holds only if the text did start between events.


def decode(text: bytes, *, bracketed: bool, keep_rest: bool, is_last: bool = False) -> Decoded:
    """Decode text that starts between two events.

    Without `bracketed`, the events are not in a list and have no commas between them.
    """
    piece = _Piece(text, bracketed)
    used, closed = piece.read(is_last)
    return Decoded(piece.batch(keep_rest), used, closed, piece.notices, piece.refusal)


class _Piece:
    def __init__(self, text: bytes, bracketed: bool) -> None:
        self.text, self.bracketed = text, bracketed
        self.events: list[_Event] = []
        self.sound: list[bytes] = []  # These are the same events as valid JSON.
        self.notices = Notices()
        self.skipped = self.without_phase = 0
        self.refusal = ""
        self.precedents = Precedents()
        self.has_rare_keys = False
        self.absent_from: dict[re.Pattern[bytes], int] = {}

    def read(self, is_last: bool) -> tuple[int, bool]:
        text = self.text
        tail = text[-LONGEST_GAP:]
        stop = len(text) - len(tail) + len(tail.rstrip(_SEPARATORS))
        at, window = 0, len(text)
        while True:
            if self._is_mostly_not_events():
                self.events, self.sound, self.refusal = [], [], _NOT_EVENTS
                return at, False
            if gap := _GAP.match(text, at):
                at = gap.end()
            if at >= len(text):
                return len(text), False
            if text.startswith(b"]", at):
                if stray := _STRAY_BRACKET.match(text, at):
                    at = self._skip(at, stray.end())
                    continue
                # Only what follows tells whether a bracket ends the list.
                return (at + 1, True) if is_last or at + LONGEST_GAP < len(text) else (at, False)
            border = self._search(BORDER, at + window)
            near = border or self._search(_ANY_BORDER, at + window)
            end = near.start() + 1 if near else stop
            if self._take_sound(memoryview(text)[at:end]):
                at, window = end, window * 2 + 1
            elif window:  # Close in on the damage, so that its neighbours stay on the fast path.
                window = min(window, end - at) // 4 if window > _SMALLEST_WINDOW else 0
            else:
                try:
                    at = self._take_one(at)
                except EndedEarly:
                    if not (is_last and border):
                        return at, False
                    at = self._skip(at, border.end())

    def _search(self, pattern: re.Pattern[bytes], start: int) -> re.Match[bytes] | None:
        """A search that has failed is not made again, or damage would take quadratic time."""
        if start >= self.absent_from.get(pattern, len(self.text)):
            return None
        if not (found := pattern.search(self.text, start)):
            self.absent_from[pattern] = start
        return found

    def _is_mostly_not_events(self) -> bool:
        events = len(self.events) - self.without_phase
        return self.skipped + self.without_phase > max(MAX_NOT_EVENTS, events // 2)

    def _take_sound(self, span: memoryview) -> bool:
        text = b"".join((b"[", span, b"]")) if self.bracketed else bytes(span)
        try:
            events = self._events_in(text)
            if not text.isascii():
                text.decode()  # The decoder checks only the strings that it keeps.
        except (msgspec.DecodeError, UnicodeDecodeError):
            return False
        if without_phase := [event.ph for event in events].count(None):
            self.without_phase += without_phase
            if EVENT_LIST.search(text):
                self.refusal = JOINED
        self.events += events
        self.sound.append(text)
        return True

    def _events_in(self, text: bytes) -> Sequence[_Event]:
        if self.bracketed and not self.has_rare_keys:
            with suppress(msgspec.ValidationError):
                return _USUAL_LIST.decode(text)
        self.has_rare_keys = True
        return _LIST.decode(text) if self.bracketed else _ONE.decode_lines(text)

    def _take_one(self, at: int) -> int:
        """Take an event that is damaged, or has something in it that looks like a border."""
        if self.precedents and (end := self._take_familiar(at)):
            return end
        text = memoryview(self.text)[at:]
        try:
            _ANY.decode(text)
        except msgspec.DecodeError as error:
            if is_truncated(error):
                raise EndedEarly from None
            if (end := value_end(error)) and text[0] == ord("{") and self._take_sound(text[:end]):
                return at + end
        try:
            if not self.text.startswith(b"{", at):
                raise Unreadable
            event, end, faults = mend(self.text, at, self.notices, is_event=True)
        except Unreadable:
            following = _NEXT.search(self.text, at + 1)
            if not following:
                raise EndedEarly from None
            return self._skip(at, following.start())
        if self._take_sound(memoryview(event)):
            self.precedents.add(self.text[at:end], event, faults)
            return end
        return end if self._take_sound(_with_text_labels(event)) else self._skip(at, end)

    def _take_familiar(self, at: int) -> int | None:
        """Take all the events in a row that are damaged as earlier ones were."""
        events: list[bytes] = []
        faults: list[str] = []
        while (border := self._search(BORDER, at)) and (
            known := self.precedents.mend(self.text[at : border.start() + 1])
        ):
            events.append(known[0])
            faults += known[1]
            at = border.end()
        separator = b"," if self.bracketed else b"\n"
        if not events or not self._take_sound(memoryview(separator.join(events))):
            return None
        for code, count in Counter(faults).items():
            self.notices.add(code, "", count)  # The precedent gave the message.
        return at

    def _skip(self, at: int, end: int) -> int:
        self.skipped += 1
        shown = excerpt(self.text[at : at + EXCERPT_CHARACTERS])
        self.notices.add("unreadable_event", f"skipped text that is not an event, first {shown}")
        return end

    def batch(self, keep_rest: bool) -> Batch:
        events, numbers = self.events, Interner[Any]()
        label = np.fromiter([numbers[e.ph, e.cat, e.name, e.pid, e.tid] for e in events], np.int32)
        batch = Batch(
            list(map(Label._make, numbers)),
            label,
            times.parse([event.ts for event in events]),
            times.parse([event.dur for event in events]),
            [event.args for event in events],
            None,
        )
        if keep_rest or any(
            label.ph in ("b", "e") or label.cat in LINKING_FLOWS for label in batch.labels
        ):
            batch.rest = self._other_keys(batch)
        stated = {row: e.profkit for row, e in enumerate(events) if e.profkit}
        return originals.restored(batch, stated) if stated else batch

    def _other_keys(self, batch: Batch) -> list[Raw]:
        if not (
            self.has_rare_keys or times.NOT_A_TIME in batch.ts or times.NOT_A_TIME in batch.dur
        ):
            encode = msgspec.json.encode
            return [
                Raw(encode(_UsualKeys(e.id, e.bp, e.s, e.cname, e.profkit)))
                if e.id or e.bp or e.s or e.cname or e.profkit
                else EMPTY
                for e in self.events
            ]
        read = _MEMBER_LISTS.decode if self.bracketed else _MEMBERS.decode_lines
        events = [event for text in self.sound for event in read(text)]
        rest = [{key: event[key] for key in event if key not in _COLUMN_KEYS} for event in events]
        for key, column in (("ts", batch.ts), ("dur", batch.dur)):
            for row in np.flatnonzero(column == times.NOT_A_TIME).tolist():
                rest[row][key] = events[row][key]
        return [Raw(msgspec.json.encode(keys)) if keys else EMPTY for keys in rest]


_NEXT = re.compile(rb"%s|\]\s*+(?:\}\s*+)?\Z" % EVENT_START)


def _with_text_labels(event: bytes) -> memoryview:
    """Turn a list or object that stands where a name or id should into its text."""
    members = _MEMBERS.decode(event)
    for key in members.keys() & Label._fields:
        if not bytes(members[key]).startswith(b'"'):
            members[key] = Raw(msgspec.json.encode(bytes(members[key]).decode()))
    return memoryview(msgspec.json.encode(members))
