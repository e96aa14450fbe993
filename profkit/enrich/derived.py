"""Compute a fact once for each trace."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar, cast

from profkit.model.trace import Trace

Fact = TypeVar("Fact")


def derived(compute: Callable[[Trace], Fact]) -> Callable[[Trace], Fact]:
    """Keep the result with the trace. Callers share it, so they must not change it."""

    @wraps(compute)
    def known(trace: Trace) -> Fact:
        if compute not in trace.facts:
            trace.facts[compute] = compute(trace)
        return cast(Fact, trace.facts[compute])

    return known
