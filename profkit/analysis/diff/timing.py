"""Whether the same work took another time, beyond what runs and machines differ by anyway."""

import math
from collections.abc import Sequence
from statistics import median

from profkit.analysis.diff import draws
from profkit.analysis.diff.change import Change, Doubt
from profkit.analysis.diff.match import Pair
from profkit.analysis.diff.significance import p_value, winsorized
from profkit.enrich.typical import HABIT

ALPHA = 0.05
"""The chance of a false alarm that is accepted, for all rows together."""
NOTICEABLE_SHARE = 0.005
"""Of the step. A smaller row cannot reach a limit, and testing it would weaken the other tests."""

_LEAST_ORDERS = round(1 / ALPHA)  # with fewer orders of the runs, chance alone can part the sides
# By these shares, unchanged work still differs between runs on one machine.
_HOST_MARGIN, _KERNEL_MARGIN, _ONE_RUN_MARGIN = 0.2, 0.05, 0.25
LEAST_WITNESSES = 4  # with fewer unchanged names, one regression could pass for a slow machine


class Machine:
    """How the unchanged work on the host, or on the device, moved as a whole."""

    def __init__(self, pairs: Sequence[Pair], step_ns: float, shared_ns: float) -> None:
        """`shared_ns` is the time of all the names that both sides have, changed or not."""
        same = [p for p in pairs if p.base.calls == p.new.calls and p.base.ns and p.new.ns]
        # Ranges are often waits, which take as long on any machine. Tiny calls are slowed by
        # whatever empties the caches.
        busy = [p for p in same if p.work.kind in ("operator", "kernel")]
        large = [p for p in busy if min(p.base.ns, p.new.ns) >= NOTICEABLE_SHARE * step_ns]
        pairs = next((some for some in (large, busy, same) if len(some) >= LEAST_WITNESSES), [])
        self.witnesses = {p.key: p for p in pairs}
        self.drift = median([p.new.ns / p.base.ns for p in pairs] or [1])
        """How many times longer the typical name takes on the new side."""
        is_sure = pairs is large and 2 * sum(p.base.ns for p in large) > shared_ns
        self.speed = self.drift if is_sure else 1
        """The same, if it is sure enough to put a price on other work."""
        self._base, self._new = (sum(getattr(p, s).mean_ns for p in pairs) for s in ("base", "new"))

    def without(self, pair: Pair) -> list[float]:
        """Ratios that the machine alone could explain for this row.

        On a crowded machine a long call always loses its core and a short one seldom does, so
        only the means of the short ones show it.
        """
        base, new = self._base, self._new
        if pair.key in self.witnesses:
            base, new = base - pair.base.mean_ns, new - pair.new.mean_ns
        return [1, self.drift, new / base if base > 0 and new > 0 else 1]


def is_tested(change: Change, step_ns: float) -> bool:
    return max(change.pair.base.ns, change.pair.new.ns) >= NOTICEABLE_SHARE * step_ns


def doubt_in(change: Change, machine: Machine, tested: int) -> Doubt | None:
    """Also sets the p-value. `tested` is the number of rows that get this chance to stand out."""
    pair = change.pair
    if pair.work.background:
        return Doubt.BACKGROUND
    is_kernel = pair.work.kind == "kernel"
    repeated = is_repeated(pair)
    if not repeated and not (is_kernel and min(pair.base.steps, pair.new.steps) >= HABIT):
        return Doubt.FEW_RUNS
    margin = (_KERNEL_MARGIN if repeated else _ONE_RUN_MARGIN) if is_kernel else _HOST_MARGIN

    # The time that a change in its calls already explains is taken out of the new side.
    charged = pair.new.ns - pair.base.ns - change.ns
    base, base_low = pair.base.each("ns"), pair.base.each("low_ns")
    new, new_low = ([t - charged for t in pair.new.each(field)] for field in ("ns", "low_ns"))
    ratios = machine.without(pair)
    if change.ns > 0:
        quick, quick_low, slow, slow_low, allowance = base, base_low, new, new_low, max(ratios)
    else:
        quick, quick_low, slow, slow_low, allowance = new, new_low, base, base_low, 1 / min(ratios)
    if pair.base.varies or pair.new.varies:
        allowance *= draws.allowance(pair, change.ns > 0)
    unsure = Doubt.NOISE if repeated else Doubt.FEW_RUNS
    if median(slow) <= median(quick) * (1 + margin):
        return unsure
    # A slower machine does not slow all work evenly, so a row must move twice as far as the rest.
    if median(slow) <= median(quick) * allowance * max(1 + margin, allowance):
        return Doubt.MACHINE
    if min(winsorized(slow_low)) <= max(winsorized(quick)) * allowance:
        return unsure
    if not repeated:
        return None
    # Noise only ever adds time, so the quicker steps are the steadier witnesses. It may add a
    # length or a proportion, which makes two tests.
    times = [time * allowance for time in quick_low], slow_low
    logs = ([math.log(max(time, 1)) for time in side] for side in times)
    change.p_value = min(2 * tested * min(p_value(*times), p_value(*logs)), 1)
    return None if change.p_value <= ALPHA else Doubt.NOISE


def is_repeated(pair: Pair) -> bool:
    return are_enough(len(pair.base.runs), len(pair.new.runs))


def are_enough(base: int, new: int) -> bool:
    """Whether these numbers of runs can tell a change from chance."""
    return min(base, new) > 1 and math.comb(base + new, base) >= _LEAST_ORDERS
