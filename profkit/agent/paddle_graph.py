"""Which layer made each node of Paddle's backward pass. Its profiler records no such link.

Walking the graph is slow, so it is done once for each kind of pass: the nodes between a layer's
inputs and outputs are that layer's, and Paddle runs them in an order that the graph decides.
"""

from __future__ import annotations

import sys
from collections import Counter, deque
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

from profkit.agent import home, layer_hook, layer_names

paddle: Any = sys.modules["paddle"]
_STORES = "GradNodeAccumulation"
_MOST_PASSES, _MOST_CALLS = 8, 20_000


class _State:
    tries = _MOST_PASSES
    wanted: set[int] = set()  # noqa: RUF012 - passes that came while nothing was learnt
    seen: set[int] = set()  # noqa: RUF012 - the passes that were noted, by their calls of layers
    calls = 0  # since the last backward pass
    is_learning = True
    running: list[tuple[str, str, str]] = []  # noqa: RUF012 - name, name as called, and label
    layer_of: dict[int, str] = {}  # noqa: RUF012 - by the address of a node


def with_nodes(original: Callable[..., Any]) -> Any:
    @wraps(original)
    def call_layer(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not layer_hook.journal_in_use() or not paddle.is_grad_enabled():
            return original(self, *args, **kwargs)
        _State.calls += 1
        named, running = layer_names.known.get(id(self)), _State.running
        if not _State.is_learning or not named or _State.calls > _MOST_CALLS:
            return original(self, *args, **kwargs)
        _claim((args, kwargs), running[-1][2] if running else "")
        called = layer_names.as_called(named.name, *running[-1][:2]) if running else named.name
        running.append((named.name, called, name := f"{called} ({layer_names.kind_of(self)})"))
        try:
            result = original(self, *args, **kwargs)
        finally:
            running.pop()
        _claim(result, name)
        return result

    return call_layer


def before_backward(tensors: Any = (), *_: Any, **__: Any) -> None:
    journal, calls = layer_hook.journal_in_use(), _State.calls
    if journal and _State.is_learning and calls and calls not in _State.seen:
        _State.seen.add(calls)
        try:
            journal.note(backward_order=_order(list(_nodes(tensors))))
        except Exception as error:  # such as a release that does not show its graph
            home.raise_if_theirs(error)
    if journal and calls:
        _State.wanted = (_State.wanted | {calls}) - _State.seen
        _State.tries -= _State.is_learning
        _State.is_learning = bool(_State.wanted) and _State.tries > 0
    if not _State.tries:
        _State.wanted = set()
    _State.calls, _State.layer_of = 0, {}


def _nodes(value: Any, depth: int = 4) -> Iterator[Any]:
    if isinstance(value, paddle.Tensor):
        if not value.stop_gradient and (node := value.grad_fn) is not None:
            yield node
    elif depth and isinstance(value, (tuple, list, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _nodes(item, depth - 1)


def _following(node: Any) -> list[Any]:
    return [one for one in node.next_functions if one is not None]


def _claim(value: Any, layer: str) -> None:
    try:
        waiting = list(_nodes(value))
        while waiting:
            if (node := waiting.pop()).node_ptr() not in _State.layer_of:
                _State.layer_of[node.node_ptr()] = layer
                waiting += _following(node)
    except Exception as error:
        home.raise_if_theirs(error)


def _order(first: list[Any]) -> list[tuple[str, str]]:
    """A node joins the queue once all that feed it have run."""
    feeds, after, waiting = Counter[int](), {}, list(first)
    while waiting:
        if (node := waiting.pop()).node_ptr() not in after:
            following = after[node.node_ptr()] = _following(node)
            feeds.update(one.node_ptr() for one in following)
            waiting += following
    order, queue = [], deque(one for one in first if not feeds[one.node_ptr()])
    while queue:
        if (node := queue.popleft()).name() != _STORES:
            order.append((node.name(), _State.layer_of.get(node.node_ptr(), "")))
        for one in after[node.node_ptr()]:
            feeds[one.node_ptr()] -= 1
            if not feeds[one.node_ptr()]:
                queue.append(one)
    return order
