"""Rewrite one damaged JSON value as valid JSON. Sound text never comes here."""

import json
import re
from functools import cache

from profkit.errors import ProfkitError
from profkit.model.notices import Notices, excerpt

MAX_NESTING = 500  # Real events nest a few levels, and parsers that recurse fail at about 1,000.
TOO_DEEP = f"the JSON nests deeper than the limit of {MAX_NESTING} levels"
EVENT_KEYS = rb"(?:ph|name|cat|pid|tid|ts|dur|args|id|id2|s|bp|cname|tts|tdur|bind_id|scope|sf)"
EVENT_START = rb'\{(?:\s*+"%s"|(?:[^{}]|\{[^{}]{0,512}+\}){1,512}?"(?:ph|ts)")\s*+:' % EVENT_KEYS
"""An object that starts with a key of events, or soon comes to one that only events have."""
BORDER = re.compile(rb"\}[\s,]*+(?=%s)" % EVENT_START)
"""Where one event probably ends and the next starts. Only a successful parse proves it."""

_FAULTS = {
    "unescaped_quote": "a string held unescaped quotes",
    "unescaped_backslash": "a string held unescaped backslashes",
    "control_character": "a string held raw control characters",
    "invalid_utf8": "a string held bytes that are not UTF-8",
    "bare_value": "a value such as inf or nan had no quotes",
    "missing_value": "a key had no value",
    "stray_comma": "a comma was missing or had nothing after it",
}

_SPACE = re.compile(rb"\s*+")
_COMMAS = re.compile(rb"[\s,]*+")
_ESCAPE = rb'\\["\\/bfnrt]|\\u[0-9a-fA-F]{4}'
_STRING = re.compile(rb'"(?:[^"\\\x00-\x1f]++|%s)*+"' % _ESCAPE)
_WELL_ESCAPED = re.compile(rb"(?:[^\\]++|%s)*+" % _ESCAPE)
_LITERAL = re.compile(rb"-?(?:0|[1-9]\d*+)(?:\.\d++)?(?:[eE][+-]?\d++)?|true|false|null")
_BARE = re.compile(rb'[^,:"{}\[\]\r\n]++')
_EVENT_TIME = re.compile(rb'"ts"\s*+:')
_QUOTE = re.compile(rb'"')

# What may follow the quote that really ends a string, in each place that a string can stand.
_END = rb"[\s,]*+\Z"
_CLOSER = rb"[\s,]*+[\]}]\s*+(?:[,\]}{]|\Z)"
_ANY_KEY = rb'"[^"\n]{0,256}+"\s*+:'
_AFTER_KEY = re.compile(rb"\s*+:|" + _END)
_AFTER_MEMBER = re.compile(rb"(?:\s*+,|[ \r]*+\n)[\s,]*+%s|%s|%s" % (_ANY_KEY, _CLOSER, _END))
_AFTER_ITEM = re.compile(rb'\s*+,[\s,]*+(?:["{\[\d-]|true|false|null)|%s|%s' % (_CLOSER, _END))
_AFTER_EVENT_MEMBER = re.compile(
    rb'\s*+,\s*+"(%s)"\s*+:|[\s,]*+\}[\s,]*+(?:[\]{]|\Z)|%s' % (EVENT_KEYS, _END)
)
# Members that need no mending. Taking them in one step saves most of the time.
_PLAIN = rb'"[ !#-\[\]-~]*+"'
_SCALAR = rb"(?:%s|%s)" % (_PLAIN, _LITERAL.pattern)
_LIST_OF = rb"\[\s*+(?:%s(?:\s*+,\s*+%s)*+\s*+)?\]"
_ITEM = rb"(?:%s|%s)" % (_SCALAR, _LIST_OF % (_SCALAR, _SCALAR))
_VALUE = rb"(?:%s|%s)" % (_SCALAR, _LIST_OF % (_ITEM, _ITEM))
_INNER_MEMBER = rb'\s*+(?!"%s")%s\s*+:\s*+%s\s*+' % (EVENT_KEYS, _PLAIN, _VALUE)
_OBJECT = rb"\{(?:%s(?:,(?!\s*+\})|(?=\})))*+\}" % _INNER_MEMBER
_SOUND_MEMBERS = rb"(?:(?:\s*+,\s*+)?(%s)\s*+:\s*+(?:%s|%s)(?=\s*+,\s*+%s|%s))++" % (
    (_PLAIN, _VALUE, _OBJECT, _ANY_KEY, _CLOSER)
)
_EVENT_KEY = re.compile(rb'"(%s)"\s*+:' % EVENT_KEYS)
_LOOK_AHEAD = 4096  # The end of a damaged string is sought only this far, to keep mending quick.
_MAX_TOKENS = 2**21  # Mending one value of more tokens would take many seconds.


@cache
def _sound_members() -> re.Pattern[bytes]:
    return re.compile(_SOUND_MEMBERS)  # It is slow to compile, and most files never need it.


class EndedEarly(Exception):
    """The text stops inside the value."""


class Unreadable(Exception):
    """The text is too far from JSON to guess at."""


def mend(
    text: bytes, start: int, notices: Notices, *, is_event: bool
) -> tuple[bytes, int, list[str]]:
    """The value at `start` as valid JSON, its end and its faults. Numbers keep their digits."""
    mender = _Mender(text, start, is_event)
    mended = mender.value()
    for code, example in mender.faults.items():
        shown = "" if code in notices else excerpt(example.strip())
        notices.add(code, f"mended invalid JSON: {_FAULTS[code]}, first at {shown}")
    return mended, mender.at, list(mender.faults)


