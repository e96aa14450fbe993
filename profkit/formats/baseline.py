"""Runs as a file to commit: JSON, sorted, with one name or one set of its shapes on each line.

The runs stand side by side. A value is a list with one entry a run, or a single one where all runs
agree, and `calls` is null for a run that does not have the row. A run's own lists are text.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from profkit.errors import ProfkitError
from profkit.formats.inputs import DENSE_RATIO_FROM_BYTES, Input
from profkit.model.run import Run, Share

VERSION = 2
MAX_BYTES = 2**28  # A baseline is parsed in one go, so it must fit in memory several times.
MAX_CELLS = 10**7  # Each row is unpacked once for each run, so their product is limited too.

_MARK = "profkit_baseline"
_WORK_KEYS, _LINE_KEYS = ("name", "kind", "owner"), ("path", "shapes")
_LISTS, _FIELDS = {"sizes": " ", "types": "\t", "sources": "\n"}, "\t"
Row = dict[str, Any]


def text(runs: Sequence[Run]) -> str:
    plain = [msgspec.to_builtins(msgspec.structs.replace(run, occasion=None)) for run in runs]
    work = [run.pop("work") for run in plain]
    heads = ",\n".join(f" {json.dumps(run)}" for run in plain)
    rows = ",\n".join(map(_work_text, _matched(work, _WORK_KEYS)))
    whole = f'{{"{_MARK}": {VERSION},\n"runs": [\n{heads}\n],\n"work": [\n{rows}\n]}}\n'
    if len(runs) * (rows.count("\n") + 1) > MAX_CELLS or len(whole) > MAX_BYTES:
        raise ProfkitError("the baseline would be too large to read back: save fewer runs or ranks")
    return whole


def _implied(row: Row) -> Row:
    """The values that a row need not state. They are part of the format, and never change."""
    if "name" not in row:
        plain: Row = {"path": "", "shapes": "", "size": None, "sources": ""}
        return plain | {"most": row["calls"], "cheapest_ns": row["ns"]}
    plain = {"owner": "", "path": "", "background": False, "period": 1, "strays": False}
    plain |= {"waits": 0, "paid": None, "types": "", "sizes": "", "sources": ""}
    times = dict.fromkeys(("low_ns", "mean_ns", "total_ns"), row["ns"])
    return plain | times | {"fewest": row["calls"], "most": row["calls"]}


def _stored(key: str, value: Any) -> Any:
    if key == "sources":
        value = [_FIELDS.join(map(str, source.values())) for source in value]
    if key in _LISTS:
        return _LISTS[key].join(f"{one:g}" if key == "sizes" else one for one in value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _restored(key: str, stored: Any) -> Any:
    if key not in _LISTS:
        return stored
    items = msgspec.convert(stored, str).split(_LISTS[key]) if stored else []
    if key == "sources":
        fields = (item.split(_FIELDS) for item in items)
        return [{"layer": layer, "line": line, "calls": float(n)} for layer, line, n in fields]
    return list(map(float, items)) if key == "sizes" else items


def _from_version_1(row: Row) -> Row:
    """It had figures for only the steps in which a name ran, and no sizes, waits or cycles."""
    share = msgspec.convert(row.get("share", 1), Share)
    spread = ("total_ns", *(() if row["fewest"] else ("ns", "low_ns")))
    row |= {key: round(row[key] * share) for key in spread}
    row["calls"] *= 1 if row["fewest"] else share
    return row | {"period": int(row["fewest"] == row["most"] > 0), "strays": True, "waits": None}


def _matched(by_run: list[list[Row]], keys: tuple[str, ...]) -> Iterator[list[Row | None]]:
    """Each distinct row, as each run has it."""
    indexes = [{tuple(row[key] for key in keys): row for row in rows} for rows in by_run]
    for key in sorted(set().union(*indexes)):
        yield [index.get(key) for index in indexes]


def _side_by_side(rows: list[Row | None]) -> str:
    rows = [row and {key: _stored(key, value) for key, value in row.items()} for row in rows]
    present = [row for row in rows if row]
    merged = {}
    for key, value in present[0].items():
        alike = all(row[key] == value for row in present) and (key != "calls" or all(rows))
        merged[key] = value if alike else [row and row[key] for row in rows]
    implied = _implied(merged)
    return json.dumps({k: v for k, v in merged.items() if k not in implied or v != implied[k]})


def _work_text(rows: list[Row | None]) -> str:
    lines = _matched([row.pop("lines") if row else [] for row in rows], _LINE_KEYS)
    inner = ",".join(f"\n   {_side_by_side(line)}" for line in lines)
    return f' {_side_by_side(rows)[:-1]}, "lines": [{inner}]}}'


class _Document(msgspec.Struct):
    runs: list[Row]
    work: list[Row]


def read(source: Input) -> list[Run]:
    source.ratio_from = DENSE_RATIO_FROM_BYTES
    data = source.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ProfkitError(f"the baseline is over the limit of {MAX_BYTES >> 20} MiB")
    try:
        document = json.loads(data)
        if (version := document[_MARK]) not in (1, VERSION):
            raise ProfkitError(f"a baseline of version {version!r:.20} needs a newer profkit")
        return _runs(msgspec.convert(document, _Document), version)
    except (ValueError, LookupError, TypeError, ArithmeticError, RecursionError) as error:
        cause = "it has merge conflict marks" if b"\n<<<<<<< " in data else error
        raise ProfkitError(f"the baseline is damaged ({cause}): save it again") from error


def _runs(document: _Document, version: int) -> list[Run]:
    if not document.runs:
        raise ValueError("it has no runs")
    if len(document.runs) * sum(1 + len(row["lines"]) for row in document.work) > MAX_CELLS:
        raise ProfkitError(f"the baseline is over the limit of {MAX_CELLS:,} rows times runs")
    runs = []
    for number, head in enumerate(document.runs):
        work = _of_run(document.work, number)
        work = list(map(_from_version_1, work)) if version == 1 else work
        runs.append(msgspec.convert(head | {"work": work, "occasion": None}, Run))
    return runs


def _of_run(rows: list[Row], number: int) -> list[Row]:
    def value(key: str, stored: Any) -> Any:
        if key == "lines":
            return _of_run(msgspec.convert(stored, list[Row]), number)
        return _restored(key, stored[number] if isinstance(stored, list) else stored)

    whole = (_implied(row) | row for row in rows)
    picked = ({key: value(key, stored) for key, stored in row.items()} for row in whole)
    return [row for row in picked if row["calls"] is not None]
