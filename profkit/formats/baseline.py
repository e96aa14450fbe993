"""Runs as a file to commit: JSON, sorted, with one name or one set of its shapes on each line.

The runs stand side by side. A value is a list with one entry a run, or a single one where all runs
agree, and `calls` is null for a run that does not have the row.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from profkit.errors import ProfkitError
from profkit.formats.inputs import DENSE_RATIO_FROM_BYTES, Input
from profkit.model.run import Run

VERSION = 1
MAX_BYTES = 2**28  # A baseline is parsed in one go, so it must fit in memory several times.
MAX_CELLS = 10**7  # Each row is unpacked once for each run, so their product is limited too.

_MARK = "profkit_baseline"
_WORK_KEYS, _LINE_KEYS = ("name", "kind", "owner"), ("path", "shapes")
Row = dict[str, Any]


def text(runs: Sequence[Run]) -> str:
    plain = [msgspec.to_builtins(run) for run in runs]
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
        return {"path": "", "shapes": "", "cheapest_ns": row["ns"]}
    plain = {"owner": "", "path": "", "background": False, "share": 1.0, "period": 1}
    times = dict.fromkeys(("low_ns", "mean_ns", "total_ns"), row["ns"])
    return plain | times | {"fewest": row["calls"], "most": row["calls"]}


def _matched(by_run: list[list[Row]], keys: tuple[str, ...]) -> Iterator[list[Row | None]]:
    """Each distinct row, as each run has it."""
    indexes = [{tuple(row[key] for key in keys): row for row in rows} for rows in by_run]
    for key in sorted(set().union(*indexes)):
        yield [index.get(key) for index in indexes]


def _side_by_side(rows: list[Row | None]) -> str:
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
        if (version := document[_MARK]) != VERSION:
            raise ProfkitError(f"a baseline of version {version!r:.20} needs a newer profkit")
        return _runs(msgspec.convert(document, _Document))
    except (ValueError, LookupError, TypeError, RecursionError, msgspec.ValidationError) as error:
        cause = "it has merge conflict marks" if b"\n<<<<<<< " in data else error
        raise ProfkitError(f"the baseline is damaged ({cause}): save it again") from error


def _runs(document: _Document) -> list[Run]:
    if not document.runs:
        raise ValueError("it has no runs")
    if len(document.runs) * sum(1 + len(row["lines"]) for row in document.work) > MAX_CELLS:
        raise ProfkitError(f"the baseline is over the limit of {MAX_CELLS:,} rows times runs")
    return [
        msgspec.convert(head | {"work": _of_run(document.work, number)}, Run)
        for number, head in enumerate(document.runs)
    ]


def _of_run(rows: list[Row], number: int) -> list[Row]:
    def value(key: str, stored: Any) -> Any:
        if key == "lines":
            return _of_run(msgspec.convert(stored, list[Row]), number)
        return stored[number] if isinstance(stored, list) else stored

    whole = (_implied(row) | row for row in rows)
    picked = ({key: value(key, stored) for key, stored in row.items()} for row in whole)
    return [row for row in picked if row["calls"] is not None]
