"""Hold the proven changes against what the step as a whole did."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from profkit.analysis.diff import charge, draws, timing
from profkit.analysis.diff.change import Change, Doubt, proven_ns
from profkit.analysis.diff.match import Key, Pair, Side
from profkit.analysis.diff.old_baselines import is_old
from profkit.model.notices import Notices
from profkit.model.run import Run, Work, step_ns

WHOLE_STEP = "(whole step)"

# A slow spell seldom adds more than these shares to a step's time on the host and on the device.
_HOST_SPELL, _DEVICE_SPELL = 0.5, 0.1
_FEW_RUNS = 2  # times as much is needed where a spell could have hit all the runs of a side
_EXPLAINED = 0.75  # of a rise; the rest is within the noise of what was proven
_LEAST_TURNS = 3
_CLOCK_DRIFT_NS = 10**9  # between one machine's wall clock and its monotonic one
_SETTLED = (Doubt.NOISE, Doubt.MACHINE, Doubt.VARIES, Doubt.MOVED)
_IN_TURN = "Record three or more runs of each side in turn on one machine"


class Rise(NamedTuple):
    """Every new run is far above every base run, and the changes in work do not explain it."""

    ns: int  # from the slowest base run to the quickest new one
    share: float
    doubt: str | None  # how to record so that it can be judged
    is_uneven: bool  # Only some steps got slower, so the median step hides the rise or swells it.
    names_machine: bool

    @property
    def text(self) -> str:
        lead = f"Every new run is at least {self.share:.0%} slower than every base run."
        if self.doubt:
            return f"{lead} {self.doubt}"
        if self.names_machine:
            return f"{lead} They ran in turn on one machine, so all of it counts."
        return (
            f"{lead} They ran in turn, so all of it counts. The traces name no machine, and are "
            "taken to be from the same one."
        )


def hold_against(
    changes: list[Change], base: Sequence[Run], new: Sequence[Run], warnings: Notices
) -> Rise | None:
    """Changes the rows, and may add one."""
    rise = _rise(changes, base, new, warnings)
    # The oldest baselines count work from before the recording, so their step may only seem longer.
    if proven_ns(changes) > 0 and _far_above(base, new) and not is_old(base):
        for change in changes:
            change.doubt = change.doubt or (Doubt.OUTWEIGHED if change.ns > 0 else None)
    # No saving is larger than the fall of the step.
    if (excess := proven_ns(changes) - min(step_ns(new) - step_ns(base), 0)) < 0:
        for change, part in charge.shared_out(changes, excess):
            change.unseen_ns = part * change.ns
            change.ns *= 1 - part
    return rise


def _rise(
    changes: list[Change], base: Sequence[Run], new: Sequence[Run], warnings: Notices
) -> Rise | None:
    ns = _far_above(new, base)
    if not ns or proven_ns(changes) >= _EXPLAINED * ns:
        return None
    doubt, of_medians = None, step_ns(new) - step_ns(base)
    of_means = step_ns(at_mean(new)) - step_ns(at_mean(base))
    is_uneven = of_medians < _EXPLAINED * ns or of_means < _EXPLAINED * of_medians
    if "other_device" in warnings or "other_options" in warnings:
        doubt = "Record both sides on the same device with the same profiler options."
    elif 2 * _luck_ns(changes) > ns - max(proven_ns(changes), 0):
        doubt = "Its inputs were larger, perhaps by luck. Record both sides with the same seed."
    elif not _in_turn(base, new):
        doubt = f"{_IN_TURN}, and compare the traces: only that tells it from a slower machine."
    else:
        for change in changes:
            if change.doubt in _SETTLED:
                change.doubt = change.p_value = None
        if (rest := ns - proven_ns(changes)) > 0:
            changes.append(Change(_as_pair(base, new), "slower", rest, ""))
        elif is_uneven and (share := of_means / proven_ns(changes)) < 1:
            for change in changes:
                change.ns *= 1 if change.doubt else share
    first = base[0].occasion
    names_machine = bool(first and (first.machine or first.booted_ns))
    return Rise(ns, ns / max(max(map(_mean_ns, base)), 1), doubt, is_uneven, names_machine)


def at_mean(runs: Sequence[Run]) -> list[Run]:
    """With the mean step as the typical one."""
    return [
        replace(run, pace=run.pace and replace(run.pace, cycle_ns=run.pace.mean_ns)) for run in runs
    ]


def _mean_ns(run: Run) -> int:
    return run.pace.mean_ns if run.pace else run.step_ns


def _far_above(slow: Sequence[Run], quick: Sequence[Run]) -> int:
    """The gap between the sides' nearest runs, or 0 if a slow spell could explain it."""
    is_repeated = timing.are_enough(len(slow), len(quick))

    def in_a_spell(run: Run) -> float:
        # A collective waits for other hosts.
        host = run.step_ns if run.idle_ns is None else run.idle_ns + (run.stopped_ns or 0)
        share = _DEVICE_SPELL + (_HOST_SPELL - _DEVICE_SPELL) * min(host / max(run.step_ns, 1), 1)
        return _mean_ns(run) * (1 + share * (1 if is_repeated else _FEW_RUNS))

    lowest = min(run.pace.low_ns if run.pace and not is_repeated else _mean_ns(run) for run in slow)
    return lowest - max(map(_mean_ns, quick)) if lowest > max(map(in_a_spell, quick)) else 0


def _luck_ns(changes: list[Change]) -> float:
    """The time of the extra work that the new side happened to draw."""
    luck = 0.0
    for change in changes:
        base, new = change.pair.base, change.pair.new
        if change.doubt is Doubt.VARIES and draws.mean_size(new):
            luck += new.mean_ns * max(1 - draws.mean_size(base) / draws.mean_size(new), 0)
    return luck


def _in_turn(base: Sequence[Run], new: Sequence[Run]) -> bool:
    """Whether the sides took turns on one machine, so that no spell could hit only one."""
    runs = [(r.occasion, is_new) for is_new, side in enumerate((base, new)) for r in side]
    known = sorted(((one, is_new) for one, is_new in runs if one), key=lambda run: run[0].start)
    if len(known) < len(runs) or len({one.machine for one, _ in known}) > 1:
        return False
    boots = [one.booted_ns for one, _ in known if one.booted_ns is not None]
    if boots and max(boots) - min(boots) > _CLOCK_DRIFT_NS:
        return False
    if any(earlier.end > later.start for (earlier, _), (later, _) in pairwise(known)):
        return False
    turns = sum(one != other for (_, one), (_, other) in pairwise(known))
    return turns >= _LEAST_TURNS and timing.are_enough(len(base), len(new))


def _as_pair(base: Sequence[Run], new: Sequence[Run]) -> Pair:
    def as_work(run: Run) -> Work:
        ns = _mean_ns(run)
        counts = 1, 1, 1, 1, False, 0
        return Work(WHOLE_STEP, "range", "", "", False, *counts, ns, ns, ns, ns, 1, [], [], [], [])

    before, after = (Side(list(map(as_work, runs)), runs, False, False) for runs in (base, new))
    return Pair(Key(False, WHOLE_STEP), after.present[0], before, after)
