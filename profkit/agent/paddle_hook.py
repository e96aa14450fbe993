"""Paddle: where its programs' steps end."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from functools import partial, wraps
from importlib import import_module
from types import ModuleType
from typing import Any

from profkit.agent import home, layer_hook, paddle_graph, paddle_profiler, session, wrappers
from profkit.agent.paddle_executor import on_one_thread

paddle: Any = sys.modules["paddle"]
_api: Any = import_module("paddle.profiler.profiler")
_utils: Any = import_module("paddle.profiler.utils")
_dygraph: Any = import_module("paddle.base.dygraph.base")
_is_simulated = getattr(_dygraph, "in_sot_simulation_mode", bool)


def attach() -> ModuleType:
    base = paddle.optimizer.Optimizer
    _follow_optimizers(base)
    wrappers.before(base, "__init__", _new_optimizer)
    for scaler in (paddle.amp.GradScaler, paddle.amp.GradScaler.__base__):
        for name in vars(scaler).keys() & {"step", "minimize"}:
            setattr(scaler, name, wrappers.as_optimizer_step(vars(scaler)[name], 1))
    layer, executor = paddle.nn.Layer, paddle.static.Executor
    _hide_from_the_translator()
    _follow_layers(layer)
    layer.__call__ = _as_model(layer.__call__, _layer_key, _is_step)
    executor.run = _as_model(on_one_thread(executor.run), _program_key, lambda *_: True)
    for name in ("paddle.io.dataloader.worker", "paddle.io.dataloader.dataloader_iter"):
        _follow_workers(sys.modules.get(name))
    wrappers.before(_api.Profiler, "__init__", _step_aside)
    return paddle_profiler


def _hide_from_the_translator() -> None:
    """Around a break in its graph, `to_static` would compile the recorder's functions too."""
    core, shielded = paddle.base.core, home.shielded
    if not hasattr(core, "eval_frame_skip_file_prefix"):  # before Paddle 2.6
        return
    core.eval_frame_skip_file_prefix((os.path.join(os.path.dirname(__file__), ""),))

    def untranslated(action: Callable[[], None]) -> None:
        callback = core.set_eval_frame(None)
        try:
            shielded(action)
        finally:
            core.set_eval_frame(callback)

    home.shielded = untranslated


def _follow_layers(layer: Any) -> None:
    """Every call takes this way while the profiler runs."""
    is_compiling = _dygraph.in_to_static_mode
    original = layer._dygraph_call_func
    followed = paddle_graph.with_nodes(original)

    @wraps(original)
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return original(self, *args, **kwargs)
        entered = layer_hook.enter(self)
        try:
            return followed(self, *args, **kwargs)
        finally:
            if entered:
                layer_hook.leave(entered)

    layer_hook.register(layer, call)
    # A recursive layer has six frames a call where it had two.
    sys.setrecursionlimit(min(3 * sys.getrecursionlimit(), 2**31 - 1))
    layer._dygraph_call_func = call
    wrappers.before(paddle.base.core.eager, "run_backward", paddle_graph.before_backward)


def _follow_workers(module: Any) -> None:
    """Both modules must hold the same function, or it cannot be pickled for a spawned worker."""
    if module:
        owner = sys.modules[module._worker_loop.__module__]
        if module is owner:
            wrappers.before(owner, "_worker_loop", wrappers.become_loader_worker)
        module._worker_loop = owner._worker_loop


def _follow_optimizers(kind: Any) -> None:
    for name in vars(kind).keys() & {"step", "minimize"}:
        if not vars(vars(kind)[name]).get("followed_by_profkit"):
            setattr(kind, name, _in_dynamic_mode(vars(kind)[name]))
    for subclass in kind.__subclasses__():
        _follow_optimizers(subclass)


def _new_optimizer(optimizer: Any, *_: Any, **__: Any) -> None:
    _follow_optimizers(type(optimizer))
    if paddle.in_dynamic_mode():
        wrappers.note_optimizer()


def _in_dynamic_mode(original: Callable[..., Any]) -> Callable[..., Any]:
    """In static mode an optimizer only adds to the program."""

    def staged(*args: Any, **kwargs: Any) -> Any:
        """Paddle's profiler would mark `step` alone, and `paddle.Model` calls `minimize`."""
        if not paddle_profiler.is_running():
            return original(*args, **kwargs)
        with _utils.RecordEvent("Optimization Step", _utils.TracerEventType.Optimization):
            return original(*args, **kwargs)

    counted = wrappers.as_optimizer_step(staged, 0)

    @wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return (counted if paddle.in_dynamic_mode() else original)(*args, **kwargs)

    vars(wrapper)["followed_by_profkit"] = True
    return wrapper


def _as_model(
    original: Callable[..., Any],
    key_of: Callable[..., int | None],
    is_step: Callable[[Any, bool], bool],
) -> Callable[..., Any]:
    thread = wrappers.thread

    @wraps(original)
    def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        # The translator must see no state, or it would break the graph here.
        if _is_simulated():
            return original(self, *args, **kwargs)
        if thread.in_model or (key := key_of(self, *args, **kwargs)) is None:
            return original(self, *args, **kwargs)
        counts: list[bool] = []
        try:
            home.shielded(lambda: counts.append(wrappers.model_begins(partial(is_step, self))))
            result = original(self, *args, **kwargs)
        finally:
            thread.in_model = False
        if any(counts):
            home.shielded(partial(wrappers.model_ends, key))
        return result

    return wrapper


def _layer_key(layer: Any, /, *_: Any, **__: Any) -> int | None:
    return id(layer) if paddle.in_dynamic_mode() else None


def _program_key(executor: Any, program: Any = None, *_: Any, **__: Any) -> int:
    return id(executor if program is None else program)


def _is_step(layer: Any, may_train: bool) -> bool:
    """Losses are layers too, but have no weights."""
    if may_train and paddle.is_grad_enabled():
        return False
    return next(layer.named_parameters(), None) is not None


def _step_aside(*_: Any, timer_only: bool = False, **__: Any) -> None:
    if session.current and not timer_only:
        session.current.step_aside(paddle_profiler.NAME)
