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

    call: int  # of the function that it ran in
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


def guesses(steps: Iterable[Step], calls: dict[str, list[Call]]) -> Iterator[Line | None]:
    """Follow the steps, in their order, through the source of their functions."""
    files = {file: _File(found) for file, found in calls.items()}
    reached: dict[tuple[int, str, int], int] = {}
    for call, name, line, is_known, next_known in steps:
        if (file := files.get(line.file)) is None or line.number not in file.first_on:
            yield None
            continue
        function = file.calls[start := file.first_on[line.number]][0]
        position = reached.get(key := (call, line.file, function), 0)
        if is_known and file.calls[position - 1][1] != line.number:
            position = start
        at = file.next_named(function, name, position)
        number = 0 if at is None else file.calls[at][1]
        if is_known:
            reached[key] = at + 1 if at is not None and number == line.number else position
            yield None
            continue
        limit = file.first_on.get(next_known.number)
        if next_known.file == line.file and limit and limit >= position:
            # It ran before that line, so a later mention is another call.
            at = None if number > next_known.number else at
        if at is not None:
            reached[key] = at + 1
        yield None if at is None else line._replace(number=number)
