"""What the program has done with the GPU's driver, found out without starting it.

Starting the driver fixes which GPUs the process sees, and its forked children cannot use them.
"""

from __future__ import annotations

import ctypes
import os
from functools import cache
from glob import glob

_NOT_INITIALIZED = 3  # what the driver answers to any question before cuInit
_ROCM_NODE = "/dev/kfd"


@cache
def _cuda() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return None


def is_installed(rocm: bool) -> bool:
    return os.path.exists(_ROCM_NODE) if rocm else _cuda() is not None


def is_started(rocm: bool) -> bool:
    if rocm:
        return _ROCM_NODE in map(os.path.realpath, glob("/proc/self/fd/*"))
    count = getattr(_cuda(), "cuDeviceGetCount", None)
    return count is not None and count(ctypes.byref(ctypes.c_int())) != _NOT_INITIALIZED


def are_gpus_hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


def thread_has_context() -> bool:
    context, current = ctypes.c_void_p(), getattr(_cuda(), "cuCtxGetCurrent", None)
    return current is not None and not current(ctypes.byref(context)) and bool(context)
