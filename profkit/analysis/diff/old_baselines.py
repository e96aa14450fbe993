"""Compare with a baseline of profkit 0.1, which read some traces differently.

A baseline cannot be read again, so the other side is brought into the form that it has.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs

from profkit.analysis.diff.change import Change, Doubt
from profkit.analysis.diff.reduce import reduce
from profkit.enrich.launches import around_launch
from profkit.model.kinds import ITERATIONS, Kind, Role, among
from profkit.model.notices import Notices
from profkit.model.run import UNTRACED, Run, Work
from profkit.model.trace import Trace

# Version 0.1 took all that an MTIA or Ascend device wrote for host events. These are not work.
_NOT_WORK = frozenset(
    {"event_wait", "event_record", "synchronize"}
    | {"Computing", "Free", "Communication", "Communication(Not Overlapped)"}
)
_MTIA_COPY = "dma_request"

LACKS = (
    "The baseline is of version 1, so larger inputs that vary, cycles, new waits and categories "
    "are not compared. Save it again to have them."
)


def is_old(runs: Sequence[Run]) -> bool:
    return not any(run.own_work_only for run in runs)


def lacks_sizes(runs: Sequence[Run]) -> bool:
    """Whether some come from a file of version 1."""
    return not all(run.pace for run in runs)


def reduce_alike(trace: Trace, drawn: bool = False) -> list[Run]:
    """Version 0.1 gave work to the event around its launch, and knew no steps of servers."""
    trace = replace(trace, device=replace(trace.device, owner=around_launch(trace)))
    host, is_iteration = trace.host, among(trace.host.role, ITERATIONS)
    if trace.phase or not is_iteration.any():
        return [reduce(trace, drawn)]
    kind = np.where(is_iteration & host.is_a(Kind.STEP), np.int8(Kind.RANGE), host.kind)
    role = np.where(is_iteration, np.int8(Role.NONE), host.role)
    run = reduce(replace(trace, host=replace(host, kind=kind, role=role), part=None), drawn)
    return [structs.replace(run, phases_ignored=True)]


def alike(
    base: Sequence[Run], new: Sequence[Run], warnings: Notices
) -> tuple[Sequence[Run], Sequence[Run]]:
    """The two sides with only what means the same in both. The warnings say what that lacks."""
    if lacks_sizes([*base, *new]):
        base, new = ([structs.replace(run, pace=None) for run in side] for side in (base, new))
    if any(run.phases_ignored for run in (*base, *new)):
        warnings.add(
            "old_baseline",
            "the baseline is from profkit 0.1, so prefill and decode steps are compared together; "
            "save it again to compare one phase",
        )
    if _lacks_device(base, new) or _lacks_device(new, base):
        warnings.add(
            "old_baseline",
            "the baseline is from profkit 0.1, so the device's work is compared as if it ran on "
            "the host; save it again to compare kernels",
        )
        return list(map(_on_host, base)), list(map(_on_host, new))
    return base, new


def _lacks_device(old: Sequence[Run], other: Sequence[Run]) -> bool:
    """Whether the old side has the other's kernels as ranges."""
    if not is_old(old) or any(run.idle_ns is not None for run in old):
        return False
    ranges = {work.name for run in old for work in run.work if work.kind == "range"}
    return any(work.on_device and work.name in ranges for run in other for work in run.work)


def _on_host(run: Run) -> Run:
    # The untraced time of the old side leaves out the time in which the device worked.
    kept = [work for work in run.work if work.name != UNTRACED and work.name not in _NOT_WORK]
    work = [_as_range(one) if one.on_device else one for one in kept]
    return structs.replace(run, work=work, devices=[], idle_ns=None, lost_pct=0)


def _as_range(work: Work) -> Work:
    name = _MTIA_COPY if work.name.startswith(_MTIA_COPY) else work.name
    lines = [structs.replace(line, path="", shapes="") for line in work.lines]
    return structs.replace(work, name=name, kind="range", owner="", path="", paid=None, lines=lines)


def doubt_foreign_time(changes: list[Change], base: Sequence[Run], new: Sequence[Run]) -> None:
    """An old baseline can hold time that is not the step's own, and losing that is no saving.

    Only its first step can, so a median over more than two steps is free of it.
    """
    if not is_old(base) or is_old(new) or all(run.steps > 2 for run in base):
        return
    for change in changes:
        work = change.pair.work
        if change.ns < 0 and (work.name == UNTRACED or (work.on_device and not work.owner)):
            change.doubt = Doubt.OLD_BASELINE
