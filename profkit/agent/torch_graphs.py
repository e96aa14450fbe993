"""CUDA graphs: the profiler is on for each capture, and a replay stands for what was captured."""

from __future__ import annotations

import sys
from contextlib import nullcontext
from functools import wraps
from time import monotonic_ns
from typing import Any
from weakref import WeakKeyDictionary

from profkit.agent import home, session, wrappers
from profkit.agent.options import MODEL
from profkit.agent.torch_hazards import capturing

torch: Any = sys.modules["torch"]
_begun: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
_sources: WeakKeyDictionary[Any, int] = WeakKeyDictionary()  # of the steps that a graph holds


def follow() -> None:
    graph = torch.cuda.CUDAGraph
    begin, end, run = graph.capture_begin, graph.capture_end, graph.replay

    @wraps(begin)
    def capture_begin(self: Any, *args: Any, **kwargs: Any) -> Any:
        home.shielded(lambda: _capture_begins(self))
        try:
            return begin(self, *args, **kwargs)
        except BaseException:
            home.shielded(lambda: _capture_ends(self))
            raise

    @wraps(end)
    def capture_end(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return end(self, *args, **kwargs)
        finally:
            home.shielded(lambda: _capture_ends(self))

    @wraps(run)
    def replay(self: Any, *args: Any, **kwargs: Any) -> Any:
        thread = wrappers.thread
        if thread.in_model or thread.optimizers or not session.current:
            return run(self, *args, **kwargs)
        home.shielded(_replay_begins)
        result = run(self, *args, **kwargs)
        home.shielded(lambda: _replay_ends(self))
        return result

    graph.capture_begin, graph.capture_end, graph.replay = capture_begin, capture_end, replay


def wrappers_in_use() -> tuple[Any, ...]:
    """These may run inside compiled functions, and must not be traced."""
    graph = torch.cuda.CUDAGraph
    return graph.capture_begin, graph.capture_end, graph.replay


def _capture_begins(graph: Any) -> None:
    now = session.current
    # Under the lock, so that no other thread is in the midst of a start or a stop.
    with now.home if now else nullcontext():
        if now:
            now.schedule.capture_begins()
            now.steer()
        capturing.add(graph)
    _begun[graph], wrappers.thread.captured = monotonic_ns(), MODEL


def _capture_ends(graph: Any) -> None:
    capturing.discard(graph)
    _sources[graph], wrappers.thread.captured = wrappers.thread.captured or MODEL, None
    begun = _begun.pop(graph, None)
    if (now := session.current) and begun and now.profilers.running:
        with now.home:
            now.journal.note(captured=[begun, monotonic_ns()])
            now.schedule.capture_ends()


def _replay_begins() -> None:
    if session.current and not session.in_backward():
        session.current.model_begins()


def _replay_ends(graph: Any) -> None:
    if not (now := session.current) or session.in_backward():
        return
    if (source := _sources.get(graph, MODEL)) != MODEL:
        wrappers.step_ends(source, id(graph))
    elif now.schedule.counts(MODEL):
        wrappers.model_ends(id(graph))
