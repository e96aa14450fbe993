"""JAX's profiler. It serves all threads, and can start and stop anywhere once a backend is up."""

from __future__ import annotations

import ctypes
import sys
import threading
from contextlib import suppress
from importlib import import_module
from time import monotonic, monotonic_ns, sleep
from typing import Any

from profkit.agent.options import Options

NAME, SUFFIX, IS_BOUND = "JAX", ".xplane.pb", False

_WORK_SECONDS, _POLL_SECONDS = 60.0, 0.002  # the host may be many steps ahead of its work

jax: Any = sys.modules["jax"]
if jax.__version_info__ < (0, 8):  # whose operators on the CPU do not say which call they are of
    raise ImportError(f"it takes JAX 0.8 or later, and this is {jax.__version__}")
_api: Any = import_module("jax._src.profiler")
_bridge: Any = import_module("jax._src.xla_bridge")
_new_session = _api._profiler.ProfilerSession
_session: Any = None
_is_forked = False


class _Thread(threading.local):
    dispatched: Any = None  # the function of a call that is about to return


thread = _Thread()


def _backends() -> list[Any]:
    """Those that the program has started. The public functions would start them, under a lock."""
    return list(_bridge._backends.values())


def has_gpu() -> bool:
    return bool(jax.default_backend() != "cpu")


def used_gpu() -> bool:
    return any(one.platform != "cpu" for one in _backends())


def in_backward() -> bool:
    return False


def obstacle(options: Options, is_stepping: bool, all_threads: bool) -> str | None:
    if _is_forked:
        return "forked"
    if _api._profile_state.profile_session is not None:
        return "theirs"
    return "busy" if _bridge._backend_lock.locked() or not _backends() else None


def start(options: Options, all_threads: bool) -> None:
    global _session
    settings = jax.profiler.ProfileOptions()
    settings.python_tracer_level = 0  # it would time every Python call
    settings.host_tracer_level = 2  # which has the operators on the CPU
    if options.device == "cpu":
        settings.device_tracer_level = 0
    _session = _new_session(settings)


def can_stop(to_resume: bool, is_urgent: bool) -> bool:
    return True


def stop(path: str | None) -> None:
    global _session
    session, _session = _session, None
    if thread.dispatched is not None:  # its range would be lost, and its operators are not
        name = import_module("jax._src.util").fun_name(thread.dispatched)
        tick(f"PjitFunction({name})")
    if path:
        _wait_for_dispatched_work()
    recorded = session.stop()
    if path:
        with open(path, "wb") as file:
            file.write(recorded)


def _wait_for_dispatched_work() -> None:
    """By polling, since a computation may be waiting for another host."""
    due = monotonic() + _WORK_SECONDS
    for array in (array for backend in _backends() for array in backend.live_arrays()):
        with suppress(RuntimeError):  # it was donated, or its computation has failed
            while not array.is_ready() and monotonic() < due:
                sleep(_POLL_SECONDS)


def drop() -> bool:
    stop(None)
    return True


def after_fork() -> None:
    """XLA's threads are gone in the child, and one of them may have held the profiler's lock."""
    global _is_forked
    _is_forked |= bool(_backends())
    if _session is not None:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(_session))  # so that it is never stopped


def tick(name: str) -> tuple[int, int]:
    """An empty range, and times just before its start and just after its end."""
    before = monotonic_ns()
    with jax.profiler.TraceAnnotation(name):
        pass
    return before, monotonic_ns()


def rank() -> tuple[int, int] | None:
    state = sys.modules["jax._src.distributed"].global_state
    return (state.process_id, state.num_processes) if state.client else None
