"""Ways in which two recordings differ other than in the program."""

from collections.abc import Callable, Sequence
from statistics import median

import numpy as np
from msgspec.structs import replace

from profkit.analysis.diff.match import Pair
from profkit.enrich.typical import HABIT
from profkit.model.notices import Notices
from profkit.model.run import REPLAYED, UNTRACED, Run, Work

_MOST_LOST_PCT = 2  # more lost work than the other side has could hide a regression of a few %
_LEAST_GONE = 5  # a program may well drop fewer names than this on purpose
_MOSTLY_GONE = 0.6  # of the names; no optimisation removes so many without adding others
_NEARLY_ALL = 0.9
_GONE_FOR_EACH_NEW = 10  # a failed recording can still gain a name or two

_FACTS: dict[str, tuple[str, Callable[[Run], object]]] = {
    "other_producer": ("producer", lambda run: run.producer),
    "other_device": ("device", lambda run: ", ".join(run.devices) or "none named"),
    "other_options": ("profiler options", lambda run: " and ".join(run.options) or "none"),
    "other_rank": ("rank", lambda run: "none" if run.rank is None else run.rank),
    "other_world_size": ("number of ranks", lambda run: run.world_size or 1),
}


def differences(base: Sequence[Run], new: Sequence[Run]) -> Notices:
    notices = Notices()
    for code, (what, fact) in _FACTS.items():
        before, after = (sorted({str(fact(run)) for run in side}) for side in (base, new))
        if len({*before, *after}) > 1:
            values = f"{' or '.join(before)} in the base, {' or '.join(after)} in the new"
            notices.add(code, f"the runs differ in {what}: {values}")
    return notices


def with_the_same_captures(
    base: Sequence[Run], new: Sequence[Run]
) -> tuple[Sequence[Run], Sequence[Run]]:
    """If only one side knows the operators in its graphs, kernels are matched by name alone."""
    known = {any(work.owner == REPLAYED for work in run.work) for run in (*base, *new)}
    if len(known) == 1:
        return base, new

    def bare(work: Work) -> Work:
        lines = [replace(line, shapes="", size=None) for line in work.lines]
        return replace(work, owner="", types=[], sizes=[], lines=lines) if work.on_device else work

    def without_captures(run: Run) -> Run:
        return replace(run, work=[bare(work) for work in run.work if work.owner != REPLAYED])

    return list(map(without_captures, base)), list(map(without_captures, new))


def obstacle(base: Sequence[Run], new: Sequence[Run], pairs: list[Pair]) -> str | None:
    """What makes one side look quicker or slower than its program was."""
    if len({run.producer for run in (*base, *new)}) > 1:
        return "different profilers wrote the two sides"
    if len(phases := {run.phase for run in (*base, *new)}) > 1:
        if None in phases:
            return (
                "only some of the runs have the phases of a server; a baseline of profkit 0.1 "
                "has none, so compare it with traces and without --phase"
            )
        return "the two sides have no phase in common"
    for what, has in (("device events", _has_device_work), ("operators", _has_operators)):
        for side, runs, others in (("new", new, base), ("base", base, new)):
            if not all(map(has, runs)) and any(map(has, (*runs, *others))):
                return f"a {side} trace has no {what}, but another trace has some"
    lost, usually_lost = max(run.lost_pct for run in new), median(run.lost_pct for run in base)
    if lost > usually_lost + _MOST_LOST_PCT:
        return f"{lost}% of the new side's launches have no device event"
    marks = {run.marks for run in (*base, *new)}
    # A whole trace also holds its set-up, whereas a loop that was misread changes every count.
    if marks != {"marked"} and _calls_moved(pairs, 0 if "none" in marks else _NEARLY_ALL):
        return "the sides seem to hold different numbers of steps: mark each step in the program"
    return _vanished(pairs, median(run.step_ns for run in base), lost > usually_lost)


def _has_device_work(run: Run) -> bool:
    return run.idle_ns is not None


def _has_operators(run: Run) -> bool:
    return any(not work.on_device and work.name != UNTRACED for work in run.work)


def _calls_moved(pairs: list[Pair], of_names: float) -> bool:
    """Whether most calls belong to names that all grew, or all shrank, in one proportion."""
    shared = [pair for pair in pairs if pair.base.calls and pair.new.calls]
    calls = [min(pair.base.calls, pair.new.calls) for pair in shared]
    ratios = np.array([pair.new.calls / pair.base.calls for pair in shared])
    if not shared:
        return False
    usual = np.quantile(ratios, 0.5, weights=calls, method="inverted_cdf")
    return bool(
        usual != 1
        and ((ratios - 1) / (usual - 1) > 0.5).sum() >= max(HABIT, of_names * len(shared))
    )


def _vanished(pairs: list[Pair], step_ns: float, lost_more: bool) -> str | None:
    """Work that is gone with nothing in its place was more likely not recorded."""
    host, device = ([p for p in pairs if p.key.on_device == side] for side in (False, True))
    gone = sum(not p.new.present for p in host if p.base.fewest)
    came = sum(not p.base.present for p in host)
    if (
        gone >= max(_MOSTLY_GONE * sum(bool(p.base.fewest) for p in host), _LEAST_GONE)
        and _GONE_FOR_EACH_NEW * came < gone
    ):
        return (
            "most of the base's operators are missing from the new side, with none in their place"
        )
    same = {p.key.name: p.work.kind for p in host if p.base.calls == p.new.calls}
    # A range may hold anything, so only launches with no kernel say that it lost some.
    kinds = ("operator", "range") if lost_more else ("operator",)
    launched = [p for p in device if same.get(p.key.owner) in kinds]
    before, after = (sum(getattr(p, side).calls for p in launched) for side in ("base", "new"))
    if any(p.new.calls > p.base.calls for p in launched):
        return None
    if after <= before / 2 and before:
        return (
            "the same operators ran on the new side, but half or more of their kernels are missing"
        )
    # A library may spare an operator or two a kernel, but then it spares the launch as well.
    fewer = [p for p in launched if p.new.most < p.base.fewest]
    lost_ns = sum(p.base.ns * (1 - p.new.calls / p.base.calls) for p in fewer)
    is_wide = len({p.key.owner for p in fewer}) >= _LEAST_GONE
    if lost_ns > _MOST_LOST_PCT / 100 * step_ns and (lost_more or is_wide):
        return "the same operators ran on the new side, but some of their kernels are missing"
    return None
