"""Changes in the calls and their inputs. Only the time of the calls that changed is counted."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from profkit.analysis.diff.change import Change, Doubt
from profkit.analysis.diff.match import Pair, Side
from profkit.analysis.diff.timing import STRAY_ONE_IN
from profkit.model.run import Line

_STEPS_TO_SEE_A_RANGE = 4  # fewer steps show too little of how a number of calls varies
_BEYOND_HOST_NOISE = 3  # a crowded host can make a call twice as slow, but seldom this many times
_DEVICE_NOISE = 0.1  # the share by which the time of unchanged kernels can differ


class _Calls(NamedTuple):
    """Some of a Line's calls. Work that runs in only some steps makes parts of a call."""

    path: str
    shapes: str
    calls: float
    ns: float
    cheapest_ns: float = 0


def work_change(pair: Pair, speed: float) -> Change | None:
    """`speed` is how many times longer unchanged work takes on the new side."""
    base, new = pair.base, pair.new
    extra = _extra_calls(base, new)
    added, removed = _surplus(new, base), _surplus(base, new)
    if (base.varies or new.varies) and not (
        added and removed and _count(added) - _count(removed) == extra
    ):
        # Where work varies, shapes come and go by chance. Only the number of calls is evidence.
        added, removed = _fitted(added, extra, new), _fitted(removed, -extra, base)
    if not added and not removed:
        return None
    ns = _ns(added) - speed * _ns(removed)
    if added and removed and pair.work.kind != "kernel":
        ns = _plausible(ns, added, removed, speed)
    elif base.present and new.present and not any(line.shapes for line in added + removed):
        ns = _without_shapes(ns, added or removed, pair, speed)
    dearest = max(added or removed, key=lambda line: line.ns)
    detail = dearest.shapes
    if added and removed:
        detail = _contrast(max(removed, key=lambda line: line.ns).shapes, detail)
    kind = "other_shapes" if added and removed else _kind_of_calls(pair, extra > 0)
    # On a thread of its own a range is mostly a wait, and falls in one step or the next by chance.
    aside = pair.work.background and pair.work.kind != "operator"
    return Change(pair, kind, ns, dearest.path, detail, Doubt.BACKGROUND if aside else None)


def varying_change(pair: Pair) -> Change | None:
    """What differs in work that differs anyway. Only repeated runs can tell other shapes apart."""
    base, new = pair.base, pair.new
    if not base.varies and not new.varies:
        return None
    same_calls = base.fewest and new.fewest and base.calls == new.calls
    kind = "other_shapes" if same_calls else _kind_of_calls(pair, new.calls > base.calls)
    return Change(pair, kind, new.ns - base.ns, pair.work.path, doubt=Doubt.VARIES)


def _kind_of_calls(pair: Pair, more: bool) -> str:
    if more:
        return "more_calls" if pair.base.present else "new"
    return "fewer_calls" if pair.new.present else "gone"


def _extra_calls(base: Side, new: Side) -> float:
    """The change in calls a step, if chance cannot explain it."""
    less, more = sorted((base, new), key=lambda side: side.calls)
    gap, spread = more.fewest - less.most, max(s.most - s.fewest for s in (base, new))
    steps = min(base.steps, new.steps)
    apart = gap > 0 and (not less.most or gap > spread * (1 + (steps < _STEPS_TO_SEE_A_RANGE)) / 2)
    # Most steps make the fewest calls, and others add to them, as logging does.
    floor_rose = steps >= STRAY_ONE_IN and all(s.calls == s.fewest for s in (base, new))
    floor_rose &= more.most > less.most
    # Work in every third step would have shown in a side with more steps than that.
    periods = more.each("period")
    periodic = not less.present and min(periods) > 0 and max(periods) * len(less.runs) < less.steps
    return new.calls - base.calls if apart or floor_rose or periodic else 0


def _surplus(side: Side, other: Side) -> list[_Calls]:
    """The steady calls of `side` that `other` does not make, under any range."""
    theirs = {(line.shapes, line.path): line.calls for line in other.lines}
    extra, by_shapes = defaultdict[str, float](float), defaultdict(list)
    for line in side.lines:
        extra[line.shapes] += line.calls
        if (gain := line.calls - theirs.get((line.shapes, line.path), 0)) > 0:
            by_shapes[line.shapes].append(_scaled(line, gain))
    for line in other.lines:
        extra[line.shapes] -= line.calls
    return [
        line
        for shapes, count in extra.items()
        if count > 0
        for line in _shared_out(by_shapes[shapes], count)
    ]


def _fitted(lines: list[_Calls], count: float, side: Side) -> list[_Calls]:
    """Exactly `count` calls: from `lines` as far as they go, then of the calls that vary."""
    if count <= 0:
        return []
    if (missing := count - _count(lines)) <= 0:
        return _shared_out(lines, count)
    loose = side.calls - _count(side.lines)
    price = max(side.ns - _ns(side.lines), 0) / loose if loose > 0 else side.ns / side.calls
    return [*lines, _Calls(side.present[0].path, "", missing, price * missing)]


def _shared_out(lines: list[_Calls], count: float) -> list[_Calls]:
    share = count / _count(lines)
    return [_scaled(line, line.calls * share) for line in lines]


def _scaled(line: Line | _Calls, calls: float) -> _Calls:
    return _Calls(line.path, line.shapes, calls, line.ns * calls / line.calls, line.cheapest_ns)


def _count(lines: Sequence[Line | _Calls]) -> float:
    return round(sum(line.calls for line in lines), 6)


def _ns(lines: Sequence[Line | _Calls]) -> float:
    return sum(line.ns for line in lines)


def _plausible(ns: float, added: list[_Calls], removed: list[_Calls], speed: float) -> float:
    """At most what the inputs' sizes can explain, so that a tiny change is not blamed for noise."""
    before, after = speed * _ns(removed), _ns(added)
    types = [{t for line in lines for t in _types(line.shapes)} for lines in (added, removed)]
    growth = _log_size(added) - _log_size(removed)
    # If larger inputs seem far quicker, the base stalled. That must not offset other changes.
    fell = before > _BEYOND_HOST_NOISE * after and growth <= 0
    if types[0] != types[1] or fell or after > _BEYOND_HOST_NOISE * before:
        return ns
    reach = math.exp(max(min(2 * growth, 2), -2)) * _count(added) / _count(removed)
    return median((0, ns, before * (reach - 1)))


def _types(shapes: str) -> list[str]:
    return [word for word in shapes.split() if "[" not in word and "=" not in word]


def _log_size(lines: list[_Calls]) -> float:
    """Of the mean call's inputs: every dimension of each, multiplied together."""

    def of(shapes: str) -> float:
        return sum(math.log(int(n)) for n in re.findall(r"(?<=[\[,=])[1-9]\d{0,18}", shapes))

    return sum(line.calls * of(line.shapes) for line in lines) / _count(lines)


def _without_shapes(ns: float, lines: list[_Calls], pair: Pair, speed: float) -> float:
    """`ns` takes the calls that changed for average ones, but they may be smaller or larger."""
    sign, before = math.copysign(1, ns), speed * pair.base.ns
    measured = sign * (pair.new.ns - before)
    noise = min(before, pair.new.ns) * (_DEVICE_NOISE if pair.key.on_device else 1)
    least = sum(line.calls * line.cheapest_ns for line in lines)
    return sign * max(median((least, abs(ns), measured)), measured - noise)


def _contrast(before: str, after: str) -> str:
    return f"{before or '?'} → {after or '?'}"
