"""All changes between two sides. No time is counted under two of them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from profkit.analysis.diff import match, old_baselines, setup, timing
from profkit.analysis.diff.change import Change, Doubt
from profkit.analysis.diff.match import Key, Pair
from profkit.analysis.diff.work import varying_change, work_change
from profkit.model.notices import Notices
from profkit.model.run import SEPARATOR, UNTRACED, Run

_MOST_RANGES_CHECKED = 300  # each is compared with every other, so only the largest are


@dataclass
class Comparison:
    base: Sequence[Run]
    new: Sequence[Run]
    changes: list[Change]
    """The largest increase first. Their times are whole nanoseconds."""
    warnings: Notices
    obstacle: str | None
    """Why no gate can be judged from these two sides."""

    @property
    def proven_ns(self) -> int:
        return int(sum(change.ns for change in self.changes if not change.doubt))


def step_ns(runs: Sequence[Run]) -> int:
    return round(median(run.step_ns for run in runs))


def compare(base: Sequence[Run], new: Sequence[Run]) -> Comparison:
    given, warnings = (base, new), Notices()
    base, new = old_baselines.alike(base, new, warnings)
    warnings.extend(setup.differences(base, new))
    pairs = match.pairs(base, new)
    host, device = (
        _changes([pair for pair in pairs if pair.key.on_device == on_device], step_ns(base))
        for on_device in (False, True)
    )
    _doubt_moved_ranges(host)
    device = _by_owner(host, device)
    for code, changes in (("other_options", host), ("other_device", device)):
        for change in changes if code in warnings else ():
            if change.is_timing or change.pair.key.on_device:
                change.doubt = Doubt.SETUP
    old_baselines.doubt_foreign_time(host + device, base, new)
    _hide_behind_device(host, base, new)
    for change in host + device:
        # An operator's time on the host and its kernels' time pass side by side.
        change.ns = round(change.device_ns if abs(change.device_ns) > abs(change.ns) else change.ns)
    changes = [change for change in host + device if change.ns or not change.is_timing]
    changes.sort(key=lambda change: -change.ns)
    return Comparison(*given, changes, warnings, setup.obstacle(base, new, pairs))


def _changes(pairs: list[Pair], step: int) -> list[Change]:
    """For each name, the change in its calls or inputs, and the rest of its change in time."""
    machine, changes, timed = timing.Machine(pairs), [], []
    for pair in pairs:
        work = work_change(pair, machine.speed)
        if not work and (varying := varying_change(pair)):
            changes.append(varying)
            timed += [varying] if varying.kind == "other_shapes" else []
            continue
        changes += [work] if work else []
        if pair.base.fewest and pair.new.fewest and not (work and _replaces_all(pair)):
            changes.append(_rest(pair, work.ns if work else 0))
            timed += [] if pair.base.varies or pair.new.varies else [changes[-1]]
    timed = [change for change in timed if timing.is_tested(change, step)]
    for change in timed:
        doubt = timing.doubt_in(change, machine, len(timed))
        # Work that varies counts only where repeated runs have shown what that does to its time.
        if change.is_timing or (not doubt and timing.is_repeated(change.pair)):
            change.doubt = doubt
    return changes


def _rest(pair: Pair, charged: float) -> Change:
    ns = pair.new.ns - pair.base.ns - charged
    doubt = Doubt.NOISE if timing.is_repeated(pair) else Doubt.FEW_RUNS
    return Change(pair, "slower" if ns > 0 else "faster", ns, _slowed_path(pair, ns), doubt=doubt)


def _replaces_all(pair: Pair) -> bool:
    before, after = ({line.shapes for line in side.lines} for side in (pair.base, pair.new))
    return not before & after


def _slowed_path(pair: Pair, ns: float) -> str:
    """The ranges under which most of the time moved."""
    moved = defaultdict[str, float](float)
    for sign, side in ((-1, pair.base), (1, pair.new)):
        for line in side.lines:
            moved[line.path] += sign * line.ns
    return max(moved, key=lambda path: moved[path] * ns, default=pair.work.path)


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


def _by_owner(host: list[Change], device: list[Change]) -> list[Change]:
    """Add the changes of kernels to that of the operator which caused them."""
    causes = {c.pair.key: c for c in host if not c.is_timing and c.pair.work.kind == "operator"}
    owned, kept = defaultdict[str, list[Change]](list), list[Change]()
    for change in device:
        (kept if change.is_timing else owned[change.pair.key.owner]).append(change)
    for owner, changes in owned.items():
        cause = causes.get(Key(False, owner))
        if cause and not cause.doubt:
            whole = cause.kind in ("new", "gone")
            cause.device_ns = sum(c.ns for c in changes if whole or not c.doubt)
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
    return [swap, *(change for change in changes if change not in swapped)]


def _hide_behind_device(host: list[Change], base: Sequence[Run], new: Sequence[Run]) -> None:
    """Host time can lengthen a step only by as much as it leaves the device idle."""
    if any(run.idle_ns is None for run in (*base, *new)):
        return
    for proven in (True, False):
        changes = [change for change in host if proven == (not change.doubt)]
        net = sum(change.ns for change in changes)
        idle = median(run.idle_ns or 0 for run in (new if net > 0 else base))
        if abs(net) > idle:
            for change in changes:
                change.ns *= idle / abs(net)
