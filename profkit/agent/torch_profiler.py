"""PyTorch's profiler, started and stopped only where `torch_hazards` finds that safe."""

from __future__ import annotations

import sys
from _thread import allocate_lock
from contextlib import suppress
from time import monotonic, monotonic_ns, sleep
from typing import Any

from profkit.agent import gpu_driver, threads
from profkit.agent import torch_hazards as hazards
from profkit.agent.libc import libc
from profkit.agent.options import Options

NAME, SUFFIX, IS_BOUND = "PyTorch", ".json", True

_GPU_SECONDS = 10.0  # a kernel may wait for a rank that is waiting for this one
_COLLECTIVE_SECONDS, _POLL_SECONDS = 2.0, 0.01

torch: Any = sys.modules["torch"]
in_backward = hazards.in_backward
_IS_ROCM = bool(torch.version.hip)


class _State:
    profile: Any = None
    is_starting = has_run = has_driver_started = traces_gpu = all_threads = False
    is_overtaken = False  # by the program's own profiler, whose trace a stop would end
    is_half_dropped = False  # in a backward pass, which brings its copy of the profiler back
    may_have_stale_ranges = False  # of `record_function`, which can be ended
    left_native_ranges = False  # which have ended once no native call is under way
    lasting_obstacle: str | None = None


def is_running() -> bool:
    return _State.profile is not None


def is_starting() -> bool:
    return _State.is_starting


def has_gpu() -> bool:
    """NVML leaves CUDA alone, and gives -1 where it cannot tell."""
    return _has_driver() and (_IS_ROCM or torch.cuda._device_count_nvml() != 0)


def used_gpu() -> bool:
    return bool(_gpus_in_use())


def _has_driver() -> bool:
    return bool(torch.version.cuda or _IS_ROCM) and gpu_driver.is_installed(_IS_ROCM)


def _gpus_in_use() -> list[int]:
    devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    return [device for device in devices if torch._C._cuda_hasPrimaryContext(device)]


def obstacle(options: Options, is_stepping: bool, all_threads: bool) -> str | None:
    if _State.lasting_obstacle:
        return _State.lasting_obstacle
    if hazards.in_backward() or hazards.in_capture():
        return "busy"
    if torch.autograd._profiler_enabled() or _flag_of_any_profiler():
        return "theirs"
    if all_threads and not _offers("profile_all_threads"):
        return "threads"
    if _would_start_the_driver(options, is_stepping):
        return "driver"
    if _State.left_native_ranges and hazards.in_native_call():
        return "open"
    return "open" if hazards.may_be_in_fast_range(all_threads) else None


def _flag_of_any_profiler() -> bool:
    return getattr(torch.autograd.profiler, "_is_profiler_enabled", False)


def _offers(setting: str) -> bool:
    return setting in torch._C._profiler._ExperimentalConfig.__init__.__doc__


def _would_start_the_driver(options: Options, is_stepping: bool) -> bool:
    """The profiler counts the GPUs as it starts, even if it is to record the CPU alone."""
    if getattr(torch.version, "xpu", None):
        return not (is_stepping or torch.xpu.is_initialized())
    if _State.has_driver_started or not _has_driver() or gpu_driver.is_started(_IS_ROCM):
        return False
    return not (options.device == "cpu" and gpu_driver.are_gpus_hidden())


def note_driver_started() -> None:
    """The driver itself denies it if it found no GPU."""
    _State.has_driver_started = True


def start(options: Options, all_threads: bool) -> None:
    hazards.end_open_ranges()  # they may have begun under an earlier profiler, of anyone's
    settings: dict[str, Any] = {}
    experimental = {"profile_all_threads": True} if all_threads else {}
    if with_gpu := options.device != "cpu" and _has_driver() and torch.cuda.is_available():
        settings = {"use_device": "cuda"} if torch.__version__ >= (2, 4) else {"use_cuda": True}
        if _offers("enable_cuda_sync_events"):
            experimental["enable_cuda_sync_events"] = True
    # torch.profiler wraps this one, and would import the compiler: over a second.
    profile = torch.autograd.profiler.profile(
        use_kineto=True,
        record_shapes=options.shapes,
        profile_memory=options.memory,
        with_stack=options.stacks,
        experimental_config=torch._C._profiler._ExperimentalConfig(**experimental),
        **settings,
    )
    _State.is_starting = _State.has_run = True
    try:
        _State.profile = profile.__enter__()
    finally:
        _State.is_starting = False
    _State.traces_gpu |= with_gpu
    _State.all_threads = all_threads
    _State.left_native_ranges = _State.is_overtaken = False


def can_stop(to_resume: bool, is_urgent: bool) -> bool:
    if _State.is_overtaken or hazards.in_backward() or hazards.in_capture():
        return False
    if hazards.is_opening_a_range():
        return False
    if is_urgent and not hazards.is_compiling():  # the compiler takes memory of its own
        return True
    return not (hazards.has_pending_collective() or (to_resume and hazards.in_native_call()))


