"""PyTorch: its profiler, and where its programs' steps end."""

from __future__ import annotations

import sys
from contextlib import suppress
from functools import partial, wraps
from time import monotonic_ns
from traceback import walk_stack
from types import CodeType
from typing import Any

from profkit.agent import session, spans, wrappers
from profkit.agent.imports import after_import
from profkit.agent.journal import ENTER, EXIT, MODEL_KIND, say
from profkit.agent.options import Options

NAME, SUFFIX = "PyTorch", ".json"

torch: Any = sys.modules["torch"]
_profile: Any = None
_ours = False  # whether the profiler that is starting is profkit's
_step_wrappers: set[tuple[str, int]] = set()


def _optimizer_begins(*_: Any) -> None:
    """No hook runs when a step raises, so only the stack can say how many are under way."""
    codes = (frame.f_code for frame, _ in walk_stack(sys._getframe()))
    wrappers.thread.optimizers = sum(_place(code) in _step_wrappers for code in codes)


def _place(code: CodeType) -> tuple[str, int]:
    return code.co_filename, code.co_firstlineno  # which torch.compile's copy of it shares


class _Eager:
    """What torch.compile must run and not trace. It is told so once it has been imported."""

    add = staticmethod(spans.add)
    model_begins = staticmethod(wrappers.model_begins)
    model_ends = staticmethod(wrappers.model_ends)
    optimizer_begins = staticmethod(_optimizer_begins)
    optimizer_ends = staticmethod(wrappers.optimizer_ends)


def attach() -> None:
    from importlib import import_module

    optimizers, profiler = import_module("torch.optim.optimizer"), torch.autograd.profiler
    optimizers.register_optimizer_step_pre_hook(lambda *args: _Eager.optimizer_begins(*args))
    optimizers.register_optimizer_step_post_hook(lambda *args: _Eager.optimizer_ends(*args))
    wrappers.before(optimizers.Optimizer, "add_param_group", wrappers.note_optimizer)
    # A scaler skips the optimizer when gradients overflow, and that is still an iteration.
    scaler = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
    scaler.step = wrappers.as_optimizer_step(scaler.step, 1)
    hooked = optimizers.Optimizer.profile_hook_step(len)
    _step_wrappers.update(_place(step.__code__) for step in (hooked, scaler.step))
    _follow_models()
    wrappers.before(torch.utils.data._utils.worker, "_worker_loop", wrappers.become_loader_worker)
    wrappers.before(profiler.profile, "_prepare_trace", _step_aside_unless_ours)
    for theirs in (profiler.emit_nvtx, profiler.emit_itt, torch.autograd.profiler_legacy.profile):
        wrappers.before(theirs, "__enter__", _step_aside_unless_ours)
    if torch.distributed.is_available():
        wrappers.before(torch.distributed, "destroy_process_group", _note_rank)
    # Touching CUDA first would fix CUDA_VISIBLE_DEVICES before the program has set it, and would
    # break its forks. So the profiler takes the GPU in when the program does.
    if not torch.cuda.is_initialized():
        torch.cuda._lazy_call(_gpu_started)


def _follow_models() -> None:
    # Global forward hooks would change what torch.compile and the fast paths do. This does not.
    original = torch.nn.Module._call_impl
    is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", bool)
    thread = wrappers.thread

    @wraps(original)
    def _call_impl(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_compiling() or thread.in_model:
            return original(self, *args, **kwargs)
        name, counts = type(self).__name__, False
        try:
            if counts := _Eager.model_begins(partial(_is_step, self)):
                _Eager.add(ENTER, (name, MODEL_KIND))
            result = original(self, *args, **kwargs)
        finally:
            thread.in_model = False
            if counts:  # also after an exception, which is how a checkpoint's second pass ends
                _Eager.add(EXIT, (name, MODEL_KIND))
        if counts:
            _Eager.model_ends(id(self))
        return result

    wrapper: Any = _call_impl

    def hide_from(dynamo: Any) -> None:
        dynamo.eval_frame.skip_code(wrapper.__code__)
        for name, value in list(vars(_Eager).items()):
            if isinstance(value, staticmethod):
                setattr(_Eager, name, staticmethod(dynamo.disable(value.__func__)))

    torch.nn.Module._call_impl = wrapper
    after_import("torch._dynamo", hide_from)


def _is_step(module: Any, may_train: bool) -> bool:
    """Transforms and losses are modules too, but have no weights."""
    if may_train and torch.is_grad_enabled():
        return False
    weights = (next(found, None) for found in (module.parameters(), module.buffers()))
    return isinstance(module, torch.jit.ScriptModule) or any(one is not None for one in weights)


def _step_aside_unless_ours(profile: Any) -> None:
    if session.current and not _ours and profile.enabled:
        session.current.step_aside(NAME)


def _note_rank(*_: Any, **__: Any) -> None:
    if session.current:
        session.current.profilers.note_rank()


_uses_gpu = False


def _gpu_started() -> None:
    global _uses_gpu
    _uses_gpu = True
    if session.current:
        session.current.gpu_started()


def has_gpu() -> bool:
    return bool(torch.cuda.device_count())  # which asks NVML, and leaves CUDA alone


def in_capture() -> bool:
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def start(options: Options, all_threads: bool) -> None:
    global _profile, _ours
    settings: dict[str, Any] = {}
    if options.device != "cpu" and (_uses_gpu or torch.cuda.is_initialized()):
        is_recent = torch.__version__ >= (2, 4)
        settings = {"use_device": "cuda"} if is_recent else {"use_cuda": True}
    if all_threads:
        try:
            config = torch._C._profiler._ExperimentalConfig(profile_all_threads=True)
            settings["experimental_config"] = config
        except TypeError:
            say("this PyTorch records only the main thread, and the model runs on another")
    # torch.profiler wraps this one, and would import the compiler: over a second.
    profile = torch.autograd.profiler.profile(
        use_kineto=True,
        record_shapes=options.shapes,
        profile_memory=options.memory,
        with_stack=options.stacks,
        **settings,
    )
    _ours = True
    try:
        _profile = profile.__enter__()
    finally:
        _ours = False


def stop(path: str | None) -> None:
    global _profile
    profile, _profile = _profile, None
    profile.__exit__(None, None, None)
    if path:
        profile.export_chrome_trace(path)


def drop_after_fork() -> None:
    """The child would collect events for ever. This forgets them, and does not touch CUPTI."""
    autograd = torch._C._autograd
    if autograd._profiler_enabled():
        with suppress(RuntimeError):
            autograd._disable_profiler_legacy(autograd._ProfilerDisableOptions(True, False))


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
