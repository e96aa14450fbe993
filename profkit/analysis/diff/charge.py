"""Charge each change what the step pays for it."""

from collections.abc import Sequence
from statistics import median

from msgspec.structs import replace

from profkit.analysis.diff.change import Change, proven_ns
from profkit.analysis.diff.match import Pair, Side
from profkit.analysis.diff.sources import gained
from profkit.model.run import SEPARATOR, UNTRACED, Run, step_ns

_BETWEEN_CALLS_NS = 5000  # Python and the profiler seldom take longer to make a call.


def time_between_calls(changes: list[Change]) -> None:
    """Many small calls cost less inside than between them, which is the time of their range."""
    ranges = {
        c.pair.work.name: c for c in changes if c.is_timing and c.pair.work.kind != "operator"
    }
    for change in changes:
        calls = change.pair.new.calls - change.pair.base.calls
        around = ranges.get(change.path.rpartition(SEPARATOR)[2] or UNTRACED)
        if around and not change.doubt and not change.is_timing and change.ns * calls > 0:
            change.between_ns = median((0, around.ns, calls * _BETWEEN_CALLS_NS))
            change.ns += change.between_ns
            around.ns -= change.between_ns


def by_critical_path(changes: list[Change]) -> None:
    """On the side that has the extra time, only some of it may be on the critical path."""
    for change in changes:
        change.pay(_paid_share(change.pair.new if change.ns > 0 else change.pair.base))


def _paid_share(side: Side) -> float:
    shares = [work.paid for work in side.present if work.paid is not None]
    return median(shares) if shares else 1


def with_shares(run: Run) -> Run:
    """Work that was not replayed has the share of all work on the host, or on the device."""
    if run.idle_ns is None:
        return run
    shares = {}
    for on_device, paid in ((False, run.idle_ns), (True, run.step_ns - run.idle_ns)):
        spent = sum(work.ns for work in run.work if work.on_device == on_device)
        shares[on_device] = min(max(paid, 0) / max(spent, 1), 1)
    work = [replace(w, paid=shares[w.on_device]) if w.paid is None else w for w in run.work]
    return replace(run, work=work)


def less_displaced(
    changes: list[Change], pairs: list[Pair], base: Sequence[Run], new: Sequence[Run]
) -> None:
    """Work that joins the critical path can push other work off it, and the other way round."""
    joined = sum(
        min(pair.base.ns, pair.new.ns) * (_paid_share(pair.new) - _paid_share(pair.base))
        for pair in pairs
    )
    net = proven_ns(changes)
    unpaid = median((0, net, net - (step_ns(new) - step_ns(base))))
    is_replayed = all(run.pace for run in (*base, *new))
    for change, part in shared_out(changes, median((0, -joined, unpaid)) if is_replayed else 0):
        change.pay(1 - part)


def beyond_idle(changes: list[Change], base: Sequence[Run], new: Sequence[Run]) -> None:
    """A host that waits in an unrecorded way seems to hide the device. It cannot hide more work
    than the base's step had room for."""
    busy = median(run.step_ns - (run.idle_ns or 0) for run in new)
    paid = median(sum(w.ns * (w.paid or 0) for w in run.work if w.on_device) for run in new)
    hidden = [c for c in changes if not c.doubt and c.hidden_ns > 0]
    hidden = [c for c in hidden if c.pair.key.on_device or c.kernels]
    missing = busy - median(run.step_ns for run in base) - proven_ns(changes)
    if hidden and missing > 0 and 2 * paid < busy:
        share = min(missing / sum(change.hidden_ns for change in hidden), 1)
        for change in hidden:
            change.ns += share * change.hidden_ns
            change.hidden_ns *= 1 - share


def shared_out(changes: list[Change], ns: float) -> list[tuple[Change, float]]:
    """The proven changes that have the sign of `ns`, and the share of each that adds up to it."""
    these = [change for change in changes if not change.doubt and change.ns * ns > 0]
    total = proven_ns(these)
    return [(change, ns / total) for change in these]


def waits(pairs: list[Pair], changes: list[Change], host_speed: float) -> list[Change]:
    """New waits for the device are charged the idle time that they cause."""
    gains = [(pair, gain) for pair in pairs if (gain := _extra_waits(pair))]
    if not gains:
        return []
    base, new = pairs[0].base.of, pairs[0].new.of
    before, after = (median(run.stalled_ns for run in side) for side in (base, new))
    stalled = after / max(host_speed, 1) - before * min(host_speed, 1)
    # The time of new host work is idle time too, but it has rows of its own.
    idle = _idle_ns(new) - _idle_ns(base)
    idle -= sum(
        change.ns - sum(kernel.ns for kernel in change.kernels)
        for change in changes
        if not change.doubt and not change.pair.key.on_device
    )
    ns = median((0, stalled, idle))
    total = sum(gain for _, gain in gains if gain * ns > 0)
    return [
        Change(
            pair._replace(base=_as_waits(pair.base), new=_as_waits(pair.new)),
            "more_waits" if gain > 0 else "fewer_waits",
            ns * gain / total,
            pair.work.path,
            "the device idles after each wait",
            source=gained(pair.work.sources, ()),
        )
        for pair, gain in gains
        if gain * ns > 0
    ]


def _idle_ns(runs: Sequence[Run]) -> float:
    return median(run.idle_ns or 0 for run in runs)


def _extra_waits(pair: Pair) -> float:
    before, after = pair.base.each("waits"), pair.new.each("waits")
    if not all(run.pace for run in (*pair.base.of, *pair.new.of)):
        return 0
    return max(min(after) - max(before), 0) or min(max(after) - min(before), 0)


def _as_waits(side: Side) -> Side:
    """Its calls are the waits, and its time is all the idle time that waits cause."""
    runs = [
        work and replace(work, calls=work.waits or 0, ns=run.stalled_ns)
        for work, run in zip(side.runs, side.of, strict=True)
    ]
    return Side(runs, side.of, side.with_shapes, side.with_cycles)
