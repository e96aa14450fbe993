import csv
import json

import numpy as np
import pytest

from profkit.model.arrays import MISSING, objects
from profkit.model.table import Report, Table
from profkit.render import machine

COLUMNS = {
    "name": objects(['a, "b"', "=1+1", "\x9bé\n", None, "null"]),
    "total_ns": np.array([MISSING, -1, 0, 2**63 - 1, MISSING + 1]),
    "strided": np.arange(10, dtype=np.int32)[::2],
    "total_pct": np.array([np.nan, np.inf, 0.1, 1e-9, 1e22]),
    "counted": np.array([True, False, True, True, False]),
    "mixed": objects([1, True, 1.0, "1", [1, 2]]),
}


@pytest.fixture(autouse=True, params=[1, 2, 100])
def rows_at_a_time(request, monkeypatch):
    monkeypatch.setattr(machine, "_ROWS_AT_A_TIME", request.param)


def test_json_is_what_the_standard_library_makes_of_the_rows():
    table = Table("t", "T", COLUMNS)
    text = "\n".join(machine.json_lines(Report([table, Table("empty", "E", {"a": objects([])})])))
    assert text.isascii()
    assert json.dumps(json.loads(text)["tables"]) == json.dumps({"t": list(table), "empty": []})
    assert sum(line.startswith('  {"name"') for line in text.split("\n")) == len(table)


def test_csv_reads_back_with_no_formula_or_control_code():
    lines = "\n".join(machine.csv_lines(Table("t", "T", COLUMNS))).split("\n")
    name, total, _, share, counted, mixed = zip(*list(csv.reader(lines))[1:], strict=True)
    assert name == ('a, "b"', "'=1+1", r"\x9bé\n", "", "null")
    assert total == ("", "-1", "0", str(2**63 - 1), str(MISSING + 1))
    assert [text and float(text) for text in share] == ["", "", 0.1, 1e-9, 1e22]
    assert (counted[:2], mixed) == (("True", "False"), ("1", "True", "1.0", "1", "[1, 2]"))
