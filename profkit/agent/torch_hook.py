"""PyTorch: where its programs' steps end, and the other points at which the recorder acts."""

from __future__ import annotations

import gc
import sys
from functools import cache, partial, wraps
from traceback import walk_stack
from types import CodeType, ModuleType
from typing import Any

from profkit.agent import (
    generation,
    home,
    layer_hook,
    session,
    spans,
    torch_graphs,
    torch_hazards,
    torch_out_of_memory,
    torch_profiler,
    wrappers,
)
from profkit.agent.imports import after_import
from profkit.agent.journal import ENTER, EXIT, MODEL_KIND

torch: Any = sys.modules["torch"]
_step_wrappers: set[tuple[str, int]] = set()


def _optimizer_begins(*_: Any) -> None:
    """No hook runs when a step raises, so only the stack can say how many are under way."""
    torch_profiler.note_driver_started()  # autograd counts the GPUs before its first pass
    codes = (frame.f_code for frame, _ in walk_stack(sys._getframe()))
    wrappers.thread.optimizers = sum(_place(code) in _step_wrappers for code in codes)


def _place(code: CodeType) -> tuple[str, int]:
    return code.co_filename, code.co_firstlineno  # which torch.compile's copy of it shares


def _note_tokens(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """A tracer's stand-ins are left alone, since it would record a question about their shape."""
    named = generation.named_tokens(kwargs)
    tokens = args[0] if named is None and args else named
    if type(tokens) is torch.Tensor and not torch._C._get_tracing_state():
        with torch._C.DisableTorchFunction():
            is_text = named is not None or tokens.dtype in (torch.int64, torch.int32)
            shape: Any = tokens.shape if is_text and not tokens.is_nested else ()
        generation.call_begins(id(model), shape[1] if len(shape) > 1 else None)


class _Eager:
    """What torch.compile must run and not trace. It is told so once it has been imported."""

    add = staticmethod(spans.add)
    model_begins = staticmethod(wrappers.model_begins)
    model_ends = staticmethod(wrappers.model_ends)
    note_tokens = staticmethod(_note_tokens)
    optimizer_begins = staticmethod(_optimizer_begins)
    optimizer_ends = staticmethod(wrappers.optimizer_ends)


def attach() -> ModuleType:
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
    wrappers.before(profiler.profile, "_prepare_trace", _make_way)
    for theirs in (profiler.emit_nvtx, profiler.emit_itt, torch.autograd.profiler_legacy.profile):
        wrappers.before(theirs, "__enter__", _make_way)
    if torch.distributed.is_available():
        wrappers.before(torch.distributed, "destroy_process_group", _note_rank)
    wrappers.before(gc, "freeze", torch_hazards.note_ranges_before_freeze)
    torch_graphs.follow()
    torch_out_of_memory.follow()
    after_import("transformers.generation.utils", generation.follow_generate)
    torch_hazards.follow_collectives(_steer, torch_profiler.is_running)
    if not torch.cuda.is_initialized():
        _wait_for_the_driver()
    return torch_profiler


def _wait_for_the_driver() -> None:
    """The program starts the GPU's driver when it first counts the GPUs or uses one."""
    torch.cuda._lazy_call(_steer)
    if count := getattr(torch._C, "_cuda_getDeviceCount", None):

        @wraps(count)
        def counted() -> Any:
            torch._C._cuda_getDeviceCount = count
            try:
                return count()
            finally:
                torch_profiler.note_driver_started()
                _steer()

        torch._C._cuda_getDeviceCount = counted


def _follow_models() -> None:
    # Global forward hooks would change what torch.compile and the fast paths do. This does not.
    is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", bool)
    original, thread = torch.nn.Module.__call__, wrappers.thread
    enter, leave = layer_hook.enter, layer_hook.leave

    # It takes the place of PyTorch's own frame, which only chooses what to call. One frame more
    # would shift the stack levels of warnings, and bring the recursion limit nearer.
    @wraps(original)
    def _wrapped_call_impl(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return original(self, *args, **kwargs)
        # nn.DataParallel calls its replicas on threads of its own, inside the model's call.
        is_model = not thread.in_model and "_is_replica" not in self.__dict__
        counts, entered = False, None
        try:
            if is_model and (counts := _Eager.model_begins(partial(_is_step, self))):
                _Eager.note_tokens(self, args, kwargs)
                _Eager.add(ENTER, (type(self).__name__, MODEL_KIND))
            call = getattr(self, "_compiled_call_impl", None)
            entered = enter(self)
            result = (self._call_impl if call is None else call)(*args, **kwargs)
        finally:
            if is_model:
                thread.in_model = False
            if entered:
                leave(entered)
            if counts:  # also after an exception, which is how a checkpoint's second pass ends
                _Eager.add(EXIT, (type(self).__name__, MODEL_KIND))
        if counts:
            _Eager.model_ends(id(self))
        return result

    wrapper: Any = _wrapped_call_impl
    layer_hook.register(torch.nn.Module, wrapper)

    def hide_from(dynamo: Any) -> None:
        for function in (
            wrapper,
            _steer,
            torch_profiler.is_running,
            *home.HANDLERS,
            enter,
            leave,
            *torch_hazards.WRAPPERS,
            *torch_graphs.wrappers_in_use(),
        ):
            dynamo.eval_frame.skip_code(function.__code__)
        home.shielded = dynamo.disable(home.shielded)
        if torch.__version__ < (2, 3):
            _outlast_the_patcher(dynamo.eval_frame.TorchPatcher)
        for name, value in list(vars(_Eager).items()):
            if isinstance(value, staticmethod):
                setattr(_Eager, name, staticmethod(dynamo.disable(value.__func__)))

    torch.nn.Module.__call__ = torch.nn.Module._wrapped_call_impl = wrapper
    after_import("torch._dynamo", hide_from)


def _outlast_the_patcher(patcher: Any) -> None:
    """On its first use, an early torch.compile takes the hooks out of every optimizer's step."""
    patch, hooked = patcher.patch, set(_step_wrappers)

    def follow(step: Any) -> Any:
        @wraps(step)
        def followed(*args: Any, **kwargs: Any) -> Any:
            _Eager.optimizer_begins()
            result = step(*args, **kwargs)
            _Eager.optimizer_ends(args[0])
            return result

        wrapper: Any = followed
        _step_wrappers.add(_place(wrapper.__code__))
        sys.modules["torch._dynamo"].eval_frame.skip_code(wrapper.__code__)
        return wrapper

    @cache
    def patch_and_follow() -> None:
        patch()
        for kind in vars(torch.optim).values():
            step = vars(kind).get("step") if isinstance(kind, type) else None
            if step and hasattr(step, "hooked") and _place(step.__code__) not in hooked:
                kind.step = follow(step)

    patcher.patch = staticmethod(patch_and_follow)


def _is_step(module: Any, may_train: bool) -> bool:
    """Transforms and losses are modules too, but have no weights."""
    if may_train and torch.is_grad_enabled():
        return False
    weights = (next(found, None) for found in (module.parameters(), module.buffers()))
    return isinstance(module, torch.jit.ScriptModule) or any(one is not None for one in weights)


def _make_way(profile: Any) -> None:
    """The program is about to start a profiler of its own."""
    if profile.enabled and not torch_profiler.is_starting():
        if session.current:
            session.current.step_aside(torch_profiler.NAME)
        torch_profiler.make_way()


def _note_rank(*_: Any, **__: Any) -> None:
    if session.current:
        session.current.profilers.note_rank()


def _steer() -> None:
    if session.current:
        home.shielded(session.current.steer)
