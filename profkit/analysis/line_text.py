"""The text of source lines, from files that are plainly the ones that the program ran."""

import ast
from collections import defaultdict
from contextlib import suppress
from importlib.util import decode_source

from profkit.enrich import source_files
from profkit.enrich.own_code import Line
from profkit.model.trace import Trace

_LONGEST = 200
_MOST_FILES = 1000


def texts(trace: Trace, lines: list[Line]) -> dict[Line, str]:
    by_file = defaultdict[str, list[Line]](list)
    found: dict[Line, str] = {}
    for line in lines:
        by_file[line.file].append(line)
    for file, wanted in list(by_file.items())[:_MOST_FILES]:
        checksum = trace.info.sources[file][0] if file in trace.info.sources else None
        with suppress(*source_files.UNREADABLE):
            source = source_files.read(file, checksum)
            if source and (checksum is not None or _holds(source, wanted)):
                rows = dict(enumerate(decode_source(source).split("\n"), 1))
                found |= {line: rows.get(line.number, "").strip()[:_LONGEST] for line in wanted}
    return found


def _holds(data: bytes, lines: list[Line]) -> bool:
    """Whether each function is where the trace says. A script's top level would fit any file."""
    spans = defaultdict[str, list[range]](list)
    for node in ast.walk(source_files.parse(data)):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            first = source_files.first_line(node)
            spans[node.name].append(range(first, (node.end_lineno or first) + 1))
    named = [line for line in lines if line.function.isidentifier()]
    return bool(named) and all(
        any(line.number in span for span in spans[line.function]) for line in named
    )
