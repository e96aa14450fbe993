"""The states of a PyTorch program in which its profiler must not start or stop.

The profiler's state is thread-local, and autograd runs each node under a copy of it, which it
throws away afterwards. A range keeps a pointer to its event, which a stop frees, and writes its
end there if any profiler is running by then. An asynchronous collective on the CPU brings its own
copy of the state, so it writes there even if none is.
"""

from __future__ import annotations

import ctypes
import gc
import mmap
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import takewhile
from traceback import walk_stack
from typing import Any
from weakref import WeakSet

from profkit.agent.libc import libc

torch: Any = sys.modules["torch"]

_MOST_NATIVE_FRAMES = 4096
_COLLECTIVES = (
    "allgather allgather_coalesced allgather_into_tensor_coalesced _allgather_base allreduce "
    "allreduce_coalesced alltoall alltoall_base barrier broadcast gather recv recv_anysource "
    "reduce reduce_scatter reduce_scatter_tensor_coalesced _reduce_scatter_base scatter send "
    "all_gather_single all_to_all_single reduce_scatter_single"
)
_UNFINISHED, _CATEGORY = b'"finished": false', b'"cat": "'
capturing: WeakSet[Any] = WeakSet()
_collectives: WeakSet[Any] = WeakSet()
_frozen_ranges: WeakSet[Any] = WeakSet()


def in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def in_capture() -> bool:
    """Waiting for the GPU, on any thread, would break a graph that is being captured."""
    return bool(capturing)


def is_compiling() -> bool:
    context = getattr(sys.modules.get("torch._guards"), "CompileContext", None)
    return context is not None and context.try_get() is not None


def in_native_call() -> bool:
    """Whether PyTorch's C++ has called the Python that is running. It may hold a range open."""
    if not (hasattr(libc, "backtrace") and hasattr(libc, "dladdr")):
        return False
    addresses, found = (ctypes.c_void_p * _MOST_NATIVE_FRAMES)(), (ctypes.c_char_p * 4)()
    for address in addresses[: libc.backtrace(addresses, len(addresses))]:
        is_known = libc.dladdr(ctypes.c_void_p(address), found)  # the library's path comes first
        if is_known and os.path.basename(found[0] or b"").startswith(b"libtorch"):
            return True
    return False


def is_opening_a_range() -> bool:
    """A knock can come before `record_function` has stored the handle that it got."""
    opening = torch.autograd.profiler.record_function.__enter__.__code__
    return any(frame.f_code is opening for frame, _ in walk_stack(sys._getframe()))


def may_be_in_fast_range(on_any_thread: bool) -> bool:
    """PyTorch's private kind of range raises if a profiler starts inside it. Nothing lists the
    open ones, so any running function that names the kind counts, up to an import."""
    for top in sys._current_frames().values() if on_any_thread else [sys._getframe()]:
        codes = (frame.f_code for frame, _ in walk_stack(top))
        since_import = takewhile(lambda code: code.co_name != "_find_and_load", codes)
        if any("_RecordFunctionFast" in code.co_names for code in since_import):
            return True
    return False


def _ranges() -> list[Any]:
    kinds = [torch.autograd.profiler.record_function]
    for kind in kinds:
        kinds.extend(kind.__subclasses__())
    return [one for one in gc.get_referrers(*kinds) if type(one) in kinds]


def note_ranges_before_freeze() -> None:
    """The garbage collector does not list what `gc.freeze` has put away."""
    _frozen_ranges.update(_ranges())


def end_open_ranges() -> None:
    """End each `record_function` that is open. The program's own end of it then does nothing."""
    ranges = [*_frozen_ranges, *_ranges()]
    # The program's dispatch modes, such as a tracer's, must not see these calls.
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        for one in reversed(ranges):
            if (handle := getattr(one, "record", None)) is not None:
                torch.ops.profiler._record_function_exit._RecordFunction(handle)


def has_unfinished_range(path: str) -> bool:
    """Whether a saved trace has one. Its memory events and Python calls are flagged alike."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        at = 0
        while (at := text.find(_UNFINISHED, at + 1)) >= 0:
            category = text.rfind(_CATEGORY, 0, at) + len(_CATEGORY)
            if text[category:at].startswith((b"cpu_op", b"user_annotation")):
                return True
    return False


def has_pending_collective() -> bool:
    for work in list(_collectives):
        with suppress(RuntimeError):  # it has failed, which is for the program to find out
            if not work.is_completed():
                return True
    return False


def follow_collectives(before: Callable[[], None], is_wanted: Callable[[], bool]) -> None:
    """`before` runs ahead of each, which may be the only moment when none is pending."""
    if torch.distributed.is_available():
        group = torch.distributed.ProcessGroup
        for name in vars(group).keys() & _COLLECTIVES.split():
            setattr(group, name, _Collective(vars(group)[name], before, is_wanted))


class _Collective:
    """Stands in for a method of ProcessGroup. A plain function would be taken for an override by
    the groups that are written in Python. NCCL ends its ranges at once, and needs no following."""

    def __init__(self, method: Any, before: Callable[[], None], is_wanted: Callable[[], bool]):
        self._method, self._before, self._is_wanted = method, before, is_wanted

    def __get__(self, group: Any, owner: Any = None) -> Any:
        method = self._method.__get__(group, owner)
        is_plain = self._is_wanted() and type(group) is torch.distributed.ProcessGroup
        if is_plain and group._get_backend_name() != "nccl":
            return partial(_communicate, self._before, method)
        return method


def _communicate(before: Callable[[], None], method: Any, /, *args: Any, **kwargs: Any) -> Any:
    before()
    starting = _Starting()
    _collectives.add(starting)
    try:
        if (work := method(*args, **kwargs)) is not None:
            _collectives.add(work)
    finally:
        _collectives.discard(starting)
    return work


class _Starting:
    """A knock can come between the start of a collective and our note of it."""

    def is_completed(self) -> bool:
        return False


def forget_after_fork() -> None:
    capturing.clear()
    _collectives.clear()


WRAPPERS = (_Collective.__get__, _communicate)
"""These run inside compiled functions, and must not be traced."""
