"""Changes in the calls and their inputs. Only the time of the calls that changed is counted."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from msgspec.structs import replace

from profkit.analysis.diff import draws
from profkit.analysis.diff.change import Change, Doubt
from profkit.analysis.diff.match import Pair, Side
from profkit.analysis.diff.significance import STRAY_ONE_IN
from profkit.analysis.diff.sources import gained
from profkit.analysis.diff.timing import is_repeated
from profkit.model.run import Line, Source

_STEPS_TO_SEE_A_RANGE = 4  # fewer steps show too little of how a number of calls varies
_BEYOND_HOST_NOISE = 3  # a crowded host can make a call twice as slow, but seldom this many times
_DEVICE_NOISE = 0.1  # the share by which the time of unchanged kernels can differ


class _Calls(NamedTuple):
    """Some of a Line's calls. Work that runs in only some steps makes parts of a call."""

    path: str
    shapes: str
    calls: float
    ns: float
    size: float | None
    cheapest_ns: float = 0
    sources: Sequence[Source] = ()


class Difference(NamedTuple):
    """What is certain about the work of one name, before any time is put on it."""

    added: list[_Calls]
    removed: list[_Calls]
    growth: float | None
    """How many times as much work its other calls do, where they vary and it is beyond luck."""

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.growth)


def difference(pair: Pair) -> Difference:
    base, new = pair.base, pair.new
    added, removed = _surplus(new, base), _surplus(base, new)
    if not base.varies and not new.varies:
        return Difference(added, removed, None)
    extra = _extra_calls(base, new)
    if not (
        added and removed and math.isclose(_count(added), _count(removed) + extra, abs_tol=1e-4)
    ):
        # Where work varies, shapes come and go by chance. Only the number of calls is evidence.
        added, removed = _fitted(added, extra, new), _fitted(removed, -extra, base)
    growth = draws.growth(pair, _size(added) - _size(removed))
    if not growth and not (added and removed) and _other_types(pair):
        growth = 1.0
    return Difference(added, removed, growth)


def price_speed(pairs: list[Pair], found: list[Difference], speed: float) -> float:
    """`speed` is how many times longer unchanged work takes on the new side.

    Removed work would now take that much longer too. No row saves more than its own time, so the
    difference comes off the added work, whose time is to be divided by the result.
    """
    before = after = 0.0
    for pair, one in zip(pairs, found, strict=True):
        before += pair.base.ns if one.growth else _ns(one.removed)
        after += pair.new.ns if one.growth else _ns(one.added)
    net = after - (speed - 1) * before
    return min(after / net, speed) if speed > 1 and net > 0 else speed


def work_change(pair: Pair, found: Difference, speed: float) -> Change:
    base, new, (added, removed, growth) = pair.base, pair.new, found
    is_kernel, is_retyped = pair.work.kind == "kernel", _other_types(pair)
    ns = _priced(_ns(removed), _ns(added), speed)
    if added and removed and not is_kernel and _types(added) == _types(removed):
        ns = _plausible(_ns(removed), _ns(added), speed, _reach(removed, added))
    elif bool(added) != bool(removed) and base.present and new.present and not growth:
        ns = _without_shapes(ns, added or removed, pair, speed)
    resized = 0.0
    if growth:
        rest = max(base.ns - _ns(removed), 0), max(new.ns - _ns(added), 0), speed
        resized = _priced(*rest) if is_kernel or is_retyped else _plausible(*rest, growth**2)

    # On a thread of its own a range is mostly a wait, and falls in one step or the next by chance.
    doubt = Doubt.BACKGROUND if pair.work.background and pair.work.kind != "operator" else None
    if growth and (abs(resized) >= abs(ns) or not (added or removed)):
        types = (" ".join(side.present[0].types) for side in (base, new))
        detail = _contrast(*types) if is_retyped else f"{growth:.3g} times the work"
        change = Change(pair, "other_shapes", ns + resized, pair.work.path, detail, doubt)
        change.source, change.is_resized = gained(pair.work.sources, ()), True
        return change
    dearest = max(added or removed, key=lambda line: line.ns)
    detail, kind = dearest.shapes, _kind_of_calls(pair, bool(added))
    if added and removed:
        was = max(removed, key=lambda line: line.ns).shapes
        detail, kind = _contrast(was, detail), "other_shapes"
    others = (base if added else new).lines
    others = [line for line in others if (line.path, line.shapes) == dearest[:2]]
    source = gained(dearest.sources, others[0].sources if others else ())
    return Change(pair, kind, ns + resized, dearest.path, detail, doubt, source=source)


def irregular_change(pair: Pair, speed: float) -> Change | None:
    """Calls that only some steps add. The median step may lack them, so the mean one pays."""
    if pair.work.background or not is_repeated(pair) or not (share := draws.irregular_share(pair)):
        return None
    base, new = (
        dataclasses.replace(side, runs=[w and replace(w, ns=w.mean_ns) for w in side.runs])
        for side in (pair.base, pair.new)
    )
    ns = median((0, share * _priced(0, new.ns, speed), _priced(base.ns, new.ns, speed)))
    detail = f"up to {new.most:,} in some steps"
    kind, source = _kind_of_calls(pair, True), gained(pair.work.sources, ())
    pair = pair._replace(base=base, new=new)
    return Change(pair, kind, ns, pair.work.path, detail, source=source, is_irregular=True)


