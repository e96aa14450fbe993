"""What lies where profkit is about to write, and whether it may be replaced."""

import os
import re
from collections.abc import Iterable, Sequence
from enum import Enum

from profkit.errors import ProfkitError
from profkit.formats import files
from profkit.formats.detect import is_baseline
from profkit.formats.files import StrPath
from profkit.formats.inputs import HEAD_BYTES, Input


class Content(Enum):
    """Each value is what a refusal calls such a file."""

    NOTHING = "nothing"  # There is no file, or an empty one, a pipe or a device.
    TEXT = "text"  # An earlier report is one example.
    BASELINE = "a baseline"
    OWN_TRACE = "a trace that profkit wrote"
    DATA = "a trace or other data"  # This includes what is damaged or cannot be read.


# A version, perhaps a span index, and then the tag of the manifest.
_OWN_PROTOBUF = re.compile(rb"\n\x05\d\.\d\.\d(?:\x10[\x80-\xff]{0,9}[\x00-\x7f])?\xc2\x3e")
_OWN_JSON = re.compile(rb'\{".*"profkit":\{', re.DOTALL)
_REPORT = re.compile(rb'\{\s*"(?:schema"\s*:\s*\d+\s*,\s*"warnings|headline)"')
_TRACE_KEY = re.compile(rb'"(?:traceEvents|ph)"\s*:')
_BINARY = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")


def content_of(path: StrPath) -> Content:
    if not os.path.isfile(path) or not os.path.getsize(path):
        return Content.NOTHING
    try:
        with files.opened(os.path.abspath(path)) as source:
            return _content(source)
    except ProfkitError:
        return Content.DATA


def _content(source: Input) -> Content:
    if is_baseline(source):
        return Content.BASELINE
    if _OWN_PROTOBUF.match(source.head) or _OWN_JSON.match(source.head):
        return Content.OWN_TRACE
    text = source.head_text
    if _REPORT.match(text):
        return Content.TEXT
    # The events of a long file can start after its head.
    is_json = text.lstrip().startswith((b"{", b"["))
    may_be_trace = is_json and (_TRACE_KEY.search(text) or len(source.head) == HEAD_BYTES)
    is_data = may_be_trace or source.cut_short or _BINARY.search(text)
    return Content.DATA if is_data else Content.TEXT


def refuse_to_replace(path: StrPath, replaceable: Sequence[Content], override: str) -> None:
    """Raise unless `path` holds nothing or one of `replaceable`. `override` is the way round."""
    if (content := content_of(path)) not in (Content.NOTHING, *replaceable):
        what = f" and holds {content.value}" if replaceable else ""
        raise ProfkitError(f"{path}: the file exists{what}; {override} replaces it")


def refuse_to_overwrite(output: str | None, inputs: Iterable[str]) -> None:
    """Raise if the output is an input, also through a link or through standard input."""
    if output and os.path.isfile(output):
        for path in inputs:
            source: str | int = 0 if path == "-" else path
            if os.path.exists(source) and os.path.samestat(os.stat(source), os.stat(output)):
                raise ProfkitError(f"{output}: this is the input, which is never overwritten")


def check_writable(path: str) -> None:
    folder = os.path.dirname(os.path.realpath(path))
    if os.path.isdir(path):
        raise ProfkitError(f"{path}: cannot write: it is a folder")
    if not os.path.exists(path) and not os.access(folder, os.W_OK):
        cause = "permission denied" if os.path.isdir(folder) else "its folder does not exist"
        raise ProfkitError(f"{path}: cannot write: {cause}")
