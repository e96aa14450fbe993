"""The push/pop recorder. With no recording under way, its calls do next to nothing."""

from __future__ import annotations

from time import monotonic_ns

from profkit.agent import journal as operations
from profkit.agent.journal import ENTER, EXIT, RECORD

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Literal, TypeVar

    from profkit.agent.journal import Journal, Label

    Function = TypeVar("Function", bound=Callable[..., Any])
    SpanKind = Literal["range", "operator", "phase", "stage", "communication"]

KINDS = ("range", "operator", "phase", "stage", "communication")

journal: Journal | None = None
on_step: Callable[[], None] | None = None
in_tasks: object = False
"""True while an asyncio task may be running, on any thread."""

_CACHED_SPANS = 2**12
_pack_into = RECORD.pack_into
_spans: dict[Label, Span] = {}
_timers: dict[str, int] = {}


def add(operation: int, label: Label | None = None) -> None:
    if (to := journal) is not None:
        track = to.task_track() if in_tasks else to.thread_track()
        code = operation if label is None else to.labels[label] | operation
        page, free = to.open_page
        try:
            _pack_into(page, next(free), code, track, monotonic_ns())
        except StopIteration:
            to.put_event(RECORD.pack(code, track, monotonic_ns()))


class Span:
    """A named range. It holds no state, so it may nest in itself and be shared by threads."""

    __slots__ = ("_code", "_journal", "_label")

    def __init__(self, label: Label) -> None:
        self._label = label
        self._journal: Journal | None = None
        self._code = 0

    # These two spell out the usual case of `add`, since a call is a fifth of a span's cost.
    # A full page and a new thread raise, and go the long way.

    def __enter__(self) -> None:
        if journal is None:
            return
        to = journal
        if to is not self._journal:
            self._code, self._journal = to.labels[self._label], to
        if in_tasks:
            add(ENTER, self._label)
            return
        page, free = to.open_page
        try:
            _pack_into(page, next(free), self._code + ENTER, to.thread.track, monotonic_ns())
        except (StopIteration, AttributeError):
            add(ENTER, self._label)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if journal is None:
            return
        to = journal
        if to is not self._journal or in_tasks:
            add(EXIT, self._label)
            return
        page, free = to.open_page
        try:
            _pack_into(page, next(free), self._code + EXIT, to.thread.track, monotonic_ns())
        except (StopIteration, AttributeError):
            add(EXIT, self._label)

    def __call__(self, function: Function) -> Function:
        from profkit.agent.decorators import timed

        return timed(function, self)

    def __reduce__(self) -> tuple[type[Span], tuple[Label]]:
        """A model that holds a span is copied and saved without the journal."""
        return Span, (self._label,)


def _label(name: str, kind: str) -> Label:
    if not isinstance(name, str):
        raise TypeError('a span needs a name, as in @profkit.span("load")')
    if kind not in KINDS:
        raise ValueError(f"the kind of a span is one of {', '.join(KINDS)}, not {kind!r}")
    return name if kind == "range" else (name, kind)


def span(name: str, kind: SpanKind = "range") -> Span:
    """Time a `with` block, or as a decorator each call of a function."""
    try:
        return _spans[name if kind == "range" else (name, kind)]
    except KeyError:
        label = _label(name, kind)
    if len(_spans) >= _CACHED_SPANS:
        _spans.clear()
    return _spans.setdefault(label, Span(label))


def push(name: str, kind: SpanKind = "range") -> None:
    """Open a range on this thread or task."""
    add(operations.PUSH, _label(name, kind))


def pop() -> None:
    """Close the latest range that this thread or task pushed."""
    add(operations.POP)


def mark(name: str) -> None:
    """Record a moment."""
    add(operations.MARK, str(name))


def step() -> None:
    """End a step, and begin the next."""
    if on_step is not None:
        on_step()


def start_timer(name: str) -> None:
    """Start a timer. Timers may overlap, and any thread may stop one."""
    if name in _timers:
        raise ValueError(f"the timer {name!r} is already running")
    add(operations.TIMER_START, str(name))
    _timers[name] = monotonic_ns()


def stop_timer(name: str) -> float:
    """Stop a timer, and return its seconds."""
    elapsed = monotonic_ns() - _take_timer(name)
    add(operations.TIMER_STOP, str(name))
    return elapsed / 1e9


def cancel_timer(name: str) -> None:
    """Stop a timer, and leave it out of the trace."""
    _take_timer(name)
    add(operations.TIMER_CANCEL, str(name))


def _take_timer(name: str) -> int:
    if (start := _timers.pop(name, None)) is None:
        raise ValueError(f"no timer named {name!r} is running")
    return start
