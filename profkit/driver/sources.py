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
    is_tied: bool = False
    """Whether the captures of its graph replays have been looked for."""

    @classmethod
    def of(cls, path: str, trace: Trace, writable: Callable[[], Trace] | None = None) -> "Loaded":
        return cls(path, trace, (), trace, trace, writable)

    def select(self, selection: Selection) -> "Loaded":
        return self._replace(parts=(*self.parts, selection), trace=select(self.trace, selection))

    def based_on(self, whole: Trace) -> "Loaded":
        """The same part of another form of the trace."""
        if whole is self.whole:
            return self
        return self._replace(whole=whole, trace=reduce(select, self.parts, whole))

    def for_writing(self) -> "Loaded":
        stored = self.writable() if self.writable else self.stored
        return self._replace(stored=stored, writable=None).based_on(stored)

    def with_captures(self, named: Sequence[str]) -> "Loaded":
        if not named and (self.is_tied or not len(calls_to(self.stored, Call.GRAPH_LAUNCH))):
            return self
        from profkit.driver.captures import tied

        return self.based_on(tied(self.stored, self.path, named))._replace(is_tied=True)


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


def fetch(source: Source, keep: Keep, caller: Caller, *, may_write: bool = False) -> Loaded:
    """The one trace of a source, with no warning given and no selection made.

    A writer, who keeps everything, gets it as it is stored. Others get the operators of its graph
    replays too, for which `keep` must include shapes. `may_write` lets them write it later.
    """
    (item,) = source.items
    if isinstance(item, str):
        with opened(item, caller) as stream:
            if may_write:
                from profkit.formats.copies import read_writable

                item = Loaded.of(item, *read_writable(stream))
            else:
                item = Loaded.of(item, reader_for(stream)(stream, keep))
        source.check_unchanged()
    if keep == Keep.EVERYTHING:
        return item.for_writing()
    return item.with_captures(source.selection.capture)


def read_whole(source: Source, keep: Keep, caller: Caller, *, may_write: bool = False) -> Loaded:
    """As `fetch`, after its warnings."""
    loaded = fetch(source, keep, caller, may_write=may_write)
    already_shown = source.was_loaded and not source.selection.capture
    caller.warn(files.display_name(loaded.path), loaded.whole.warnings, already_shown=already_shown)
    return loaded


def read(source: Source, keep: Keep, caller: Caller, *, may_write: bool = False) -> Loaded:
    """The wanted part of the one trace of a source."""
    loaded = read_whole(source, keep, caller, may_write=may_write)
    with about(loaded.path):
        return loaded.select(source.selection)
