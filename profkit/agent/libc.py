"""The C library, or None where there is none to load."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

libc: Any = None
try:
    from ctypes import CDLL
except ImportError:  # a Python that was built without it cannot run a framework either
    pass
else:
    libc = CDLL(None) if os.name == "posix" else None
