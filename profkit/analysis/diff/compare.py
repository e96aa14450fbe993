"""All changes between two sides. No time is counted under two of them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from profkit.analysis.diff import charge, draws, match, old_baselines, setup, timing, whole_step
from profkit.analysis.diff.change import Change, Doubt, proven_ns
from profkit.analysis.diff.level import levelled
from profkit.analysis.diff.match import Pair
from profkit.analysis.diff.sources import gained, untraced_line
from profkit.analysis.diff.whole_step import Rise
from profkit.analysis.diff.work import (
    difference,
    irregular_change,
    price_speed,
    varying_change,
    work_change,
)
from profkit.enrich.typical import HABIT
from profkit.model.notices import Notices
from profkit.model.run import SEPARATOR, UNTRACED, Run, Source, step_ns

_MOST_RANGES_CHECKED = 300  # each is compared with every other, so only the largest are


@dataclass
class Comparison:
    base: Sequence[Run]
    new: Sequence[Run]
    changes: list[Change]
    """The largest first, whether it costs or saves. Their times are whole nanoseconds."""
    warnings: Notices
    obstacle: str | None
    """Why no gate can be judged from these two sides."""
    rise: Rise | None
    is_uneven: bool
    """Only some steps got slower, so the steps of `base` and `new` are their mean ones."""
    given: Sequence[Run]
    """The new side as it was measured. `base` and `new` were made alike."""

    @property
    def proven_ns(self) -> int:
        return int(proven_ns(self.changes))


def compare(base: Sequence[Run], new: Sequence[Run]) -> Comparison:
    warnings, given = Notices(), new
    base, new = old_baselines.alike(base, new, warnings)
    base, new = setup.with_the_same_captures(base, new)
    warnings.extend(setup.differences(base, new))
    base, new = (list(map(charge.with_shares, levelled(side))) for side in (base, new))
    pairs = match.pairs(base, new)
    (host, host_speed), (device, _) = (
        _changes([pair for pair in pairs if pair.key.on_device == on_device], step_ns(base))
        for on_device in (False, True)
    )
    _doubt_moved_ranges(host)
    charge.time_between_calls(host)
    charge.by_critical_path(host + device)
    device = _by_owner(host, device)
    for code, some in (("other_options", host), ("other_device", device)):
        for change in some if code in warnings else ():
            if change.is_timing or change.pair.key.on_device:
                change.doubt = Doubt.SETUP
    changes = host + device
    _doubt_other_prompts(changes, base, new)
    old_baselines.doubt_foreign_time(changes, base, new)
    charge.less_displaced(changes, pairs, base, new)
    charge.beyond_idle(changes, base, new)
    changes += charge.waits(pairs, changes, host_speed)
    if obstacle := setup.obstacle(base, new, pairs):
        for change in changes:
            change.doubt = Doubt.UNLIKE
    rise = None if obstacle else whole_step.hold_against(changes, base, new, warnings)
    irregular = proven_ns(change for change in changes if change.is_irregular)
    is_uneven = bool(rise and rise.is_uneven) or irregular > timing.NOTICEABLE_SHARE * step_ns(base)
    if is_uneven:
        base, new = whole_step.at_mean(base), whole_step.at_mean(new)
    for change in changes:
        change.ns = round(change.ns)
    changes = [c for c in changes if c.ns or round(c.hidden_ns + c.unseen_ns) or not c.is_timing]
    changes.sort(key=lambda change: -abs(change.ns))
    return Comparison(base, new, changes, warnings, obstacle, rise, is_uneven, given)


def _changes(pairs: list[Pair], step: int) -> tuple[list[Change], float]:
    """For each name, the change in its work and the rest of its change in time.

    Also how many times longer unchanged work takes on the new side.
    """
    found = list(map(difference, pairs))
    unchanged = [pair for pair, one in zip(pairs, found, strict=True) if not one]
    machine = timing.Machine(unchanged, step, sum(p.base.ns for p in pairs if p.new.present))
    changes, timed, speed = [], [], price_speed(pairs, found, machine.speed)
    # Where the base's work varies, other draws could bring calls that it happened not to make.
    is_steady = sum(p.base.mean_ns for p in pairs if p.base.varies) < timing.NOTICEABLE_SHARE * step
    for pair, one in zip(pairs, found, strict=True):
        varies = pair.base.varies or pair.new.varies
        if one:
            changes.append(work_change(pair, one, speed))
        elif varies and is_steady and (irregular := irregular_change(pair, speed)):
            changes.append(irregular)
            continue
        elif varies and not draws.are_same(pair):
            changes.append(varying_change(pair))
            timed += changes[-1:] * (changes[-1].kind == "other_shapes")
            continue
        if pair.base.present and pair.new.present and not (one and (varies or _replaces_all(pair))):
            changes.append(_rest(pair, changes[-1].ns if one else 0))
            timed.append(changes[-1])
    timed = [change for change in timed if timing.is_tested(change, step)]
    for change in timed:
        doubt = timing.doubt_in(change, machine, len(timed))
        # Work that varies counts only where repeated runs have shown what that does to its time.
        if change.is_timing or (not doubt and timing.is_repeated(change.pair)):
            change.doubt = doubt
    return changes, machine.speed


def _rest(pair: Pair, charged: float) -> Change:
    ns = pair.new.ns - pair.base.ns - charged
    doubt = Doubt.NOISE if timing.is_repeated(pair) else Doubt.FEW_RUNS
    path, sources = _slowed_place(pair, ns)
    kind = "slower" if ns > 0 else "faster"
    source = ("", untraced_line(pair, ns)) if pair.work.name == UNTRACED else gained(sources, ())
    return Change(pair, kind, ns, path, doubt=doubt, source=source)


def _replaces_all(pair: Pair) -> bool:
    before, after = ({line.shapes for line in side.lines} for side in (pair.base, pair.new))
    return not before & after


def _slowed_place(pair: Pair, ns: float) -> tuple[str, list[Source]]:
    """The ranges under which most of the time moved, and where in the program."""
    moved, sources = defaultdict[tuple[str, str], float](float), {}
    for sign, side in ((-1, pair.base), (1, pair.new)):
        for line in side.lines:
            moved[line.path, line.shapes] += sign * line.ns
            sources[line.path, line.shapes] = line.sources
    most = max(moved, key=lambda key: moved[key] * ns, default=None)
    if not most or 2 * abs(sum(moved.values())) < abs(ns):  # It moved in the calls that vary.
        return pair.work.path, pair.work.sources
    return most[0], sources[most]


def _doubt_moved_ranges(changes: list[Change]) -> None:
    """A range put around old code, or renamed, takes time from its parent or its old name."""
    ranges = [change for change in changes if change.pair.work.kind != "operator"]
    ranges = sorted(ranges, key=lambda change: -abs(change.ns))[:_MOST_RANGES_CHECKED]
    calls = [change for change in ranges if not change.is_timing]
    for change in calls:
        above = {UNTRACED, *change.path.split(SEPARATOR)}
        parents = [c for c in ranges if c.is_timing and c.pair.work.name in above]
        alike = abs(sum(c.ns for c in calls if c.ns * change.ns > 0))
        # A range that came or went with far more time than all these is a change of its own.
        rivals = [c for c in calls if abs(c.ns) <= 2 * alike]
        opposite = [c for c in rivals + parents if c.ns * change.ns < 0]
        if opposite and 2 * abs(sum(c.ns for c in opposite)) >= abs(change.ns):
            for one in (change, *(c for c in opposite if abs(c.ns) <= 2 * alike)):
                one.doubt = Doubt.MOVED


def _doubt_other_prompts(changes: list[Change], base: Sequence[Run], new: Sequence[Run]) -> None:
    """A step or two that read prompts cannot show that the prompts vary."""
    steps = min(sum(run.steps for run in side) for side in (base, new))
    reads_prompts = base[0].phase in ("prefill", "mixed") and steps < HABIT
    if reads_prompts and any(change.kind == "other_shapes" for change in changes):
        for change in changes:
            change.doubt = Doubt.VARIES


def _by_owner(host: list[Change], device: list[Change]) -> list[Change]:
    """Add the changes of kernels to that of the operator which caused them."""
    causes = {
        c.pair.key.name: c for c in host if not c.is_timing and c.pair.work.kind == "operator"
    }
    owned, kept = defaultdict[str, list[Change]](list), list[Change]()
    for change in device:
        (kept if change.is_timing else owned[change.pair.key.owner]).append(change)
    for owner, changes in owned.items():
        cause = causes.get(owner)
        if cause and not cause.doubt:
            whole = cause.kind in ("new", "gone") or cause.is_resized
            cause.kernels = [c for c in changes if whole or not c.doubt]
            cause.ns += sum(c.ns for c in cause.kernels)
            cause.hidden_ns += sum(c.hidden_ns for c in cause.kernels)
            kept += [c for c in changes if not whole and c.doubt]
        else:
            kept += _swapped(changes)
    return kept


def _swapped(changes: list[Change]) -> list[Change]:
    """If some of an operator's kernels came and others went, that is one change."""
    came = [c for c in changes if c.kind in ("new", "more_calls")]
    went = [c for c in changes if c.kind in ("gone", "fewer_calls")]
    for these, those in ((came, went), (went, came)):
        by_chance = sum(abs(c.ns) for c in those if c.doubt)
        for change in these:
            if by_chance and 2 * by_chance >= abs(change.ns):
                change.doubt = Doubt.VARIES
    came, went = ([c for c in side if not c.doubt] for side in (came, went))
    if not came or not went:
        return changes
    now, was = (max(side, key=lambda change: abs(change.ns)) for side in (came, went))
    pair = now.pair._replace(base=was.pair.base)
    ns, swapped = sum(c.ns for c in came + went), {*came, *went}
    swap = Change(pair, "other_kernel", ns, now.path, f"was {was.pair.work.name}")
    swap.source, swap.kernels = now.source, came + went
    swap.hidden_ns = sum(c.hidden_ns for c in swapped)
    return [swap, *(change for change in changes if change not in swapped)]
