"""The baseline file."""

import gzip
import json

import pytest
from loops import GPU_MODEL, MODEL, Alloc, Op, Range, Sync, folder, loop

from support import ROOT, refusal, report, run, write_trace

VERSION_1 = ROOT / "tests" / "data" / "version_1" / "baseline.json"
VERSION_2 = ROOT / "tests" / "data" / "version_2" / "baseline.json"


def program(number):
    """What the fixtures were saved from, in three runs with a noise of 0.2."""
    logging = [Range("log", 300)] * (number % 3 == 0)
    return Range("forward", 10, GPU_MODEL), Alloc(2**20), *logging, Sync()


def slower(number):
    return *program(number), Op("aten::sort", 900)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_baseline_gives_the_same_report_as_its_traces(tmp_path):
    base = folder(tmp_path / "base", program, 3, noise=0.2)
    write_trace(base / "odd.json", loop(slower, steps=5))  # a run with rows that the others lack
    new = folder(tmp_path / "new", slower, 3, 9, noise=0.2)
    for side in (base, new):
        run("diff", side, "--save", f"{side.name}.json")
    direct = report("diff", base, new)
    assert report("diff", "base.json", new) == report("diff", "base.json", "new.json") == direct
    assert run("diff", "base.json", "--save", "-").out == (tmp_path / "base.json").read_text()


@pytest.mark.parametrize("saved", [VERSION_1, VERSION_2])
def test_a_released_baseline_still_gates(tmp_path, saved):
    gate = "--fail-above=3%", "--fail-above-memory=0"
    out = run("diff", saved, folder(tmp_path / "same", program, 3, 5, noise=0.2), *gate).out
    assert ("of version 1" in out) == (saved == VERSION_1)
    result = report("diff", saved, folder(tmp_path / "new", slower), *gate, status=1)
    assert [row["name"] for row in result["tables"]["regressions"]] == ["aten::sort"]


def test_a_change_touches_few_lines():
    before, after = (
        run("diff", write_trace("t.json", loop(steps)), "--save", "-").out.splitlines()
        for steps in (MODEL, (*MODEL, Op("aten::cat", 900)))
    )
    assert len(set(before) - set(after)) == 1  # the run's own line
    assert len(after) == len(before) + 2


def test_no_host_name_or_home_path_is_kept():
    private = [
        "/home/alice/work/train.py(12): main",
        r"C:\Users\alice\work\train.py(12): step",
        "load /Users/alice/data/part.bin",
        "GET http://alice-pc:8000/batch",
    ]
    trace = write_trace(
        "alice-pc_1.json",
        loop([Range(name, 900, MODEL[:1]) for name in private]),
        host_name="alice-pc",
        traceName="/home/alice/t.json",
    )
    saved = run("diff", trace, "--save", "-").out
    assert "train.py(12): main" in saved
    shown = run("diff", write_trace("t.json", loop(MODEL)), trace, "--format=json").out
    assert "alice" not in saved + shown


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
        lambda text: json.dumps(json.loads(text), indent=4, sort_keys=True).encode(),
    ],
)
def test_a_baseline_as_tools_save_it_again(tmp_path, resave):
    (tmp_path / "again.json").write_bytes(resave(VERSION_1.read_text()))
    assert run("diff", "again.json", "--save", "-").out == run("diff", VERSION_1, "--save", "-").out


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:900], "damaged"),
        (lambda text: text.replace(": 1,", ": 3,", 1), "needs a newer profkit"),
        (lambda text: text.replace("\n {", "\n<<<<<<< HEAD\n {", 1), "merge conflict"),
        (lambda text: text.replace('"steps": 8', '"steps": 0'), "damaged"),
        (lambda text: text.replace('"calls": 1,', '"calls": [1],'), "damaged"),
        (lambda text: text.replace('"lines": [', '"lines": [3, ', 1), "damaged"),
        (lambda text: '{"profkit_baseline": 1, "runs": [], "work": []}', "no runs"),
    ],
)
def test_a_damaged_baseline_is_refused(tmp_path, damage, cause):
    (tmp_path / "bad.json").write_text(damage(VERSION_1.read_text()))
    assert cause in refusal("diff", "bad.json", VERSION_1)


def test_saving_replaces_only_a_baseline(tmp_path):
    for name in ("a.json", "b.json"):
        write_trace(name, loop(MODEL))
    assert "--force" in refusal("diff", "--save", "a.json", "b.json")
    assert "never overwritten" in refusal("diff", "a.json", "--save", "a.json")
    for _ in range(2):
        run("diff", "a.json", "--save", "baseline.json")
    assert (tmp_path / "a.json").read_text() == (tmp_path / "b.json").read_text()
