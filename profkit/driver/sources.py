"""What a command is asked about, and how one trace of it is read."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import NamedTuple

from profkit.driver.caller import Caller
from profkit.enrich.selection import select
from profkit.enrich.vocabulary import Call, calls_to
from profkit.errors import ProfkitError
from profkit.formats import files, folders
from profkit.formats.detect import reader_for
from profkit.formats.inputs import Input
from profkit.formats.keep import Keep
from profkit.model.selection import Selection
from profkit.model.trace import Trace

Stamp = tuple[int, int] | None
"""A file's size and the time of its last change, or None if there is no such file."""


class Loaded(NamedTuple):
    """A trace in memory. `trace` is what the selections in `parts` left of `whole`."""

    path: str
    whole: Trace
    parts: tuple[Selection, ...]
    trace: Trace
    stored: Trace
    """As the file has it. `whole` also has the operators of graph replays."""
    writable: Callable[[], Trace] | None = None
    """Gives `stored` with what only a writer needs, if it lacks that."""

    def select(self, selection: Selection) -> "Loaded":
        return self._replace(parts=(*self.parts, selection), trace=select(self.trace, selection))

    def based_on(self, whole: Trace) -> "Loaded":
        """The same part of another form of the trace."""
        if whole is self.whole:
            return self
        return self._replace(whole=whole, trace=reduce(select, self.parts, whole))

    def with_captures(self, named: Sequence[str]) -> "Loaded":
        if not named and not len(calls_to(self.stored, Call.GRAPH_LAUNCH)):
            return self
        from profkit.driver.captures import tied

        return self.based_on(tied(self.stored, self.path, named))


Item = str | Loaded


class Source(NamedTuple):
    """Files, folders, patterns and loaded traces, with the part of each that is wanted."""

    items: tuple[Item, ...]
    selection: Selection = Selection()
    title: str | None = None
    """What reports call it, if that is not its first path."""
    stamps: Mapping[str, Stamp] = {}
    """The files that must still be as they were when they were first read."""

    @property
    def paths(self) -> list[str]:
        return [item for item in self.items if isinstance(item, str)]

    @property
    def name(self) -> str:
        more = f" and {len(self.items) - 1} more" if len(self.items) > 1 else ""
        return self.title or path_of(self.items[0]) + more

    @property
    def is_many(self) -> bool:
        """Whether it is a folder, a pattern or a list, and not simply one trace."""
        return len(self.items) > 1 or (bool(self.paths) and folders.names_many(self.paths))

    @property
    def was_loaded(self) -> bool:
        """Whether all of it was read before, so that its warnings are known."""
        return all(path in self.stamps for path in self.paths)

    def only(self, path: str) -> "Source":
        """One of the traces that were found in it."""
        item = next((item for item in self.items if path_of(item) == path), path)
        return self._replace(items=(item,), title=None)

    def check_unchanged(self) -> None:
        for path in self.paths:
            if path in self.stamps and stamp_of(path) != self.stamps[path]:
                raise ProfkitError(f"{path}: it has changed since the job was loaded")


def path_of(item: Item) -> str:
    return item if isinstance(item, str) else item.path


def stamp_of(path: str) -> Stamp:
    if not os.path.exists(path):
        return None
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Errors in the block start with the name of what they are about."""
    try:
        yield
    except ProfkitError as error:
        raise ProfkitError(f"{files.display_name(subject)}: {error}") from error


@contextmanager
def opened(path: str, caller: Caller) -> Iterator[Input]:
    if path == "-" and sys.stdin and sys.stdin.isatty():
        raise ProfkitError("standard input is a terminal: pipe a trace in, or name a file")
    size = os.path.getsize(path) if os.path.isfile(path) else None
    with caller.progress(size) as progress, files.opened(path, progress) as stream:
        yield stream


def fetch(source: Source, keep: Keep, caller: Caller) -> Loaded:
    """The one trace of a source as it is stored, with no warning given and no selection made."""
    (item,) = source.items
    if isinstance(item, Loaded):
        if keep == Keep.EVERYTHING and item.writable:
            item = item._replace(stored=item.writable(), writable=None)
        return item.based_on(item.stored)
    with opened(item, caller) as stream:
        trace = reader_for(stream)(stream, keep)
    source.check_unchanged()
    return Loaded(item, trace, (), trace, trace)


def completed(item: Item, read: Callable[[str], Trace], captures: Sequence[str]) -> Loaded:
    """With the operators of its graph replays."""
    if isinstance(item, Loaded):
        return item.with_captures(captures) if captures else item
    trace = read(item)
    return Loaded(item, trace, (), trace, trace).with_captures(captures)


def read_whole(source: Source, keep: Keep, caller: Caller) -> Loaded:
    """The one trace of a source, after its warnings, with no selection made yet."""

    def read(path: str) -> Trace:
        trace = fetch(source, keep, caller).stored
        # Only the details of a capture tell which graph a replay ran.
        if keep == Keep.TIMES and len(calls_to(trace, Call.BEGIN_CAPTURE)) and os.path.isfile(path):
            return fetch(source, Keep.DETAILS, caller).stored
        return trace

    return _announced(completed(source.items[0], read, source.selection.capture), source, caller)


def _announced(loaded: Loaded, source: Source, caller: Caller) -> Loaded:
    already_shown = source.was_loaded and not source.selection.capture
    caller.warn(files.display_name(loaded.path), loaded.whole.warnings, already_shown=already_shown)
    return loaded


def read(source: Source, keep: Keep, caller: Caller) -> Loaded:
    """The wanted part of the one trace of a source."""
    loaded = read_whole(source, keep, caller)
    with about(loaded.path):
        return loaded.select(source.selection)


def read_to_keep(source: Source, caller: Caller) -> Loaded:
    """As `read`, for a caller who may ask anything of the trace, or write it."""
    from profkit.formats.copies import read_writable

    (item,) = source.items
    if isinstance(item, Loaded):
        return read(source, Keep.DETAILS, caller)
    with opened(item, caller) as stream:
        trace, writable = read_writable(stream)
    source.check_unchanged()
    loaded = Loaded(item, trace, (), trace, trace, writable).with_captures(source.selection.capture)
    _announced(loaded, source, caller)
    with about(item):
        return loaded.select(source.selection)
