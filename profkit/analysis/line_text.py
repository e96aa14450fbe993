"""The text of source lines, from files that are plainly the ones that the program ran."""

import ast
import os
import warnings
from binascii import crc32
from collections import defaultdict
from contextlib import suppress
from importlib.util import decode_source
from pathlib import Path

from profkit.agent.own_files import MAX_SOURCE_BYTES
from profkit.enrich import own_code
from profkit.enrich.own_code import Line
from profkit.model.trace import Trace

_LONGEST = 200
_MOST_FILES = 1000


def texts(trace: Trace, lines: list[Line]) -> dict[Line, str]:
    """A trace may come from anyone, and name any file. So a file must have the checksum that the
    recorder noted. Failing a note, it must lie under the current folder and hold the functions."""
    by_file, checksums = defaultdict[str, list[Line]](list), _checksums(trace.whole)
    found: dict[Line, str] = {}
    for line in lines:
        by_file[line.file].append(line)
    for file, wanted in list(by_file.items())[:_MOST_FILES]:
        with suppress(OSError, ValueError, SyntaxError, RuntimeError, MemoryError):
            if source := _source(file, checksums.get(file), wanted):
                rows = dict(enumerate(source.split("\n"), 1))
                found |= {line: rows.get(line.number, "").strip()[:_LONGEST] for line in wanted}
    return found


def _checksums(trace: Trace) -> dict[str, object]:
    frames = trace.frames.take(trace.frames.details > 0)
    pairs = set(zip(frames.name.tolist(), frames.details.tolist(), strict=True))
    named = ((own_code.parsed(trace.names[name]), trace.details[n]) for name, n in pairs)
    return {line.file: details.get("checksum") for line, details in named if line}


def _source(file: str, checksum: object, lines: list[Line]) -> str | None:
    if file.startswith("//"):  # on Windows, a look at that would reach out to another machine
        return None
    path = Path(os.path.expanduser(file)).resolve()
    if path.suffix != ".py" or not (checksum is not None or path.is_relative_to(Path.cwd())):
        return None
    if not path.is_file() or path.stat().st_size > MAX_SOURCE_BYTES:
        return None
    data = path.read_bytes()
    is_same = _holds(data, lines) if checksum is None else crc32(data) == checksum
    return decode_source(data) if is_same else None


def _holds(data: bytes, lines: list[Line]) -> bool:
    """Whether each function is where the trace says. A script's top level would fit any file."""
    with warnings.catch_warnings(action="ignore"):
        nodes = list(ast.walk(ast.parse(data)))
    spans = defaultdict[str, list[range]](list)
    for node in nodes:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            first = min(one.lineno for one in (node, *node.decorator_list))
            spans[node.name].append(range(first, (node.end_lineno or first) + 1))
    named = [line for line in lines if line.function.isidentifier()]
    return bool(named) and all(
        any(line.number in span for span in spans[line.function]) for line in named
    )
