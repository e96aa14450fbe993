"""Paddle's profiler. It serves all threads, and a range may outlast it. But each start and stop
synchronises the current device, which takes memory on one that the program may never use."""

from __future__ import annotations

import os
import sys
import tempfile
from importlib import import_module
from time import monotonic_ns
from typing import Any

from profkit.agent import gpu_driver
from profkit.agent.options import Options

NAME, SUFFIX, IS_BOUND = "Paddle", ".pb", False

paddle: Any = sys.modules["paddle"]
_api: Any = import_module("paddle.profiler.profiler")
_utils: Any = import_module("paddle.profiler.utils")
_profiler: Any = None
_is_forked_from_gpu = False


def is_running() -> bool:
    return _profiler is not None


def has_gpu() -> bool:
    return bool(paddle.is_compiled_with_cuda() and paddle.device.cuda.device_count())


def used_gpu() -> bool:
    return _is_cuda_build() and gpu_driver.thread_has_context()


def in_backward() -> bool:
    return False  # it runs on the thread that calls it, and is as safe as any other code


def obstacle(options: Options, is_stepping: bool, all_threads: bool) -> str | None:
    if _is_forked_from_gpu:
        return "forked"
    if _is_cuda_build():
        if not used_gpu():
            return "unused"
    elif not is_stepping and (paddle.is_compiled_with_rocm() or _has_custom_device()):
        return "unused"
    return "busy" if _in_capture() else None


def can_stop(to_resume: bool, is_urgent: bool) -> bool:
    return not _in_capture() and (used_gpu() or not _is_cuda_build())


def _is_cuda_build() -> bool:
    return bool(paddle.is_compiled_with_cuda() and not paddle.is_compiled_with_rocm())


def _has_custom_device() -> bool:
    return bool(paddle.device.get_all_custom_device_type())


def _in_capture() -> bool:
    return bool(getattr(paddle.base.core, "is_cuda_graph_capturing", bool)())


def start(options: Options, all_threads: bool) -> None:
    """Below `paddle.profiler.Profiler`, which would add steps and a timer of its own."""
    global _profiler
    with_gpu = options.device != "cpu" and has_gpu() and _api._Profiler.is_cupti_supported()
    if options.shapes:
        _api.enable_op_info_recorder()
    if options.memory:
        _api.enable_memory_recorder()
        _record_a_first_allocation()
    _profiler, _utils._is_profiler_used = _started(with_gpu), True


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
    with tempfile.TemporaryFile() as held, open(os.dup(2), "wb") as errors:
        try:
            os.dup2(held.fileno(), 2)
            result.save(path, "pb")
        finally:
            os.dup2(errors.fileno(), 2)
            held.seek(0)  # other threads may have written meanwhile
            errors.writelines(line for line in held if os.fsencode(path) not in line)


def drop() -> bool:
    return False  # where it cannot stop, the device must not be touched at all


def after_fork() -> None:
    """The child would collect events for ever. It cannot use its parent's GPU, nor stop there."""
    global _is_forked_from_gpu
    _is_forked_from_gpu |= is_running() and bool(paddle.is_compiled_with_cuda())
    if is_running():
        profiler = _switch_off()
        if not _is_forked_from_gpu:
            profiler.stop()


def tick(name: str) -> tuple[int, int]:
    """An empty range, and times just before its start and just after its end."""
    empty, kind = _utils._RecordEvent, _utils.TracerEventType.PythonUserDefined
    before = monotonic_ns()
    empty(name, kind).end()
    return before, monotonic_ns()


def rank() -> tuple[int, int] | None:
    return None  # Paddle's launcher and its spawn both say it in the environment
