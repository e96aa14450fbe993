"""What a gate allows, as people write it in flags and in pyproject.toml."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from profkit.model.units import parse_size, parse_time

BUDGET_FORMS = "step=50ms, peak-memory=2GiB, idle=20%, calls:NAME=40 or time:NAME=5ms"


class Limit(NamedTuple):
    text: str
    amount: float
    is_percent: bool = False

    def of(self, whole: float) -> float:
        return whole * self.amount / 100 if self.is_percent else self.amount


class Budget(NamedTuple):
    measure: str  # This is step, peak-memory, idle, calls or time.
    name: str  # This names an operator, range, kernel or place in memory, or is empty.
    limit: Limit

    @property
    def label(self) -> str:
        return f"{self.measure}:{self.name}" if self.name else self.measure


class Gates(NamedTuple):
    time: Limit | None = None
    memory: Limit | None = None
    budgets: tuple[Budget, ...] = ()


def _number(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (number := float(text)) < math.inf:
            return number
    raise ValueError(f"{text!r} is not a number of zero or more")


def _percent_or(parse: Callable[[str], int], text: str) -> Limit:
    if text.endswith("%"):
        return Limit(text, _number(text[:-1]), True)
    try:
        return Limit(text, parse(text))
    except ValueError as error:
        raise ValueError(f"{error}, or a share such as 3%") from None


def time_limit(text: str) -> Limit:
    return _percent_or(parse_time, text.strip())


def size_limit(text: str) -> Limit:
    return _percent_or(parse_size, text.strip())


def written_budget(text: str) -> Budget:
    """A budget as `--budget` takes it, such as `step=50ms`."""
    label, _, limit = text.rpartition("=")
    return budget(label, limit)


def budget(label: str, text: str) -> Budget:
    """`label` is a measure, with a name after a colon. Raises ValueError."""
    measure, _, name = label.strip().partition(":")
    text = text.strip()
    match measure, bool(name):
        case ("step", False) | ("time", True):
            return Budget(measure, name, Limit(text, parse_time(text)))
        case "peak-memory", _:
            return Budget(measure, name, Limit(text, parse_size(text)))
        case "idle", False:
            return Budget(measure, name, time_limit(text))
        case "calls", True:
            return Budget(measure, name, Limit(text, _number(text)))
    raise ValueError(f"{label or text!r} is not a budget: write {BUDGET_FORMS}")
