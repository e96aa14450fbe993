"""JAX: a call of one of the program's jitted functions ends a step.

The functions themselves stay as they are. JAX runs a call in Python until it has compiled it, and
in C++ from then on, where it has a hook for after each call. The hook is in no cache's key.
"""

from __future__ import annotations

import atexit
import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple
from weakref import finalize

from profkit.agent import jax_profiler, session, wrappers
from profkit.agent.options import MODEL, OPTIMIZER

_api: Any = import_module("jax._src.api")
_core: Any = import_module("jax._src.core")
_pjit: Any = import_module("jax._src.pjit")
_JAXPR = 4  # its place in what a call in Python returns


class _Step(NamedTuple):
    source: int
    key: int


_steps: dict[int, _Step] = {}  # by the id of the plain function


def attach() -> ModuleType:
    # Our frames must not become part of the source locations in a compiled program.
    import_module("jax._src.source_info_util").register_exclusion(__file__)
    _follow_python_calls()
    _follow_compiled_calls(import_module("jax._src.stages").Compiled)
    _api._post_hook_state = _SharedHook(_api._post_hook_state)
    wrappers.before(import_module("jax._src.profiler")._profiler, "ProfilerSession", _step_aside)
    atexit.register(_close)  # which so runs before JAX's own handler clears the backends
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
            _ends_inside(function, _steps.get(id(function)) or _step_of(function))

    return after_call


def _follow_python_calls() -> None:
    name = "_run_python_pjit" if hasattr(_pjit, "_run_python_pjit") else "_python_pjit_helper"
    original = getattr(_pjit, name)
    position = list(inspect.signature(original).parameters).index("fun")

    @wraps(original)
    def run(*args: Any, **kwargs: Any) -> Any:
        if not session.current or not _core.trace_state_clean():  # it is only being traced
            return original(*args, **kwargs)
        function = args[position]
        _begins(_is_the_programs(function))
        result = original(*args, **kwargs)
        _ends_inside(function, _steps.get(id(function)) or _step_of(function, result[_JAXPR].jaxpr))
        return result

    setattr(_pjit, name, run)


def _follow_compiled_calls(compiled: Any) -> None:
    """Of `jit(f).lower(x).compile()`, which keeps nothing of the function."""
    original = compiled.__call__

    @wraps(original)
    def __call__(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        _begins(True)
        result = original(self, *args, **kwargs)
        _ends(_Step(MODEL, id(self)))
        return result

    compiled.__call__ = __call__


def _is_the_programs(function: Any) -> bool:
    """Each operation of `jax.numpy` is a jitted function too."""
    module = str(getattr(function, "__module__", ""))
    return not module.startswith("jax.") or module == "jax._src.pmap"


def _step_of(function: Any, jaxpr: Any = None) -> _Step | None:
    if not _is_the_programs(function):
        return None
    # A loop may make the function anew each time, but its code stays.
    code = getattr(inspect.unwrap(function), "__code__", type(function))
    key = hash((str(getattr(function, "__name__", "")), id(code)))
    step = _Step(OPTIMIZER if jaxpr is not None and _takes_gradients(jaxpr) else MODEL, key)
    with suppress(TypeError):  # nothing would tell when its id is free again
        finalize(function, _steps.pop, id(function), None)
        _steps[id(function)] = step
    return step


def _takes_gradients(jaxpr: Any) -> bool:
    found, seen = [jaxpr], set[int]()
    for one in found:
        if any("transpose(" in str(equation.source_info.name_stack) for equation in one.eqns):
            return True
        inner = {id(inner): inner for inner in _core.subjaxprs(one) if id(inner) not in seen}
        seen.update(inner)
        found.extend(inner.values())
    return False


def _begins(is_step: bool) -> None:
    if (now := session.current) and not wrappers.thread.in_model:
        now.join(jax_profiler)
        if is_step:
            now.model_begins()
        else:
            now.steer()


def _ends(step: _Step | None) -> None:
    _begins(bool(step))  # C++ tells of no call before it is over, and this may start the backend
    if step and session.current and not wrappers.thread.in_model:
        session.current.called(*step)


def _ends_inside(function: Any, step: _Step | None) -> None:
    """JAX's own range around the call is still open."""
    jax_profiler.thread.dispatched = function
    try:
        _ends(step)
    finally:
        jax_profiler.thread.dispatched = None


def _close() -> None:
    if session.current and jax_profiler in session.current.profilers.running:
        session.current.close()


def _step_aside(*_: Any, **__: Any) -> None:
    if session.current:
        session.current.join(jax_profiler)
        session.current.step_aside(jax_profiler.NAME)