def stop(path: str | None) -> None:
    """Below `profile.__exit__`, which waits for ever for the current GPU, used or not."""
    if _State.is_overtaken or not _collectives_end_soon():
        drop()
        if path:
            raise RuntimeError("an asynchronous collective was still under way")
        return
    if path and _State.traces_gpu and not hazards.in_capture():
        _wait_for_the_gpus()
    result = _disable()
    if path:
        result.save(path)
        if not _State.left_native_ranges and hazards.has_unfinished_range(path):
            _State.lasting_obstacle = "open"


def _disable() -> Any:
    _State.profile, _State.left_native_ranges = None, hazards.in_native_call()
    try:
        hazards.end_open_ranges()
        if _State.all_threads:
            _let_other_threads_out()
    finally:
        _lower_the_flag()
        result = torch._C._autograd._disable_profiler()
    return result


def _lower_the_flag() -> None:
    getattr(torch.autograd.profiler, "_run_on_profiler_stop", bool)()


def _collectives_end_soon() -> bool:
    due = monotonic() + _COLLECTIVE_SECONDS
    while (is_pending := hazards.has_pending_collective()) and monotonic() < due:
        sleep(_POLL_SECONDS)
    return not is_pending


def _wait_for_the_gpus() -> None:
    """A kernel is recorded when it ends. Another thread waits, so that this one can give up."""
    devices, finished = _gpus_in_use(), allocate_lock()

    def wait() -> None:
        with suppress(RuntimeError):  # a kernel of the program's has failed
            for device in devices:
                torch.cuda.set_device(device)
                torch.cuda.synchronize()
        finished.release()

    finished.acquire()
    try:
        threads.start(wait)
    except RuntimeError:  # Python is shutting down
        wait()
    finished.acquire(timeout=_GPU_SECONDS)


def _let_other_threads_out() -> None:
    """A stop reads their events with no lock, so they must have ceased to add any."""
    cpu = torch._C._profiler.ProfilerActivity.CPU
    torch._C._autograd._toggle_collection_dynamic(False, {cpu})
    sleep(_POLL_SECONDS)


def drop() -> bool:
    if _State.all_threads:  # no thread has a copy of it, so it can stop anywhere
        _disable()
        return True
    if _State.is_overtaken and hazards.in_backward() and _flag_of_any_profiler():
        return False  # this thread's profiler is the program's by now
    _forget()
    return not is_running()


def _forget() -> None:
    """The events stay allocated for whoever still points to them, and Kineto is not touched."""
    autograd = torch._C._autograd
    if autograd._profiler_enabled():
        with suppress(RuntimeError):
            autograd._disable_profiler_legacy(autograd._ProfilerDisableOptions(True, False))
    _State.may_have_stale_ranges, _State.left_native_ranges = True, hazards.in_native_call()
    if not _State.is_overtaken:
        _lower_the_flag()
    if hazards.in_backward():
        _State.is_half_dropped = True
        return
    if _State.is_half_dropped:
        autograd._clear_callbacks()  # the first drop took the handle that removes ours
    _State.profile, _State.is_half_dropped = None, False


def make_way() -> None:
    """The program's own profiler starts next, whether or not this one could be stopped."""
    _State.is_overtaken = is_running()
    if _State.may_have_stale_ranges:
        _State.may_have_stale_ranges = False
        hazards.end_open_ranges()


def after_fork() -> None:
    """The child would collect events for ever, and must not touch its parent's GPU."""
    hazards.forget_after_fork()
    if _State.traces_gpu:
        _State.lasting_obstacle = "forked"
    if is_running() and _State.all_threads:
        torch._C._autograd._clear_callbacks()
    elif is_running():
        _forget()
    if is_running():
        _State.profile, _State.lasting_obstacle = None, "forked"
    if _State.has_run:
        _leave_before_kineto_hangs()


def _leave_before_kineto_hangs() -> None:
    """Kineto's static destructor waits for a thread that a forked child does not have. Exit
    handlers run last first, so these flush C's files and end the process ahead of it."""

    if hasattr(libc, "on_exit"):  # which gives its handler the exit status
        libc.on_exit(libc._exit, None)
        getattr(libc, "__cxa_atexit")(libc.fflush, None, None)


def tick(name: str) -> tuple[int, int]:
    """An empty range, and times just before its start and just after its end."""
    fast = getattr(torch._C._profiler, "_RecordFunctionFast", torch.profiler.record_function)
    empty = fast(name)
    before = monotonic_ns()
    with empty:
        pass
    return before, monotonic_ns()


def rank() -> tuple[int, int] | None:
    distributed = torch.distributed
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None
