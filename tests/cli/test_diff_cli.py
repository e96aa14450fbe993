"""`profkit diff` as people and CI run it."""

import gzip
import itertools
import shutil

import pytest
from loops import MODEL, Op, Range, folder, loop

from support import SAMPLES, SHARED, refusal, report, run, run_process, write_trace

SLOWER = (*MODEL, Range("metrics", 10, (Op("aten::sort", 800),)))


@pytest.fixture(autouse=True)
def sides(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_trace("base.json", loop((*MODEL, Range("metrics", 10))))
    write_trace("new.json", loop(SLOWER))


def test_the_first_screen():
    lines = run("diff", "base.json", "new.json", "--fail-above", "3%", status=1).out.splitlines()
    assert lines[0].startswith("FAIL: proven changes come to +800 µs (+8.0%) a step")
    assert lines[1] == "Step: 10.0 ms → 10.8 ms, +800 µs (+8.0%)."
    row = next(n for n, line in enumerate(lines) if line.startswith("aten::sort"))
    assert lines[row].split() == ["aten::sort", "new", "0", "1", "+800", "µs", "+8.0"]
    assert lines[row + 1] == "    in metrics; [32,64] float"


@pytest.mark.parametrize(
    ("gate", "status", "verdict"),
    [
        ((), 0, "Slower"),
        (("--fail-above", "0.5ms"), 1, "FAIL"),
        (("--fail-above", "0.8ms"), 0, "PASS"),
        (("--fail-above", "10%"), 0, "PASS"),
        (("--fail-above", "3%", "--filter", "nothing", "--top", "1"), 1, "FAIL"),
    ],
)
def test_exit_status_and_regressions(gate, status, verdict):
    result = report("diff", "base.json", "new.json", *gate, status=status)
    assert result["headline"][0].startswith(verdict)
    assert bool(result["tables"]["regressions"]) == (verdict != "PASS")


def test_an_improvement_is_shown():
    out = run("diff", "new.json", "base.json").out
    assert out.startswith("Faster")
    assert "gone" in out


def test_many_long_changes_stay_short_in_every_form_for_people():
    added = [
        Op(f"op_{chr(97 + n % 26)}{chr(97 + n // 26)}" * 60, 90, (9,) * 99) for n in range(200)
    ]
    write_trace("many.json", loop((*MODEL, Range("r|" * 300, 5, added)), steps=2))
    table = run("diff", "base.json", "many.json").out.splitlines()
    assert len(table) < 45
    assert max(map(len, table)) <= 80
    assert len(run("diff", "base.json", "many.json", "--format", "markdown").out) < 5000
    assert run("diff", "base.json", "many.json", "--format", "csv").out.count("\n") > 200
    assert added[-1].name[:20] in run("diff", "base.json", "many.json", "--format", "html").out
    cut = report("diff", "base.json", "many.json", "--top", "3")["tables"]
    assert len(cut["changes"]) == 4
    assert sum(row["delta_ns"] for row in cut["changes"]) == cut["summary"][0]["delta_ns"]


def test_a_failure_is_said_also_when_the_report_goes_to_a_file(tmp_path):
    done = run("diff", "base.json", "new.json", "--fail-above=3%", "-o", "out.md", status=1)
    assert "FAIL" in done.err
    assert "aten::sort" in (tmp_path / "out.md").read_text()


def test_a_folder_is_repeated_runs(tmp_path):
    runs = folder(tmp_path / "runs", MODEL, 3)
    (runs / "notes.txt").write_text("not a trace")
    run("diff", runs, "--save", runs / "baseline.json")
    assert report("diff", runs, "base.json")["tables"]["summary"][0]["base_runs"] == 3
    assert report("diff", runs / "run[01].json", runs)["tables"]["summary"][0]["base_runs"] == 2
    assert "never overwritten" in refusal(
        "diff", runs, "base.json", "-o", runs / "run0.json", "--force"
    )
    (runs / "run1.json").write_text("")
    assert "run1.json: the file is empty" in refusal("diff", runs, "base.json")


def test_ranks_are_not_taken_for_repeated_runs(tmp_path):
    (tmp_path / "ranks").mkdir()
    for rank in range(2):
        write_trace(f"ranks/{rank}.json", loop(MODEL), distributedInfo={"rank": rank})
    assert [row["rank"] for row in report("diff", "ranks", "ranks")["tables"]["ranks"]] == [0, 1]


def test_a_difference_in_setup_is_said():
    write_trace("plain.json", loop(SLOWER, shapes=False), distributedInfo={"rank": 1})
    result = report("diff", "new.json", "plain.json", "--fail-above", "0")
    assert [warning["code"] for warning in result["warnings"]] == ["other_options", "other_rank"]
    assert "--strict" in run("diff", "new.json", "plain.json", "--strict", status=2).err


def test_a_trace_that_is_cut_short_is_refused(tmp_path):
    whole = (tmp_path / "new.json").read_bytes()
    for cut in (whole[: len(whole) // 2], gzip.compress(whole)[:-40]):
        (tmp_path / "cut.json").write_bytes(cut)
        assert "cannot be judged" in run("diff", "base.json", "cut.json", status=2).err


def test_bad_input(tmp_path):
    (tmp_path / "empty").mkdir()
    write_trace("none.json", [])
    assert "no trace" in refusal("diff", "base.json", "empty")
    assert "missing.json" in refusal("diff", "base.json", "missing.json")
    assert "none.json" in run("diff", "base.json", "none.json", status=2).err
    assert "different profilers" in refusal(
        "diff", "base.json", SAMPLES / "cnn_p331.pb", "--fail-above=3%"
    )
    assert "No verdict" in run("diff", "base.json", SAMPLES / "cnn_p331.pb", status=2).out


@pytest.mark.parametrize(
    "words",
    [
        "base.json",
        "base.json --fail-above 3%",
        "base.json new.json --fail-above 3",
        "base.json new.json --fail-above nan%",
        "base.json new.json --save b.json",
        "- -",
    ],
)
def test_bad_usage(words):
    assert "error: " in run("diff", *words.split(), status=2).err.lower()


def test_a_baseline_from_a_pipe():
    saved = run("diff", "base.json", "--save", "-").out.encode()
    run_process("diff", "-", "new.json", "--fail-above=3%", stdin=saved, status=1)


@pytest.mark.shared
@pytest.mark.parametrize(
    "files",
    [
        [f"paddle/cnn_p{release}.pb" for release in (232, 242, 331)],
        ["paddle/cnn_p331.pb", "paddle/cnn_p331.json.gz"],
        ["paddle/transformer_p262.pb", "paddle/transformer_p331.pb"],
        ["kineto/resnet50_workers4.json.gz", "kineto/resnet50_workers4_again.json.gz"],
    ],
)
def test_real_runs_of_one_program_pass(files):
    for base, new in itertools.permutations(files, 2):
        run("diff", SHARED / base, SHARED / new, "--fail-above=3%")


@pytest.mark.shared
def test_a_release_whose_one_run_is_three_times_as_slow_gets_no_verdict():
    slow, quick = (SHARED / f"paddle/static_p{release}.pb" for release in (232, 331))
    assert "No verdict" in run("diff", quick, slow, "--fail-above=3%", status=2).out
    run("diff", slow, quick, "--fail-above=3%")


@pytest.mark.shared
def test_a_real_stall_is_caught_from_a_baseline():
    shutil.copytree(SHARED / "repeats/cpu/same", "same")
    run("diff", "same", "--save", "saved.json")
    result = report(
        "diff", "saved.json", SHARED / "repeats/cpu/stalled", "--fail-above=3%", status=1
    )
    assert [row["name"] for row in result["tables"]["regressions"]] == ["metrics"]
