"""A comparison as tables: whole for machines, and short enough for a screen or a comment."""

import math
from collections.abc import Sequence
from statistics import median

from profkit.analysis.diff.budgets import Check, PeakChange
from profkit.analysis.diff.change import Change, Doubt
from profkit.analysis.diff.compare import Comparison
from profkit.enrich.names import PROSE_WIDTH, clip
from profkit.model.run import SEPARATOR, Run, step_ns
from profkit.model.table import Row, Table
from profkit.model.units import counted, size_text, time_text

REMAINDER = "(remainder)"
PROVEN = "Proven changes, per step"
_KEYS = ("name", "kind", "on", "base_calls", "new_calls", "delta_ns", "delta_pct", "proven")
_MACHINE_KEYS: tuple[str, ...] = (*_KEYS, "doubt", "p_value", "base_ns", "new_ns", "path", "detail")
_MACHINE_KEYS += ("hidden_ns", "unseen_ns", "layer", "line")
_SHOWN = ("name", "kind", "base_calls", "new_calls", "delta_ns")
# By default people see only these shares of the step, and only as many rows as fit a screen.
_LEAST_PROVEN, _LEAST_UNPROVEN = 0.001, 0.01
_LEAST_CATEGORY = 0.02  # of the time of all categories
_PROVEN_ROWS, _UNPROVEN_ROWS, _FOLDED_ROWS = 6, 4, 10


def row(change: Change, step: int) -> Row:
    work, base, new = change.pair.work, change.pair.base, change.pair.new
    parts = [change] * (change.kind != "other_kernel") + change.kernels
    base_ns = sum(part.pair.base.ns for part in parts) + max(-change.between_ns, 0)
    new_ns = sum(part.pair.new.ns for part in parts) + max(change.between_ns, 0)
    of_kernels = sum(part.ns + part.hidden_ns for part in change.kernels)
    whole = change.ns + change.hidden_ns + change.unseen_ns
    on_device = work.on_device or 2 * abs(of_kernels) > abs(whole)
    return {
        "name": work.name,
        "kind": change.kind,
        "on": "device" if on_device else "host",
        "base_calls": round(float(base.calls), 2),
        "new_calls": round(float(new.calls), 2),
        "delta_ns": int(change.ns),
        "delta_pct": 100 * change.ns / max(step, 1),
        "proven": not change.doubt,
        "doubt": change.doubt.value[0] if change.doubt else None,
        "p_value": change.p_value,
        "base_ns": round(base_ns),
        "new_ns": round(new_ns),
        "hidden_ns": round(change.hidden_ns),
        "unseen_ns": round(change.unseen_ns),
        "path": SEPARATOR.join(filter(None, (change.path, work.owner))) or None,
        "layer": change.source[0] or None,
        "line": change.source[1] or None,
        "detail": change.detail or None,
    }


def _remainder(comparison: Comparison, listed: Sequence[Change]) -> Row:
    before = step_ns(comparison.base)
    ns = step_ns(comparison.new) - before - int(sum(change.ns for change in listed))
    return {"name": REMAINDER, "delta_ns": ns, "delta_pct": 100 * ns / max(before, 1)}


def for_machines(
    comparison: Comparison, changes: list[Change], top: int | None, failed: bool
) -> list[Table]:
    step = step_ns(comparison.base)
    listed = _largest(changes, top or None)
    rows = [*(row(change, step) for change in listed), _remainder(comparison, listed)]
    worse = blamed(comparison) if failed else []
    return [
        Table.of_rows("changes", "Changes", _MACHINE_KEYS, rows, remainders=1, limit=None),
        Table.of_rows("regressions", "Regressions", _MACHINE_KEYS, worse[: top or None]),
    ]


def blamed(comparison: Comparison) -> list[Row]:
    step = step_ns(comparison.base)
    return [
        row(change, step) for change in comparison.changes if change.ns > 0 and not change.doubt
    ]


def _largest(changes: list[Change], count: int | None) -> list[Change]:
    """The `count` largest changes. Those that are proven come first."""
    return sorted(
        changes, key=lambda c: (bool(c.doubt), -abs(c.ns), -abs(c.hidden_ns + c.unseen_ns))
    )[:count]


