"""While a profiler runs: each call of a layer with the line that made it, and sampled lines."""

from __future__ import annotations

import os
import sys
from _thread import get_ident
from functools import partial, wraps
from time import monotonic_ns

from profkit.agent import home, layer_names, own_files
from profkit.agent.journal import CALL, LAYER_KIND, RECORD, RETURN
from profkit.agent.sampler import Sampler

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

    from profkit.agent.journal import Journal

_known, _pack_into = layer_names.known, RECORD.pack_into
_is_own: dict[str, bool] = {}
_TO_THE_CALLER = 4  # frames: this module's two, the hook's for models, and the framework's own


class _State:
    journal: Journal | None = None  # this process's, once a profiler has run
    names: own_files.Names
    sampler: Sampler | None = None  # while a profiler runs


def follow(journal: Journal, is_on: bool) -> None:
    """Told whenever a profiler has started or stopped."""
    if is_on and journal is not _State.journal:
        _State.journal, _State.names = journal, own_files.Names(journal)
        for named in list(_known.values()):
            named.labels.clear()
    if is_on and not _State.sampler:
        try:
            _State.sampler = Sampler(journal, _State.names)
        except RuntimeError:  # no thread can be started
            return
        _State.sampler.tracks[get_ident()] = journal.thread_track()
    elif _State.sampler and not is_on:
        sampler, _State.sampler = _State.sampler, None
        sampler.stop()
        try:
            if better := layer_names.better_names():
                journal.note(layer_names=better)
        except Exception:  # the program's layers may do anything, and keep their first names
            return


def _after_fork() -> None:
    """The child must not write to its parent's journal, and has no sampling thread."""
    if _State.sampler:
        _State.sampler.restore()
    _State.journal = _State.sampler = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def journal_in_use() -> Journal | None:
    return _State.journal if _State.sampler else None


def followed(base: type, original: Callable[..., Any], is_compiling: Callable[[], object]) -> Any:
    """Wrap the method through which every layer of the class `base` is called."""
    layer_names.bases.append(base)

    @wraps(original)
    def call_layer(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        # A compiler that traces this must see no state, or a change would make it start again.
        if is_compiling() or not _State.sampler or not (begun := _begin(self)):
            return original(self, *args, **kwargs)
        try:
            return original(self, *args, **kwargs)
        finally:
            _write(*begun)

    UNTRACED.append(call_layer)
    return call_layer


def _begin(layer: Any) -> tuple[Journal, int, int] | None:
    """Returns what to write at the end. The usual case calls no Python code but `_write`."""
    journal, sampler = _State.journal, _State.sampler
    if journal is None or sampler is None:
        return None
    try:
        caller: Any = sys._getframe(_TO_THE_CALLER)
        # A library's `forward` is a layer's, which has noted its own caller.
        while not _is_own[(code := caller.f_code).co_filename] and code.co_name != "forward":
            caller = caller.f_back
        line = (code.co_filename, caller.f_lineno) if _is_own[code.co_filename] else None
        label, track = _known[id(layer)].labels[line], journal.thread.track
    except (KeyError, AttributeError, ValueError):
        found: list[int] = []
        home.shielded(partial(_label, journal, layer, sys._getframe(1), found))
        if not found:
            return None
        label, track = found
    sampler.tracks[get_ident()] = track
    _write(journal, label | CALL, track)
    return journal, label | RETURN, track


def _write(journal: Journal, code: int, track: int) -> None:
    if journal is _State.journal:
        page, free = journal.open_page
        if (offset := next(free, None)) is None:
            home.shielded(partial(journal.put, RECORD.pack(code, track, monotonic_ns())))
        else:
            _pack_into(page, offset, code, track, monotonic_ns())


UNTRACED: list[Any] = [_begin, _write]
"""These run between the pieces of a compiled model, and must not be compiled themselves."""


def _label(journal: Journal, layer: Any, wrapper: FrameType, found: list[int]) -> None:
    try:
        named = _known.get(id(layer)) or layer_names.learn(_running_layers(wrapper))
        caller = _own_caller(wrapper)
        line = caller and (caller.f_code.co_filename, caller.f_lineno)
        if line not in named.labels:
            name = f"{named.name} ({layer_names.kind_of(layer)})"
            site = _State.names.of(*line, caller.f_code.co_name) if caller and line else ""
            named.labels[line] = journal.labels[f"{name}\n{site}\n{_forward(layer)}", LAYER_KIND]
        found += named.labels[line], journal.thread_track()
    except Exception:  # the program's layers may do anything, and are then left out
        return


def _running_layers(frame: FrameType | None) -> list[Any]:
    """From the stack, since a profiler may have started inside them."""
    layers = []
    while frame:
        if frame.f_code.co_filename == __file__:
            layers.append(frame.f_locals["self"])
        frame = frame.f_back
    return layers[::-1]


def _own_caller(wrapper: FrameType) -> FrameType | None:
    """What `_begin` finds, once this has said whose each file on the way is."""
    frame = wrapper.f_back
    while frame:
        path = frame.f_code.co_filename
        if path not in _is_own:
            _is_own[path] = own_files.is_own(path)
        if _is_own[path] or frame.f_code.co_name == "forward":
            return frame if _is_own[path] else None
        frame = frame.f_back
    return None


def _forward(layer: Any) -> str:
    function = next(vars(one)["forward"] for one in type(layer).__mro__ if "forward" in vars(one))
    for _ in range(8):  # decorators
        function = getattr(function, "__wrapped__", function)
    code = getattr(function, "__code__", None)
    if code is None or not own_files.is_own(code.co_filename):
        return ""
    return _State.names.of(code.co_filename, code.co_firstlineno, code.co_name)
