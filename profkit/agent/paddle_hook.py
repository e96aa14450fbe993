"""Paddle: its profiler, and where its programs' steps end."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from time import monotonic_ns
from typing import Any

from profkit.agent import session, wrappers
from profkit.agent.options import Options

NAME, SUFFIX = "Paddle", ".pb"

paddle: Any = sys.modules["paddle"]
_api: Any = import_module("paddle.profiler.profiler")
_utils: Any = import_module("paddle.profiler.utils")
_profiler: Any = None
_uses_gpu = False


def attach() -> None:
    base = paddle.optimizer.Optimizer
    _follow_optimizers(base)
    wrappers.before(base, "__init__", _new_optimizer)
    for scaler in (paddle.amp.GradScaler, paddle.amp.GradScaler.__base__):
        for name in vars(scaler).keys() & {"step", "minimize"}:
            setattr(scaler, name, wrappers.as_optimizer_step(vars(scaler)[name], 1))
    layer, executor = paddle.nn.Layer, paddle.static.Executor
    layer.__call__ = _as_model(layer.__call__, _layer_key, _is_step)
    executor.run = _as_model(executor.run, _program_key, lambda *_: True)
    for name in ("paddle.io.dataloader.worker", "paddle.io.dataloader.dataloader_iter"):
        _follow_workers(sys.modules.get(name))
    wrappers.before(_api.Profiler, "__init__", _step_aside)


def _follow_workers(module: Any) -> None:
    """Both modules must hold the same function, or it cannot be pickled for a spawned worker."""
    if module:
        home = sys.modules[module._worker_loop.__module__]
        if module is home:
            wrappers.before(home, "_worker_loop", wrappers.become_loader_worker)
        module._worker_loop = home._worker_loop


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
        if _profiler is None:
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
        if thread.in_model or (key := key_of(self, *args, **kwargs)) is None:
            return original(self, *args, **kwargs)
        try:
            counts = wrappers.model_begins(lambda may_train: is_step(self, may_train))
            result = original(self, *args, **kwargs)
        finally:
            thread.in_model = False
        if counts:
            wrappers.model_ends(key)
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
        session.current.step_aside(NAME)


def has_gpu() -> bool:
    return bool(paddle.is_compiled_with_cuda() and paddle.device.cuda.device_count())


def in_capture() -> bool:
    return _uses_gpu and bool(getattr(paddle.base.core, "is_cuda_graph_capturing", bool)())


def start(options: Options, all_threads: bool) -> None:
    """Below `paddle.profiler.Profiler`, which would add steps and a timer of its own."""
    global _profiler, _uses_gpu
    _uses_gpu = options.device != "cpu" and has_gpu()
    _uses_gpu = _uses_gpu and _api._Profiler.is_cupti_supported()
    if options.shapes:
        _api.enable_op_info_recorder()
    if options.memory:
        _api.enable_memory_recorder()
        _record_a_first_allocation()
    _profiler, _utils._is_profiler_used = _started(_uses_gpu), True


def _started(with_gpu: bool) -> Any:
    switches = _api.ProfilerOptions()
    switches.trace_switch = 0b11 if with_gpu else 0b01
    profiler = _api._Profiler.create(switches, [])
    if profiler is None:
        raise RuntimeError("the program holds a profiler of its own")
    profiler.prepare()
    profiler.start()
    return profiler


def _record_a_first_allocation() -> None:
    """Paddle fills its tables at the first, with no lock: two executor threads at once crash it."""
    profiler, core = _started(False), paddle.base.core
    tensor = getattr(core, "DenseTensor", None) or core.LoDTensor
    tensor().set(sys.modules["numpy"].zeros(1), paddle.CPUPlace())
    profiler.stop()


def _switch_off() -> Any:
    global _profiler
    profiler, _profiler, _utils._is_profiler_used = _profiler, None, False
    _api.disable_op_info_recorder()
    _api.disable_memory_recorder()
    return profiler


def stop(path: str | None) -> None:
    result = _switch_off().stop()
    if path:
        _save_quietly(result, path)


def _save_quietly(result: Any, path: str) -> None:
    """Paddle logs the name of the scratch file, and no flag turns that line alone off."""
    kept, nowhere = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    try:
        os.dup2(nowhere, 2)
        result.save(path, "pb")
    finally:
        os.dup2(kept, 2)
        os.close(kept)
        os.close(nowhere)


def drop_after_fork() -> None:
    """The child would collect events for ever. CUPTI must not be touched there."""
    profiler = _switch_off()
    if not _uses_gpu:
        profiler.stop()


def tick(name: str) -> tuple[int, int]:
    """An empty range, and times just before its start and just after its end."""
    empty, kind = _utils._RecordEvent, _utils.TracerEventType.PythonUserDefined
    before = monotonic_ns()
    empty(name, kind).end()
    return before, monotonic_ns()


def rank() -> tuple[int, int] | None:
    return None  # Paddle's launcher and its spawn both say it in the environment