class _Mender:
    def __init__(self, text: bytes, start: int, is_event: bool) -> None:
        self.text, self.at, self.is_event = text, start, is_event
        self.out: list[bytes] = []
        # Each open object has its keys so far here, and each open list has None.
        self.open: list[set[bytes] | None] = []
        self.key = b""
        self.faults: dict[str, bytes] = {}

    def value(self) -> bytes:
        while True:
            is_first = self._begin_value()
            while self.open and not self._next_member(is_first):
                is_first = False
            if not self.open:
                return b"".join(self.out)
            if len(self.out) > _MAX_TOKENS:
                raise Unreadable

    def _peek(self, skip: re.Pattern[bytes] = _SPACE) -> bytes:
        if skipped := skip.match(self.text, self.at):
            self.at = skipped.end()
        if self.at >= len(self.text):
            raise EndedEarly
        return self.text[self.at : self.at + 1]

    def _fault(self, code: str, example: bytes | None = None) -> None:
        self.faults.setdefault(code, example or self.key)

    def _begin_value(self) -> bool:
        """Read a scalar, or open a container and say so."""
        char = self._peek()
        in_object = bool(self.open) and self.open[-1] is not None
        if char in b"{[":
            if len(self.open) >= MAX_NESTING:
                raise ProfkitError(TOO_DEEP)
            self.open.append(set() if char == b"{" else None)
            self.out.append(char)
            self.at += 1
            return True
        if char == b'"':
            self.out.append(self._string(_AFTER_MEMBER if in_object else _AFTER_ITEM))
        elif char in b",}" and in_object:
            self._fault("missing_value")
            self.out.append(b"null")
        elif bare := _BARE.match(self.text, self.at):
            self.at, word = bare.end(), bare[0].strip()
            if not _LITERAL.fullmatch(word):
                self._fault("bare_value")
                word = _quoted(word.decode(errors="replace"))
            self.out.append(word)
        else:
            raise Unreadable
        return False

    def _next_member(self, is_first: bool) -> bool:
        """Step to the open container's next value. False if it closed, or only moved on."""
        before, keys = self.at, self.open[-1]
        char = self._peek(_COMMAS)
        commas = self.text.count(b",", before, self.at)
        closes = char == (b"]" if keys is None else b"}")
        if commas != (not closes and not is_first):
            self._fault("stray_comma")
        if closes:
            self.open.pop()
            self.out.append(char)
            self.at += 1
            return False
        if not is_first:
            self.out.append(b",")
        if keys is not None:
            if char != b'"':
                raise Unreadable
            if self._take_sound_members(keys):
                return False
            self.key = self._string(_AFTER_KEY)
            if self._peek() != b":":
                raise Unreadable
            self.at += 1
            if self.key == b'"ts"' and b"ts" in keys:  # Two events have run together.
                raise Unreadable
            keys.add(self.key[1:-1])
            self.out += [self.key, b":"]
        return True

    def _take_sound_members(self, keys: set[bytes]) -> bool:
        if sound := _sound_members().match(self.text, self.at):
            found = _EVENT_KEY.findall(sound[0])
            if found.count(b"ts") + (b"ts" in keys) > 1:
                raise Unreadable
            keys.update(found)
            self.out.append(sound[0])
            self.at, self.key = sound.end(), sound[1]
        return bool(sound)

    def _string(self, follower: re.Pattern[bytes]) -> bytes:
        first = self.at + 1
        sound = _STRING.match(self.text, self.at)
        if sound and follower.match(self.text, sound.end()):
            self.at = sound.end()
            if sound[0].isascii() and b"\\u" not in sound[0]:
                return sound[0]
        else:
            self.at = self._real_end(first, follower)
            body = self.text[first : self.at]
            if BORDER.search(body) and _EVENT_TIME.search(body):  # The string's end was lost.
                raise Unreadable
        return self._requoted(self.text[first : self.at - 1])

    def _real_end(self, first: int, follower: re.Pattern[bytes]) -> int:
        """Find the end of a string that holds unescaped quotes.

        It is the first quote after which valid JSON follows. One that leaves an even number of
        quotes inside the string is preferred.
        """
        known_keys = self.is_event and len(self.open) == 1 and follower is _AFTER_MEMBER
        unpaired = 0
        for inner, quote in enumerate(_QUOTE.finditer(self.text, first)):
            end = quote.end()
            if unpaired and (end - unpaired > _LOOK_AHEAD or b"\n" in self.text[unpaired:end]):
                break
            if inner > _LOOK_AHEAD:
                raise Unreadable
            after = (_AFTER_EVENT_MEMBER if known_keys else follower).match(self.text, end)
            if after and not (known_keys and after[1] in (self.open[0] or ())):
                if inner % 2 == 0:
                    return end
                unpaired = unpaired or end
        if not unpaired:
            raise EndedEarly
        return unpaired

    def _requoted(self, body: bytes) -> bytes:
        if re.search(rb"[\x00-\x1f]", body):
            self._fault("control_character", body)
        if b'"' in re.sub(_ESCAPE, b"", body):
            self._fault("unescaped_quote", body)
        text = body.decode(errors="replace")
        if _WELL_ESCAPED.fullmatch(body):
            escaped = re.sub(r'(\\.)|"', lambda found: found[1] or '\\"', text)
            meant = json.loads(f'"{escaped}"', strict=False)
        else:  # One bad escape shows that none was meant, as in D:\work\net.py.
            self._fault("unescaped_backslash", body)
            meant = text
        whole = re.sub("[\ud800-\udfff]", "\ufffd", meant)
        if whole != meant or text.encode() != body:
            self._fault("invalid_utf8", body)
        return _quoted(whole)


def _quoted(text: str) -> bytes:
    return json.dumps(text, ensure_ascii=False).encode()
