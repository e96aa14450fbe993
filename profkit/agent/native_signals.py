"""Handlers that C code has installed. Python's `signal` module sees none, and overwrites them."""

from __future__ import annotations

from profkit.agent.libc import libc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

if libc:
    import ctypes

_ACTION_BYTES = 256  # room for any system's struct sigaction


def _action(number: int) -> Any:
    action = ctypes.create_string_buffer(_ACTION_BYTES)
    libc.sigaction(number, None, action)
    return action


def handler_address(number: int) -> int | None:
    """None for the default action, and where it cannot be told."""
    return ctypes.c_void_p.from_buffer(_action(number)).value if libc else None


def keeping_action(number: int, change: Callable[[], Any]) -> Any:
    """Let `change` set a handler in Python, while the system goes on calling what it called."""
    action = _action(number) if libc else None
    result = change()
    if libc:
        libc.sigaction(number, action, None)
    return result
