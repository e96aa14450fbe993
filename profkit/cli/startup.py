"""What a command does before it imports the driver."""

import gc
import os
from importlib import import_module

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# Touching fresh pages is a fifth of a long read unless glibc reuses freed blocks. Left to itself it
# goes on to reuse whole columns, and the gaps between those add a fifth to the memory.
_LARGEST_REUSED_BYTES = 2**23
_OBJECTS_BETWEEN_COLLECTIONS = 50_000  # Python's 700 cost a short command 5 ms.


def start_numpy() -> None:
    """Import NumPy without the BLAS threads, which are never used and take 20 ms to start.

    The setting is put back, so that a program that profkit starts does not inherit it.
    """
    unset = "OPENBLAS_NUM_THREADS" not in os.environ
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.disable()  # Importing makes many objects and no garbage.
    import_module("numpy")
    from profkit.agent.libc import libc

    if mallopt := getattr(libc, "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED_BYTES)
        mallopt(_M_TRIM_THRESHOLD, 8 * _LARGEST_REUSED_BYTES)
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    gc.enable()
    if unset:
        del os.environ["OPENBLAS_NUM_THREADS"]