def for_people(
    comparison: Comparison, changes: list[Change], top: int | None, folds: bool
) -> list[Table]:
    """A page `folds` long tables itself, so it gets every row, the largest first."""
    step = step_ns(comparison.base)

    def chosen(these: list[Change], least: float, count: int) -> list[Change]:
        if folds:
            return sorted(_largest(these, top or None), key=lambda change: -abs(change.ns))
        if top is not None:
            return _largest(these, top or None)
        notable = [c for c in these if abs(c.ns) >= least * step or _unpaid(c, step)]
        return _largest(notable, count)

    def table(name: str, title: str, these: list[Change], extra: list[Row]) -> Table:
        rows = [_readable(change, step) for change in these] + extra
        keys = (*_SHOWN, "doubt" if extra else "delta_pct", "evidence")
        limit = _FOLDED_ROWS if folds else None
        options = {"shown": keys, "remainders": len(extra), "limit": limit}
        return Table.of_rows(name, title, (*keys, "on"), rows, **options)

    counting = [change for change in changes if not change.doubt]
    proven = chosen(counting, _LEAST_PROVEN, _PROVEN_ROWS)
    unproven = chosen([c for c in changes if c.doubt], _LEAST_UNPROVEN, _UNPROVEN_ROWS)
    first = table("changes", PROVEN, proven, [])
    if hidden := set(counting) - set(proven):
        count, total = counted(len(hidden), "smaller change"), signed(sum(c.ns for c in hidden))
        first.notes = [f"The remainder holds {count} ({total}); --top 0 shows all."]
    rest = _remainder(comparison, proven + unproven)
    if not unproven and not rest["delta_ns"]:
        return [first]
    second = table("unproven", "Unproven, per step", unproven, [rest])
    doubts = {change.doubt for change in unproven}
    second.notes = [f"{d.value[0].capitalize()}: {d.value[1]}" for d in Doubt if d in doubts]
    return [first, second]


def _unpaid(change: Change, step: int) -> list[str]:
    """The large parts of a proven change that do not count, in words."""
    parts = {
        "hidden behind other work": change.hidden_ns,
        "that the step's time does not show": change.unseen_ns,
    }
    least = math.inf if change.doubt else _LEAST_UNPROVEN * step
    return [f"{signed(ns)} {why}" for why, ns in parts.items() if abs(ns) >= least]


def _readable(change: Change, step: int) -> Row:
    full = row(change, step)
    path, detail = full["path"], full["detail"]
    path = path and clip(path, PROSE_WIDTH, tail=PROSE_WIDTH)  # the innermost ranges say most
    detail = detail and clip(detail, 2 * PROSE_WIDTH, tail=0)  # it has the old and the new inputs
    moved = "on the device" * (full["on"] == "device")
    place = " at ".join(filter(None, change.source))
    place = "layer " * change.source[0][:1].isdigit() + place  # A Sequential numbers its layers.
    parts = (
        place,
        path and f"in {path}",
        moved,
        *_unpaid(change, step),
        None if detail == "[]" else detail,
    )
    evidence = "; ".join(filter(None, parts))
    return full | {"kind": full["kind"].replace("_", " "), "evidence": evidence or None}


def signed(nanos: float) -> str:
    return "+" * (nanos > 0) + time_text(nanos)


def categories(base: Sequence[Run], new: Sequence[Run], is_short: bool) -> Table:
    """They can be compared where no name matches, as across devices."""
    sides = [[run.categories for run in runs if run.categories is not None] for runs in (base, new)]
    rows: list[Row] = []
    for name in {name for side in sides for one in side for name in one} if all(sides) else ():
        before, after = (round(median(one.get(name, 0) for one in side)) for side in sides)
        rows.append({"name": name, "base_ns": before, "new_ns": after, "delta_ns": after - before})
    rows.sort(key=lambda one: (-abs(one["delta_ns"]), one["name"]))
    if is_short:
        least = _LEAST_CATEGORY * sum(one["base_ns"] for one in rows)
        rows = [one for one in rows if abs(one["delta_ns"]) > least]
    what = "Operator" if base[0].idle_ns is None else "Device"
    keys = ("name", "base_ns", "new_ns", "delta_ns")
    return Table.of_rows("categories", f"{what} time by category, per step", keys, rows, limit=None)


def memory(changes: list[PeakChange]) -> Table:
    rows = [c._asdict() | {"delta_bytes": c.new_bytes - c.base_bytes} for c in changes]
    keys = ("place", "base_bytes", "new_bytes", "delta_bytes", "proven_bytes")
    return Table.of_rows("peaks", "Peak memory", keys, rows, limit=None)


def amount(value: float, unit: str) -> str:
    if unit in ("ns", "bytes"):
        return time_text(value) if unit == "ns" else size_text(value)
    return f"{value:.1f}%" if unit == "pct" else f"{value:,.10g}"


def gates(checks: list[Check], for_people: bool) -> Table:
    rows = [
        check._asdict() | {"passed": None if check.is_open else check.passed} for check in checks
    ]
    keys = ["name", "value", "limit", "passed"]
    keys += ["rank"] * any(check.rank is not None for check in checks)
    if for_people:
        for one, check in zip(rows, checks, strict=True):
            one |= {key: amount(getattr(check, key), check.unit) for key in ("value", "limit")}
    return Table.of_rows("gates", "Gates", keys + ["unit"] * (not for_people), rows, limit=None)
