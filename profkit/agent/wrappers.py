"""What the hooks of the frameworks do alike."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import wraps
from time import monotonic_ns
from typing import Any

from profkit.agent import session
from profkit.agent.options import MODEL, OPTIMIZER


class _Thread(threading.local):
    in_model = False
    generates = False  # each call of the model is known to give one token
    captured: int | None = None  # during a graph's capture, the source of the steps that it holds
    optimizers = 0  # a wrapper calls the optimizer inside it, and a subclass its base


thread = _Thread()


def before(owner: Any, name: str, action: Callable[..., None]) -> None:
    """Have `action` called, with the same arguments, before each call of a function."""
    original = getattr(owner, name)

    @wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if session.current:
            action(*args, **kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, wrapper)


def note_optimizer(*_: Any, **__: Any) -> None:
    if session.current:
        session.current.has_optimizer = True


def become_loader_worker(*_: Any, **__: Any) -> None:
    if session.current:
        session.current.become_loader_worker()


def model_begins(is_step: Callable[[bool], bool]) -> bool:
    """Says whether the call counts. `is_step` is told if the program has made an optimizer."""
    thread.in_model = True
    if not (now := session.current) or thread.optimizers or session.in_backward():
        return False
    now.model_begins()
    may_train = now.has_optimizer and now.options.step_on != "model"
    return now.schedule.counts(MODEL) and is_step(may_train)


def model_ends(key: int) -> None:
    if thread.generates and session.current:
        session.current.journal.note(token=monotonic_ns())
    step_ends(MODEL, key)


def step_ends(source: int, key: int) -> None:
    """A call that is being captured does not run. Each replay of the graph will stand for it."""
    if thread.captured is not None:
        thread.captured = max(thread.captured, source)
    elif session.current:
        session.current.called(source, key)


def optimizer_ends(optimizer: object, *_: Any) -> None:
    thread.optimizers = max(thread.optimizers - 1, 0)
    if not thread.optimizers:
        step_ends(OPTIMIZER, id(optimizer))


def as_optimizer_step(original: Callable[..., Any], position: int) -> Callable[..., Any]:
    """Count each call as a step of the optimizer that is the argument at `position`."""

    @wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        depth = thread.optimizers
        thread.optimizers = depth + 1
        try:
            result = original(*args, **kwargs)
        except BaseException:
            thread.optimizers = depth
            raise
        optimizer_ends(args[position] if len(args) > position else kwargs.get("optimizer"))
        return result

    return wrapper
