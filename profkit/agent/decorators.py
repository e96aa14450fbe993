"""A span around each call of a function, whichever kind of function it is."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from functools import wraps
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def timed(function: Function, span: AbstractContextManager[None]) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        with span:
            return function(*args, **kwargs)

    async def wait(*args: Any, **kwargs: Any) -> Any:
        with span:
            return await function(*args, **kwargs)

    def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        """One span for each item, since the time between them is the consumer's."""
        generator = function(*args, **kwargs)
        resume, value = generator.send, None
        while True:
            try:
                with span:
                    item = resume(value)
            except StopIteration as end:
                return end.value
            try:
                resume, value = generator.send, (yield item)
            except GeneratorExit:
                generator.close()
                raise
            except BaseException as error:
                resume, value = generator.throw, error

    if inspect.isasyncgenfunction(function):
        raise TypeError("a span cannot decorate an async generator: use `with` inside it")
    if inspect.isgeneratorfunction(function):
        return cast(Function, wraps(function)(generate))
    return cast(Function, wraps(function)(wait if inspect.iscoroutinefunction(function) else call))
