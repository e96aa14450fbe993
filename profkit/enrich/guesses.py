"""The likely line of an operator that no sample saw: the next one that names it."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from profkit.enrich.identity import undecorated
from profkit.enrich.own_code import Line
from profkit.enrich.source_files import INDEXING, Call

_ALSO_CALLED = {
    **dict.fromkeys(("select", "slice", "index", "indexput", "stridedslice"), INDEXING),
    "crossentropyloss": "crossentropy",
    "crossentropywithsoftmax": "crossentropy",
    "multiply": "mul",
    "divide": "div",
    "subtract": "sub",
    "rsub": "sub",
    "numpyt": "t",
    **dict.fromkeys(("float", "half", "bfloat16", "long", "cuda", "cpu", "astype", "cast"), "to"),
    "concat": "cat",
}


class Step(NamedTuple):
    """An operator or a layer's call."""

    call: int  # of the function that it ran in, and negative outside every layer
    name: str
    line: Line  # a neighbour's, if it is not known
    is_known: bool
    next_known: Line  # in that call


def _plain(name: str) -> str:
    """`aten::add_` is `add`, and the range `Optimizer.step#SGD.step` is `step`."""
    name = re.split(r"[ .]", undecorated(name))[-1].replace("_", "").lower()
    return _ALSO_CALLED.get(name, name)


class _File:
    def __init__(self, calls: list[Call]) -> None:
        self.calls = calls
        self.first_on = {line: at for at, (_, line, _) in reversed(list(enumerate(calls)))}
        self.first_on |= {start: at for at, (start, _, _) in reversed(list(enumerate(calls)))}
        self.named = defaultdict[tuple[int, str], list[int]](list)
        for at, (function, _, name) in enumerate(calls):
            self.named[function, _plain(name)].append(at)

    def next_named(self, function: int, name: str, position: int) -> int | None:
        """A loop may go back to the first."""
        places = self.named.get((function, _plain(name)))
        return places[bisect_left(places, position) % len(places)] if places else None

    def last_named(self, function: int, name: str, position: int) -> int:
        places = self.named[function, _plain(name)]
        return places[bisect_left(places, position) - 1]


class _Follower:
    def __init__(self, calls: dict[str, list[Call]]) -> None:
        self._files = {file: _File(found) for file, found in calls.items()}
        self._reached: dict[tuple[int, str, int], int] = {}
        self._first: dict[int, tuple[str, int, int]] = {}

    def follow(self, step: Step, near: Line) -> Line | None:
        """Move on in the function around `near`, and say which line of it names the step."""
        if (file := self._files.get(near.file)) is None or near.number not in file.first_on:
            return None
        function = file.calls[start := file.first_on[near.number]][0]
        position = self._reached.get(key := (step.call, near.file, function), 0)
        if step.is_known and file.calls[position - 1][1] != near.number:
            position = start
        at = file.next_named(function, step.name, position)
        # The trace begins in the midst of the program's loop, and what is far above that is set-up.
        *began_in, first = self._first.setdefault(step.call, (near.file, function, start))
        is_loop = step.call < 0 and not step.is_known and began_in == [near.file, function]
        if is_loop and at is not None and at < first and not 0 < position <= at:
            at = file.last_named(function, step.name, first)
        number = 0 if at is None else file.calls[at][1]
        if step.is_known:
            self._reached[key] = at + 1 if at is not None and number == near.number else position
            return None
        after = step.next_known
        limit = file.first_on.get(after.number, -1) if after.file == near.file else -1
        # It ran before that line, so a later mention is another call.
        is_too_late = (
            limit >= position and file.calls[limit][0] == function and number > after.number
        )
        if at is None or is_too_late:
            return None
        self._reached[key] = at + 1
        return near._replace(number=number)


def guesses(steps: Iterable[Step], calls: dict[str, list[Call]]) -> Iterator[Line | None]:
    """Follow the steps, in their order, through the source of their functions."""
    follower = _Follower(calls)
    for step in steps:
        found = follower.follow(step, step.line)
        # The neighbour before it may lie in a function that has since returned.
        yield found if found or step.is_known else follower.follow(step, step.next_known)
