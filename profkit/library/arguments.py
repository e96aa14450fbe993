"""The arguments of the library's functions, and how they become those of the driver."""

import os
import sys
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any, TypedDict

from profkit.analysis.views import Request
from profkit.driver.caller import Caller
from profkit.driver.sources import Item, Source
from profkit.errors import ProfkitError
from profkit.model.notices import Notices
from profkit.model.privacy import anonymous
from profkit.model.selection import Bounds, Selection
from profkit.render.cells import printable


class HasSource:
    """What `profkit.load` returns, which every function takes in place of a path."""

    _source: Source


StrPath = str | os.PathLike[str]
Traces = StrPath | HasSource | Iterable[StrPath | HasSource]
Words = str | Iterable[str]


class Reading(TypedDict, total=False):
    steps: Bounds | None
    window_ns: Bounds | None
    step_name: str | None
    phase: str | None
    capture: StrPath | Iterable[StrPath]
    strict: bool
    scheduler: str | None


class Rating(Reading, total=False):
    roof: str | None


class Saving(Reading, total=False):
    force: bool


class Style(TypedDict, total=False):
    top: int | None
    format: str
    unit: str | None
    output: StrPath | None
    force: bool


class Rows(Style, total=False):
    filter: str | None
    sort: str | None
    reverse: bool


class Summary(Rating, Rows, total=False):
    group_by: Words
    kind: Words


class Explanation(Rating, Style, total=False):
    view: Words


class Comparison(Reading, Style, total=False):
    fail_above: str | None
    fail_above_memory: str | None
    budgets: Mapping[str, str | float] | Words | None
    config: StrPath | bool | None
    filter: str | None


class Script(Caller):
    """A Python program, as the driver sees it. What a command warns of is a UserWarning here."""

    def say(self, message: str) -> None:
        pass

    def show_warnings(self, subject: str, notices: Notices) -> None:
        for notice in notices:
            text = printable(f"{subject}: {anonymous(notice.message)}")
            warnings.warn(text, stacklevel=_levels_to_user())

    def spell(self, switch: str) -> str:
        return f"{switch}=True"


def _levels_to_user() -> int:
    """A warning should name the line of the user's program, and none of profkit's."""
    frame, levels = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("profkit."):
        frame, levels = frame.f_back, levels + 1
    return levels


def caller(options: Mapping[str, Any], allowed: type, output: StrPath | None = None) -> Script:
    """Python does not check keywords against their TypedDict, and a misspelt gate must not pass."""
    if unknown := options.keys() - allowed.__annotations__.keys():
        known = ", ".join(allowed.__annotations__)
        raise TypeError(f"no option is called {min(unknown)!r}: use {known}")
    chosen = {field.name: options[field.name] for field in fields(Script) if field.name in options}
    if (output := options.get("output", output)) is not None:
        chosen["output"] = os.fspath(output)
    return Script(**chosen)


def source(traces: Traces, options: Mapping[str, Any]) -> Source:
    if isinstance(traces, HasSource):
        found = traces._source
    else:
        is_list = isinstance(traces, Iterable) and not isinstance(traces, str | bytes)
        found = Source(tuple(map(_item, traces if is_list else [traces])))  # type: ignore[arg-type]
    if not found.items:
        raise ProfkitError("the list of traces is empty")
    named = options.get("capture") or ()
    captures = tuple(map(os.fsdecode, [named] if isinstance(named, str | os.PathLike) else named))
    parts = (options.get(key) for key in ("steps", "window_ns", "step_name", "phase"))
    chosen = (*parts, captures or None, options.get("roof"))
    pairs = zip(chosen, found.selection, strict=True)
    selection = Selection._make(old if new is None else new for new, old in pairs)
    return found._replace(selection=selection)


def _item(one: object) -> Item:
    if isinstance(one, str | os.PathLike):
        return str(os.fspath(one))
    if isinstance(one, HasSource) and not one._source.is_many:
        return one._source.items[0]
    raise TypeError(f"expected a path or a Trace, not a {type(one).__name__}")


def request(options: Mapping[str, Any]) -> Request:
    if (options.get("top") or 0) < 0:
        raise ProfkitError("top must be a number of rows, or 0 for all")
    plain = {key: options[key] for key in ("filter", "sort", "reverse", "top") if key in options}
    group_by, kinds = (several(options.get(key, ())) for key in ("group_by", "kind"))
    return Request(group_by=group_by, kinds=kinds, **plain)


def several(words: Words) -> tuple[str, ...]:
    return (words,) if isinstance(words, str) else tuple(words)
