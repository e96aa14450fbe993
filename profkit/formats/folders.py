"""Find the traces among the files of a folder, a pattern or a list."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from profkit.errors import ProfkitError
from profkit.formats import files
from profkit.formats.detect import is_snapshot, reader_for

Value = TypeVar("Value")

MERGED_KEY = "profkitMergedRanks"
"""The first key of a timeline that was merged from ranks, and is no rank itself."""

_MAX_DEPTH = 4
_NEVER_TRACES = (".log", ".out", ".err", ".txt", ".jsonl", ".tmp", ".part", "~")
_TRACE_SUFFIX = re.compile(r"\.(?:json|pb|sqlite|db)(?:\.(?:gz|zst|xz|bz2))?$", re.IGNORECASE)
_VIEWERS_COPY = re.compile(r"\.trace\.json(?:\.gz)?$")
_XPLANE = re.compile(r"\.xplane\.pb(?:\.gz)?$")
# Beside its ranks' traces, SGLang writes all of them merged, and vLLM that of its front end.
_NO_RANK = re.compile(r"^merged-.*\.trace\.json|\.async_llm\.\d+\.pt\.trace\.json")
_SOMETHING_ELSE = re.compile(r"not a trace|this is ")


@dataclass(order=True)
class Failure:
    path: str
    cause: str

    @classmethod
    def of(cls, path: str, error: ProfkitError) -> "Failure":
        return cls(path, str(error).removeprefix(f"{path}: "))


def names_many(paths: Sequence[str]) -> bool:
    """Whether these are to be searched, and are not simply one file."""
    return len(paths) > 1 or os.path.isdir(paths[0]) or _is_pattern(paths[0])


def _is_pattern(path: str) -> bool:
    return not os.path.lexists(path) and glob.escape(path) != path


def search(
    paths: Sequence[str], read: Callable[[list[str]], Sequence[Value | Failure]]
) -> tuple[dict[str, Value], list[Failure]]:
    """What `read` makes of each trace at the first depth that has one, and the damaged traces."""
    found: dict[str, Value] = {}
    failures: list[Failure] = []
    for level in _by_depth(paths):
        likely, unlikely = _sift(level)
        failures += unlikely
        for path, result in zip(likely, read(likely) if likely else [], strict=True):
            if isinstance(result, Failure):
                failures.append(result)
            else:
                found[path] = result
        if found:
            break
    return found, _worth_naming(failures, list(found))


def traces_in(path: str) -> list[str]:
    """The path itself, or the traces in a folder. A damaged one is never passed over."""
    if path == "-" or not names_many([path]):
        return [path]
    found, damaged = search([path], list)
    if damaged:
        raise ProfkitError(f"{damaged[0].path}: {damaged[0].cause}")
    if not found:
        raise ProfkitError(f"{path}: no trace was found here")
    return list(found)


def _by_depth(paths: Sequence[str]) -> Iterator[list[str]]:
    """The files that are named or lie in the named folders, then each deeper level of them."""
    named = [found for path in paths for found in _expanded(path)]
    level = [
        entry for path in named for entry in (_entries(path) if os.path.isdir(path) else [path])
    ]
    for _ in range(_MAX_DEPTH):
        yield [path for path in dict.fromkeys(level) if not os.path.isdir(path)]
        level = [entry for path in level if os.path.isdir(path) for entry in _entries(path)]


def _expanded(path: str) -> list[str]:
    if path == "-":
        raise ProfkitError("a rank cannot come from standard input: name its file")
    found = sorted(glob.glob(path, recursive=True)) if _is_pattern(path) else [path]
    if not found or not os.path.lexists(found[0]):
        raise ProfkitError(f"{path}: {'No such file or directory' if found else 'no file matches'}")
    return found


def _entries(folder: str) -> list[str]:
    try:
        paths = [os.path.join(folder, name) for name in os.listdir(folder) if name[0] != "."]
    except OSError as error:
        raise ProfkitError(f"{folder}: {error.strerror}") from error
    # A pipe would block for ever. A broken link is kept, so that it gets named.
    return sorted(
        p for p in paths if os.path.isfile(p) or os.path.isdir(p) or not os.path.exists(p)
    )


def is_merged(path: str) -> bool:
    try:
        with files.opened(path) as source:
            return source.head.startswith(b'{"%b"' % MERGED_KEY.encode())
    except ProfkitError:
        return False


def _sift(paths: Sequence[str]) -> tuple[list[str], list[Failure]]:
    """The files that start as a trace does, and why the others do not."""
    likely, failures, snapshots = [], [], set[str]()
    for path in paths:
        if path.lower().endswith(_NEVER_TRACES) or (os.path.isfile(path) and is_merged(path)):
            continue
        try:
            if os.path.isfile(path):  # a pipe can be read only once
                with files.opened(path) as source:
                    reader_for(source)
                    snapshots |= {path} if is_snapshot(source) else set()
            likely.append(path)
        except ProfkitError as error:
            failures.append(Failure.of(path, error))
    likely = [path for path in likely if path not in snapshots] or likely
    likely = [path for path in likely if not _NO_RANK.search(os.path.basename(path))] or likely
    # JAX writes each run twice: HOST.xplane.pb, and a part of it for viewers.
    runs = {_XPLANE.sub("", path) for path in likely if _XPLANE.search(path)}
    likely = [path for path in likely if _VIEWERS_COPY.sub("", path) not in runs]
    # So does rocprofv3, if it was asked for both PID_results.db and PID_results.json.
    copies = {f"{path[:-2]}json" for path in likely if path.endswith("_results.db")}
    return [path for path in likely if path not in copies], failures


def _worth_naming(failures: Sequence[Failure], traces: Sequence[str]) -> list[Failure]:
    """The damaged traces, without the logs, settings and reports that lie beside them."""

    def form(path: str) -> str:
        return re.sub(r"\d+", "#", os.path.basename(path))

    forms = set(map(form, traces))
    return [
        one
        for one in sorted(failures)
        if form(one.path) in forms
        or (_TRACE_SUFFIX.search(one.path) and not (traces and _SOMETHING_ELSE.match(one.cause)))
    ]
