"""JAX: a call of one of the program's jitted functions ends a step.

The functions themselves stay as they are. JAX runs a call in Python until it has compiled it, and
in C++ from then on, where it has a hook for after each call. The hook is in no cache's key.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple
from weakref import finalize

from profkit.agent import jax_profiler, session, wrappers
from profkit.agent.options import MODEL, OPTIMIZER

_api, _core, _pjit, _stages = (
    import_module(f"jax._src.{name}") for name in ("api", "core", "pjit", "stages")
)


class _Step(NamedTuple):
    source: int
    key: int


_steps: dict[int, _Step | None] = {}  # by the id of the plain function; None for JAX's own


def attach() -> ModuleType:
    # Our frames must not become part of the source locations in a compiled program.
    import_module("jax._src.source_info_util").register_exclusion(__file__)
    hook = _api._post_hook_state
    _follow_python_calls(_pjit)
    _follow_compiled_calls(_stages.Compiled)
    _api._post_hook_state = _SharedHook(hook)  # type: ignore[attr-defined]
    wrappers.before(import_module("jax._src.profiler")._profiler, "ProfilerSession", _step_aside)
    return jax_profiler


class _SharedHook:
    """Stands in for the setting that holds the hook, which `jax_debug_nans` uses as well."""

    def __init__(self, setting: Any) -> None:
        self._setting = setting
        self.set_global(setting.get_global())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._setting, name)

    def set_global(self, theirs: Callable[..., None] | None) -> None:
        self._setting.set_global(_followed(theirs))

    def set_local(self, theirs: Callable[..., None] | None) -> None:
        self._setting.set_local(_followed(theirs))


def _followed(theirs: Callable[..., None] | None) -> Callable[..., None]:
    def after_call(jitted: Any, *call: Any) -> None:
        if theirs:
            theirs(jitted, *call)
        if session.current and (function := getattr(jitted, "_fun", None)) is not None:
            _ends(_step_of(function))

    return after_call


def _follow_python_calls(pjit: Any) -> None:
    original = pjit._run_python_pjit

    @wraps(original)
    def run(params: Any, args: Any, function: Any, *more: Any) -> Any:
        if not session.current or not _core.trace_state_clean():  # it is only being traced
            return original(params, args, function, *more)
        step = _step_of(function, params.params["jaxpr"])
        _begins(step)
        result = original(params, args, function, *more)
        _ends(step)
        return result

    pjit._run_python_pjit = run


def _follow_compiled_calls(compiled: Any) -> None:
    """Of `jit(f).lower(x).compile()`, which keeps nothing of the function."""
    original = compiled.__call__

    @wraps(original)
    def __call__(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = original(self, *args, **kwargs)
        _ends(_Step(MODEL, id(self)))
        return result

    compiled.__call__ = __call__


def _step_of(function: Any, jaxpr: Any = None) -> _Step | None:
    if id(function) not in _steps:
        finalize(function, _steps.pop, id(function), None)
        _steps[id(function)] = None
        module = str(getattr(function, "__module__", ""))
        if not module.startswith("jax.") or module == "jax._src.pmap":
            trains = jaxpr is not None and _takes_gradients(jaxpr.jaxpr)
            # By its code, since a loop may make the function anew each time.
            code = getattr(inspect.unwrap(function), "__code__", None)
            key = hash((getattr(function, "__name__", type(function)), id(code)))
            _steps[id(function)] = _Step(OPTIMIZER if trains else MODEL, key)
    return _steps[id(function)]


def _takes_gradients(jaxpr: Any) -> bool:
    found, seen = [jaxpr], set[int]()
    for one in found:
        if any("transpose(" in str(equation.source_info.name_stack) for equation in one.eqns):
            return True
        inner = {id(inner): inner for inner in _core.subjaxprs(one) if id(inner) not in seen}
        seen.update(inner)
        found.extend(inner.values())
    return False


def _begins(step: _Step | None) -> None:
    if (now := session.current) and not wrappers.thread.in_model:
        now.join(jax_profiler)
        if step:
            now.model_begins()
        else:
            now.steer()


def _ends(step: _Step | None) -> None:
    _begins(step)  # C++ tells of no call before it is over
    if step and session.current and not wrappers.thread.in_model:
        session.current.called(*step)


def _step_aside(*_: Any, **__: Any) -> None:
    if session.current:
        session.current.join(jax_profiler)
        session.current.step_aside(jax_profiler.NAME)
