"""Handlers that C code has installed. Python's `signal` module sees none, and overwrites them."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_ACTION_BYTES = 256  # room for any system's struct sigaction

try:
    import ctypes

    _libc = ctypes.CDLL(None) if os.name == "posix" else None
except ImportError:  # a Python that was built without it cannot run a framework either
    _libc = None


def _action(number: int) -> Any:
    assert _libc
    action = ctypes.create_string_buffer(_ACTION_BYTES)
    _libc.sigaction(number, None, action)
    return action


def handler_address(number: int) -> int | None:
    """None for the default action, and where it cannot be told."""
    return ctypes.c_void_p.from_buffer(_action(number)).value if _libc else None


def keeping_action(number: int, change: Callable[[], Any]) -> Any:
    """Let `change` set a handler in Python, while the system goes on calling what it called."""
    action = _action(number) if _libc else None
    result = change()
    if _libc:
        _libc.sigaction(number, action, None)
    return result
