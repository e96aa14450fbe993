"""Turn a piece of a JSON event list into a Batch. Undamaged events take one library call."""

import re
from collections.abc import Iterable
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Raw

from profkit.formats.chrome import originals, times
from profkit.formats.chrome.batch import EMPTY, Batch, Label, Scalar
from profkit.formats.chrome.document import EVENT_LIST, JOINED, LONGEST_GAP
from profkit.formats.chrome.mend import BORDER, EVENT_KEYS, EndedEarly, Unreadable, mend
from profkit.formats.chrome.source import LINKING_FLOWS
from profkit.model.arrays import Interner
from profkit.model.notices import EXCERPT_CHARACTERS, Notices, excerpt

_GAP = re.compile(rb"[\s,]*+")
_SEPARATORS = b", \t\r\n"
_ANY_BORDER = re.compile(rb"\}[\s,]*+(?=\{)")
_STRAY_BRACKET = re.compile(rb'[\s,\]]*+(?=\{\s*+"%s"\s*+:)' % EVENT_KEYS)
_SMALLEST_WINDOW = 256  # This is about one event, so it is not worth splitting further.
_NOT_CHANGED = Raw(b"")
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
    profkit: Raw = _NOT_CHANGED


_COLUMN_KEYS = frozenset(_Event.__struct_fields__) - {originals.KEY}
_USUAL_KEYS = ("id", "bp", "s", "cname", originals.KEY)


def _list_of(keys: Iterable[str], only: bool) -> msgspec.json.Decoder[Any]:
    fields = [(key, Raw, msgspec.UNSET) for key in keys]
    shape: Any = msgspec.defstruct("Keys", fields, gc=False, forbid_unknown_fields=only)
    return msgspec.json.Decoder(list[shape])


_ONLY_USUAL = _list_of([*_COLUMN_KEYS, *_USUAL_KEYS], only=True)
_USUAL = _list_of(_USUAL_KEYS, only=False)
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
                    at = self._take_damaged(at, is_last or bool(border))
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
            events = _LIST.decode(text) if self.bracketed else _ONE.decode_lines(text)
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

    def _take_damaged(self, at: int, may_be_whole: bool) -> int:
        if not may_be_whole and _stops_early(memoryview(self.text)[at:]):
            raise EndedEarly
        try:
            if not self.text.startswith(b"{", at):
                raise Unreadable
            event, end = mend(self.text, at, self.notices, is_event=True)
        except Unreadable:
            following = _NEXT.search(self.text, at + 1)
            if not following:
                raise EndedEarly from None
            return self._skip(at, following.start())
        if self._take_sound(memoryview(event)) or self._take_sound(_with_text_labels(event)):
            return end
        return self._skip(at, end)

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
            batch.rest = self._usual_keys(batch) or self._other_keys(batch)
        stated = {row: e.profkit for row, e in enumerate(events) if e.profkit is not _NOT_CHANGED}
        return originals.restored(batch, stated) if stated else batch

    def _usual_keys(self, batch: Batch) -> list[Raw] | None:
        """A quicker `_other_keys`, which gives None if an event has a rare key or a bad time."""
        if not self.bracketed or times.NOT_A_TIME in batch.ts or times.NOT_A_TIME in batch.dur:
            return None
        try:
            for text in self.sound:
                _ONLY_USUAL.decode(text)
        except msgspec.ValidationError:
            return None
        usual = list(chain.from_iterable(map(_USUAL.decode, self.sound)))
        return msgspec.json.decode(msgspec.json.encode(usual), type=list[Raw])

    def _other_keys(self, batch: Batch) -> list[Raw]:
        read = _MEMBER_LISTS.decode if self.bracketed else _MEMBERS.decode_lines
        events = [event for text in self.sound for event in read(text)]
        rest = [{key: event[key] for key in event if key not in _COLUMN_KEYS} for event in events]
        for key, column in (("ts", batch.ts), ("dur", batch.dur)):
            for row in np.flatnonzero(column == times.NOT_A_TIME).tolist():
                rest[row][key] = events[row][key]
        return [Raw(msgspec.json.encode(keys)) if keys else EMPTY for keys in rest]


_NEXT = re.compile(rb'\{\s*+"%s"\s*+:|\]\s*+(?:\}\s*+)?\Z' % EVENT_KEYS)


def _stops_early(text: memoryview) -> bool:
    """Whether the text is a valid event that is only unfinished. This avoids the slow parser."""
    try:
        _ANY.decode(text)
    except msgspec.DecodeError as error:
        return "truncated" in str(error)
    return False


def _with_text_labels(event: bytes) -> memoryview:
    """Turn a list or object that stands where a name or id should into its text."""
    members = _MEMBERS.decode(event)
    for key in members.keys() & Label._fields:
        if not bytes(members[key]).startswith(b'"'):
            members[key] = Raw(msgspec.json.encode(bytes(members[key]).decode()))
    return memoryview(msgspec.json.encode(members))
