"""What a command does before it imports the driver."""

import gc
import os
from importlib import import_module

_LARGEST_REUSED_BYTES = 2**25 - 2**16  # This is just under glibc's limit of 32 MiB.


def start_numpy() -> None:
    """Import NumPy without the BLAS threads, which are never used and take 20 ms to start.

    The setting is put back, so that a program that profkit starts does not inherit it.
    """
    unset = "OPENBLAS_NUM_THREADS" not in os.environ
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.disable()  # Importing makes many objects and no garbage.
    # Once it has freed a block this large, glibc reuses smaller ones instead of mapping each
    # anew. Touching fresh pages is otherwise a fifth of a long read.
    import_module("numpy").empty(_LARGEST_REUSED_BYTES, "u1")
    gc.freeze()
    gc.enable()
    if unset:
        del os.environ["OPENBLAS_NUM_THREADS"]