def varying_change(pair: Pair) -> Change:
    """What differs in work that differs anyway."""
    base, new = pair.base, pair.new
    same_calls = base.fewest and new.fewest and base.calls == new.calls
    kind = "other_shapes" if same_calls else _kind_of_calls(pair, new.calls > base.calls)
    source = gained(pair.work.sources, ())
    return Change(pair, kind, new.ns - base.ns, pair.work.path, doubt=Doubt.VARIES, source=source)


def _other_types(pair: Pair) -> bool:
    """Whether each side has inputs of a type, in every step, that the other lacks."""
    before, after = ([set(w.types if w else ()) for w in s.runs] for s in (pair.base, pair.new))
    came = set.intersection(*after) - set.union(*before)
    return bool(pair.base.with_shapes and came and set.intersection(*before) - set.union(*after))


def _kind_of_calls(pair: Pair, more: bool) -> str:
    if more:
        return "more_calls" if pair.base.present else "new"
    return "fewer_calls" if pair.new.present else "gone"


def _extra_calls(base: Side, new: Side) -> float:
    """The change in calls a step, if chance cannot explain it."""
    if base.calls == new.calls or (base.is_regular and new.is_regular):
        return new.calls - base.calls
    less, more = sorted((base, new), key=lambda side: side.calls)
    gap, spread = more.fewest - less.most, max(s.most - s.fewest for s in (base, new))
    steps = min(base.steps, new.steps)
    apart = gap > 0 and (not less.most or gap > spread * (1 + (steps < _STEPS_TO_SEE_A_RANGE)) / 2)
    # Most steps make the fewest calls, and others add to them, as logging does.
    floor_rose = steps >= STRAY_ONE_IN and all(s.calls == s.fewest for s in (base, new))
    floor_rose &= more.most > less.most
    return new.calls - base.calls if apart or floor_rose else 0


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
        if round(count, 4) > 0
        for line in _shared_out(by_shapes[shapes], count)
    ]


def _fitted(lines: list[_Calls], count: float, side: Side) -> list[_Calls]:
    """Exactly `count` calls: from `lines` as far as they go, then of the calls that vary."""
    if round(count, 4) <= 0:
        return []
    if (missing := round(count - _count(lines), 4)) <= 0:
        return _shared_out(lines, count)
    loose = side.calls - _count(side.lines)
    price = max(side.ns - _ns(side.lines), 0) / loose if loose > 0 else side.ns / side.calls
    work = side.present[0]
    size = draws.mean_size(side) / side.calls * missing
    return [*lines, _Calls(work.path, "", missing, price * missing, size, 0, work.sources)]


def _shared_out(lines: list[_Calls], count: float) -> list[_Calls]:
    share = count / _count(lines)
    return [_scaled(line, line.calls * share) for line in lines]


def _scaled(line: Line | _Calls, calls: float) -> _Calls:
    share = calls / line.calls
    size = line.size and line.size * share
    return _Calls(
        line.path, line.shapes, calls, line.ns * share, size, line.cheapest_ns, line.sources
    )


def _count(lines: Sequence[Line | _Calls]) -> float:
    return round(sum(line.calls for line in lines), 6)


def _ns(lines: Sequence[Line | _Calls]) -> float:
    return sum(line.ns for line in lines)


def _size(lines: list[_Calls]) -> float:
    return sum(line.size or 0 for line in lines)


def _types(lines: list[_Calls]) -> set[str]:
    words = (word for line in lines for word in line.shapes.split())
    return {word for word in words if "[" not in word and "=" not in word}


def _priced(before: float, after: float, speed: float) -> float:
    """Neither time is ever scaled up."""
    return after / max(speed, 1) - before * min(speed, 1)


def _reach(removed: list[_Calls], added: list[_Calls]) -> float | None:
    """The most that their time may be multiplied by: the square of the growth of a call."""
    if not all(line.size for line in removed + added):
        return None
    calls = _count(added) / _count(removed)
    return calls * (_size(added) / _size(removed) / calls) ** 2


def _plausible(before: float, after: float, speed: float, reach: float | None) -> float:
    """At most what the work can explain, so that a tiny change is not blamed for noise."""
    ns, ratio = _priced(before, after, speed), after / max(before * speed, 1)
    # If more work seems far quicker, the base stalled. That must not offset other changes.
    if reach is None or ratio > _BEYOND_HOST_NOISE or (ratio * _BEYOND_HOST_NOISE < 1 >= reach):
        return ns
    return median((0, ns, before * min(speed, 1) * (reach - 1)))


def _without_shapes(ns: float, lines: list[_Calls], pair: Pair, speed: float) -> float:
    """`ns` takes the calls that changed for average ones, but they may be smaller or larger."""
    if any(line.shapes for line in lines):
        return ns
    sign = math.copysign(1, ns)
    measured = sign * _priced(pair.base.ns, pair.new.ns, speed)
    noise = min(pair.base.ns, pair.new.ns) * (_DEVICE_NOISE if pair.key.on_device else 1)
    least = min(sum(line.calls * line.cheapest_ns for line in lines), abs(ns))
    return sign * max(median((least, abs(ns), measured)), measured - noise)


def _contrast(before: str, after: str) -> str:
    return f"{before or '?'} → {after or '?'}"
