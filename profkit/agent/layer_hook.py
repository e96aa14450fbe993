"""While a profiler runs: each call of a layer with the line that made it, and sampled lines."""

from __future__ import annotations

import os
import sys
from _thread import get_ident
from functools import partial
from time import monotonic_ns
from traceback import walk_stack

from profkit.agent import home, layer_names, own_files
from profkit.agent.journal import CALL, LAYER_KIND, RECORD, RETURN
from profkit.agent.sampler import Sampler

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, FrameType
    from typing import Any

    from profkit.agent.journal import Journal

    Entered = tuple[Journal, int, int]  # with the label and the track

_known, _pack_into, _frame = layer_names.known, RECORD.pack_into, sys._getframe
_is_own = own_files.answers
_TO_THE_CALLER = 2  # frames: `enter`, and the wrapper that calls it
_wrapper_places: set[tuple[str, str]] = set()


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
        watch_this_thread()
    elif _State.sampler and not is_on:
        sampler, _State.sampler = _State.sampler, None
        sampler.stop()
        try:
            if better := layer_names.better_names():
                journal.note(layer_names=better)
        except Exception as error:  # the program's layers may do anything, and keep their names
            home.raise_if_theirs(error)


def _after_fork() -> None:
    """The child must not write to its parent's journal, and has no sampling thread."""
    if _State.sampler:
        _State.sampler.restore()
    _State.journal = _State.sampler = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def journal_in_use() -> Journal | None:
    return _State.journal if _State.sampler else None


def watch_this_thread() -> None:
    if sampler := _State.sampler:
        sampler.tracks[get_ident()] = sampler.journal.thread_track()


def register(base: type, wrapper: Callable[..., Any]) -> None:
    """Every layer of the class `base` is called through `wrapper`, where it is `self`.

    That calls `enter` and `leave`, which a compiler must not trace: it would start again whenever
    a profiler does.
    """
    layer_names.bases.append(base)
    _wrapper_places.add(_place(wrapper.__code__))


def enter(layer: Any) -> Entered | None:
    """The usual case calls no other Python code, since each call is a fifth of its cost."""
    if (sampler := _State.sampler) is None:
        return None
    journal = sampler.journal
    try:
        caller: Any = _frame(_TO_THE_CALLER)
        # A library layer's `forward` has noted its own caller. An autograd function's has not.
        while not _is_own[(code := caller.f_code).co_filename] and (
            code.co_name != "forward" or "ctx" in code.co_varnames
        ):
            caller = caller.f_back
        line = (code.co_filename, caller.f_lineno) if _is_own[code.co_filename] else None
        label, track = _known[id(layer)].labels[line], journal.thread.track
    except (KeyError, AttributeError, ValueError):
        found = [0, 0]
        home.shielded(partial(_label, journal, layer, found))
        label, track = found
    if not label:
        return None
    sampler.tracks[get_ident()] = track
    page, free = journal.open_page
    if (at := next(free, None)) is None:
        home.shielded(partial(journal.put, RECORD.pack(label | CALL, track, monotonic_ns())))
    else:
        _pack_into(page, at, label | CALL, track, monotonic_ns())
    return journal, label, track


def leave(entered: Entered) -> None:
    journal, label, track = entered
    if journal is not _State.journal:  # in a child that the layer forked
        return
    page, free = journal.open_page
    if (at := next(free, None)) is None:
        home.shielded(partial(journal.put, RECORD.pack(label | RETURN, track, monotonic_ns())))
    else:
        _pack_into(page, at, label | RETURN, track, monotonic_ns())


def _label(journal: Journal, layer: Any, found: list[int]) -> None:
    try:
        wrappers = _wrappers()
        named = _known.get(id(layer)) or layer_names.learn(
            [wrapper.f_locals["self"] for wrapper in reversed(wrappers)]
        )
        caller = _own_caller(wrappers[0])
        line = caller and (caller.f_code.co_filename, caller.f_lineno)
        if line not in named.labels:
            name = f"{named.name} ({layer_names.kind_of(layer)})"
            site = _State.names.of(*line, caller.f_code.co_name) if caller and line else ""
            named.labels[line] = journal.labels[f"{name}\n{site}\n{_forward(layer)}", LAYER_KIND]
        found[:] = named.labels[line], journal.thread_track()
    except Exception as error:  # the program's layers may do anything, and are then left out
        home.raise_if_theirs(error)


def _wrappers() -> list[FrameType]:
    """Of the layers that are running, innermost first. A profiler may have started inside them."""
    frames = (frame for frame, _ in walk_stack(_frame()))
    return [one for one in frames if _place(one.f_code) in _wrapper_places]


def _place(code: CodeType) -> tuple[str, str]:
    return code.co_filename, code.co_name


def _own_caller(wrapper: FrameType) -> FrameType | None:
    """What `enter` finds, once this has said whose each file on the way is."""
    frame = wrapper.f_back
    while frame:
        if own_files.is_own(frame.f_code.co_filename):
            return frame
        if frame.f_code.co_name == "forward" and "ctx" not in frame.f_code.co_varnames:
            return None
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
