"""A program file: one operator type a line."""

import json
import re

from profkit.errors import ProfkitError
from profkit.formats.files import StrPath, opened

MAX_BYTES = 2**24  # This holds about a million operators, so a larger file is something else.
# Names hold a `#` too, as in `Optimizer.step#SGD.step`, so a comment follows a space.
_COMMENT = re.compile(r"(?:^|\s)#.*")
_NOT_NAMES = re.compile(r'[\x00-\x08\x0e-\x19]|\A\s*(?:\{|\[\s*[{"\]])')


def read_program(path: StrPath) -> list[str]:
    """The names, without blank lines and comments; "-" is standard input."""
    with opened(path) as source:
        data = source.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ProfkitError(f"the program is over the limit of {MAX_BYTES >> 20} MiB")
        if source.cut_short:
            raise ProfkitError("the compressed data is cut short")
        try:
            text = data.decode(json.detect_encoding(data))
        except UnicodeDecodeError:
            raise ProfkitError("a program must be UTF-8 or UTF-16 text") from None
        if _NOT_NAMES.search(text):
            raise ProfkitError("this is not a program, which has one operator type on each line")
        lines = (_COMMENT.sub("", line).strip() for line in text.splitlines())
        if not (names := list(filter(None, lines))):
            raise ProfkitError("the program is empty: it needs one operator type on each line")
    return names
