"""Run a static graph on one thread while Paddle's profiler is on.

Each thread adds itself to a list of the profiler at its first event, with no lock. The executor's
threads start work together, so about one run in a hundred would corrupt the heap.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

from profkit.agent import paddle_profiler

paddle: Any = sys.modules["paddle"]
_SERIAL, _SPARE = "FLAGS_new_executor_serial_run", "_cache_of_profkit"


def on_one_thread(run: Callable[..., Any]) -> Callable[..., Any]:
    """The flag counts when a graph is built. The program's own builds are kept apart, and are
    used again when the profiler is off."""

    @wraps(run)
    def wrapper(executor: Any, /, *args: Any, **kwargs: Any) -> Any:
        own = vars(executor).get("_executor_cache")
        if own is None or not paddle_profiler.is_running():
            vars(executor).pop(_SPARE, None)
            return run(executor, *args, **kwargs)
        flags = paddle.get_flags(_SERIAL)
        try:
            paddle.set_flags({_SERIAL: True})
            executor._executor_cache = vars(executor).setdefault(_SPARE, type(own)())
            return run(executor, *args, **kwargs)
        finally:
            executor._executor_cache = own
            paddle.set_flags(flags)

    return wrapper
