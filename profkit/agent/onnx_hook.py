"""ONNX Runtime: sessions are made with their profiler on, and a run ends a step."""

from __future__ import annotations

import sys
from _thread import RLock
from collections.abc import Callable
from functools import wraps
from time import monotonic_ns
from types import ModuleType
from typing import Any

from profkit.agent import generation, onnx_profiler, session, wrappers

onnxruntime: Any = sys.modules["onnxruntime"]
_RUNS = ("run", "run_with_iobinding", "run_with_ort_values", "run_with_ortvaluevector")
_options_lock = RLock()  # threads may make sessions from one set of options


def attach() -> ModuleType:
    kind = onnxruntime.InferenceSession
    kind._create_inference_session = _profiled(kind._create_inference_session)
    for name in filter(lambda name: hasattr(kind, name), _RUNS):
        setattr(kind, name, _as_model(getattr(kind, name)))
    end_profiling = kind.end_profiling

    @wraps(end_profiling)
    def end_only_theirs(self: Any) -> Any:
        return "" if onnx_profiler.profile_of(self._sess) else end_profiling(self)

    kind.end_profiling = end_only_theirs
    return onnx_profiler


def _profiled(create: Callable[..., None]) -> Callable[..., None]:
    @wraps(create)
    def create_profiled(self: Any, /, *args: Any, **kwargs: Any) -> None:
        now = session.current
        if not now or not now.wants_events:
            return create(self, *args, **kwargs)
        with _options_lock:
            options = self._sess_options = self._sess_options or onnxruntime.SessionOptions()
            if is_theirs := options.enable_profiling:
                create(self, *args, **kwargs)
            else:
                prefix, their_prefix = (
                    onnx_profiler.new_prefix(now.folder),
                    options.profile_file_prefix,
                )
                options.enable_profiling, options.profile_file_prefix = True, prefix
                try:
                    create(self, *args, **kwargs)
                finally:  # the session has a copy of them, which the program can ask for
                    for one in (options, self._sess_options):
                        one.enable_profiling, one.profile_file_prefix = False, their_prefix
                onnx_profiler.add(self._sess, prefix)
        now.join(onnx_profiler)
        return now.step_aside(onnx_profiler.NAME) if is_theirs else None

    return create_profiled


def _as_model(run: Callable[..., Any]) -> Callable[..., Any]:
    thread = wrappers.thread

    @wraps(run)
    def run_as_model(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        in_model, counts = thread.in_model, False
        try:
            _join_or_end(self)
            if counts := not in_model and wrappers.model_begins(lambda _: True):
                feed = args[1] if len(args) > 1 else kwargs.get("input_feed")
                generation.call_begins(id(self), _length(feed))
            result = _timed(run, self, args, kwargs)
        finally:
            thread.in_model = in_model
        if counts:
            wrappers.model_ends(id(self))
        return result

    return run_as_model


def _join_or_end(self: Any) -> None:
    """A loader's forked worker inherits a profiler that nothing else would end."""
    if now := session.current:
        now.join(onnx_profiler)
    is_wanted = now and (now.wants_events or onnx_profiler in now.profilers.running)
    if not is_wanted and onnx_profiler.profile_of(self._sess):
        onnx_profiler.drop()


def _timed(run: Callable[..., Any], self: Any, args: Any, kwargs: Any) -> Any:
    if not (profile := onnx_profiler.profile_of(self._sess)):
        return run(self, *args, **kwargs)
    profile.running.append(None)
    try:
        result = run(self, *args, **kwargs)
        profile.ends.append(monotonic_ns())
        return result
    finally:
        del profile.running[-1:]


def _length(feed: Any) -> int | None:
    tokens: Any = generation.named_tokens(feed) if isinstance(feed, dict) else None
    is_array = isinstance(tokens, sys.modules["numpy"].ndarray)
    return int(tokens.shape[1]) if is_array and tokens.ndim > 1 else None
