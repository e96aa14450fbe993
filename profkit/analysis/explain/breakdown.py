"""Tables that share out the step. Each adds up exactly."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from profkit.analysis.explain.graph import Link
from profkit.analysis.explain.owners import charge
from profkit.analysis.explain.replay import Replay
from profkit.analysis.keys import phase_names
from profkit.analysis.stages import OTHER
from profkit.enrich import device_time
from profkit.enrich.stages import stages_of
from profkit.model import intervals
from profkit.model.arrays import Array, Ints, append, objects
from profkit.model.groups import Groups, percent
from profkit.model.intervals import Intervals
from profkit.model.kinds import STAGES, Kind, Role
from profkit.model.table import Table, measured
from profkit.model.timeline import Evidence

Shares = Counter[tuple[str | None, ...]]

_DELAYS = {
    Link.LAUNCH: "(launch latency)",
    Link.STREAM: "(between kernels)",
    Link.QUEUE_FULL: "(full launch queue)",
}
_UNEXPLAINED = "(unexplained wait)"
_UNRECORDED = "(not recorded)"
_ROWS_SHOWN = 8


def breakdown(replay: Replay) -> Table:
    if not len(replay.work):
        by_stage = Shares()
        for (_, stage), time in _by_stage(replay).items():
            by_stage[stage,] += time
        return _table(replay, "breakdown", "The step, by stage", ["name"], _ranked(by_stage))
    work, left = replay.work, intervals.of(replay.windows.start, replay.windows.end)
    classes = {
        "compute": device_time.compute,
        "exposed communication": device_time.communication,
        "exposed copies": device_time.busy,
        _UNRECORDED: device_time.unrecorded,
    }
    shares = Shares()
    for name, spans in classes.items():
        rest = intervals.subtract(left, replay.on_device(spans(replay.trace.whole)))
        shares[name,], left = intervals.length(left) - intervals.length(rest), rest
    if not shares[_UNRECORDED,]:
        del shares[_UNRECORDED,]
    shares["idle",] = intervals.length(left)
    table = _table(replay, "breakdown", f"The step on gpu:{replay.device}", ["name"], shares)
    if devices := len(np.unique(work.device)) - 1:
        table.notes.append(f"This is the busiest of {devices + 1} devices.")
    return table


def idle(replay: Replay) -> Table:
    """While a device is idle, the critical path runs through what it is waiting for."""
    shares = _on_path(replay, replay.idle) if len(replay.work) else Shares()
    title = "What the idle device was waiting for"
    return _table(replay, "idle", title, ["name", "kind"], _ranked(shares))


def critical_path(replay: Replay) -> Table:
    shares = _on_path(replay, intervals.of(replay.windows.start, replay.windows.end))
    return _table(replay, "critical_path", "Critical path", ["name", "kind"], _ranked(shares))


def path_taken(replay: Replay) -> Evidence:
    """The critical path, for a timeline."""
    spans, link, work = replay.path
    on_device = spans.take(link == Link.WORK)
    streams = replay.work.events.stream[work[link == Link.WORK]]
    return Evidence(spans.take(link == Link.HOST), on_device._replace(group=streams))


def operators(replay: Replay) -> Table:
    shares = Shares() if len(replay.work) else _by_stage(replay)
    title = "The step, by operator"
    return _table(replay, "operators", title, ["name", "stage"], _ranked(shares))


def steps(replay: Replay) -> Table:
    scope, recorded = replay.scope, replay.recorded.end - replay.recorded.start
    columns = {
        "step": measured(scope.times.steps.number, scope.has_steps),
        "phase": phase_names()[scope.times.steps.phase],
        "start_ns": replay.recorded.start - replay.trace.origin,
        "recorded_ns": recorded,
        "replayed_ns": replay.unchanged_ns,
        "error_pct": percent(np.abs(replay.unchanged_ns - recorded), recorded),
        "counted": objects(replay.counted.tolist()),
    }
    return Table("steps", "Steps", columns)


def _on_path(replay: Replay, within: Intervals) -> Shares:
    trace, (spans, link, work) = replay.trace, replay.path
    owned, shares = charge(trace, replay.host_path(within)), Shares()
    _add(shares, owned.duration, (owned.name.number, owned.name.values), _kinds(owned.kind))
    time = intervals.covered(within, spans.start, spans.end)
    events = replay.work.events.take(work[link == Link.WORK])
    _add(shares, time[link == Link.WORK], (events.name, trace.names), _kinds(events.kind))
    for kind in set(Link) - {Link.HOST, Link.WORK}:
        shares[_DELAYS.get(kind, _UNEXPLAINED), None] += int(time[link == kind].sum())
    return shares


def _by_stage(replay: Replay) -> Shares:
    trace, shares = replay.trace, Shares()
    stages = stages_of(trace)
    names = [role.name.title() if role else OTHER for role in Role]
    # Stage by stage, since an event on another thread may run on past the one that it began in.
    rest, parts = replay.idle, []
    for spans in (intervals.of(*stages.of(role)[:2]) for role in STAGES):
        parts.append(intervals.intersect(rest, spans))
        rest = intervals.subtract(rest, spans)
    owned = charge(trace, *map(replay.host_path, (*parts, rest)))
    stage = stages.at(trace, owned.row, owned.spans.start)
    _add(shares, owned.duration, (owned.name.number, owned.name.values), (stage, names))
    shares[_UNEXPLAINED, OTHER] = intervals.length(replay.idle) - shares.total()
    return shares


def _kinds(kind: Ints) -> tuple[Ints, list[str | None]]:
    names: dict[Kind, str | None] = {Kind.STEP: None, Kind.FRAME: "python"}
    return kind, [names.get(kind, kind.label) for kind in Kind]


def _add(
    shares: Shares, time: Ints, *keys: tuple[Ints, Array | list[str] | list[str | None]]
) -> None:
    """Each key is a number for each time, and the text of each number."""
    groups = Groups(*(number for number, _ in keys))
    for row, total in zip(groups.example.tolist(), groups.sum(time).tolist(), strict=True):
        shares[tuple(texts[number[row]] for number, texts in keys)] += total


def _ranked(shares: Shares) -> Mapping[tuple[str | None, ...], int]:
    return dict(sorted((+shares).items(), key=lambda item: (-item[1], str(item[0]))))


def _table(
    replay: Replay,
    name: str,
    title: str,
    keys: list[str],
    shares: Mapping[tuple[str | None, ...], int],
) -> Table:
    total = np.array(list(shares.values()), np.int64)
    columns = {key: objects(texts[n] for texts in shares) for n, key in enumerate(keys)}
    # Rounding what is left of the step keeps the rows adding up, here and between tables.
    whole = intervals.length(replay.windows)
    running = np.cumsum(append(whole - total.sum(), total))
    columns["per_step_ns"] = np.diff(running // replay.count)
    columns["step_pct"] = percent(total, whole)
    return Table(name, title, columns, limit=_ROWS_SHOWN, bar="step_pct")
