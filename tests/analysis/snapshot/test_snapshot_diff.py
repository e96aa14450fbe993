"""Snapshots compared by line, and the gate on their peaks."""

import pytest
from simulated_allocator import MIB, fragmented, saved, train

from support import alloc, op, refusal, report, run, write_trace


@pytest.fixture
def path_of(tmp_path):
    names = (tmp_path / f"{number}.pickle" for number in range(99))
    return lambda gpu, first=0: saved(next(names), gpu.snapshot(first))


def words(*args, **options):
    return " ".join(run(*args, **options).out.split())


def test_diff_names_the_line_that_grew_and_not_those_that_moved(path_of, tmp_path):
    base, new = path_of(train()), path_of(train(moved=1, activation=40 * MIB))
    (row,) = report("diff", base, new, "--fail-above-memory=5%", status=1)["tables"]["owners"]
    assert (row["name"], row["delta_bytes"]) == ("model.py:42 in forward", 12 * 8 * MIB)
    run("diff", base, new, "--fail-above-memory=100MiB")
    run("diff", new, "--budget=peak-memory=100MiB", status=1)
    run("diff", base, "--save", baseline := tmp_path / "base.json")
    assert run("diff", baseline, new).out == run("diff", base, new).out


def test_a_run_that_died_early_fails_the_gate_despite_its_lower_peak(path_of):
    base, died = path_of(train()), path_of(train(capacity=300 * MIB))
    assert "ran out of memory" in words("diff", base, died, "--fail-above-memory=5%", status=1)


def test_diff_refuses_what_it_cannot_judge(path_of, tmp_path):
    gpu = train(layers=2)
    path, state = path_of(gpu), saved(tmp_path / "state", gpu.segments)
    trace = write_trace(tmp_path / "t.json", [op("mm", 0, 9), alloc(1, 8, 8, 1, gpu=0)])
    assert "only with another" in refusal("diff", trace, path)
    assert "no times" in refusal("diff", path, path, "--fail-above=3%")
    assert "final state" in refusal("diff", path, state, "--fail-above-memory=3%")


def test_a_failure_that_the_program_survived_passes_and_a_copy_is_alike(path_of, tmp_path):
    gpu = fragmented()
    gpu.alloc(MIB)
    run("convert", path := path_of(gpu), copied := tmp_path / "copy.pb")
    assert "unchanged" in run("diff", path, copied, "--fail-above-memory=0").out


def test_no_verdict_rests_on_a_peak_that_was_not_recorded(path_of, tmp_path):
    gpu = train(steps=4)
    whole, state = path_of(gpu), saved(tmp_path / "state", gpu.segments)
    late, cut = path_of(gpu, len(gpu.states) // 3), path_of(gpu, len(gpu.states) - 6)
    for path, why in ((state, "final state"), (cut, "missed the peak")):
        assert why in refusal("diff", path, "--budget=peak-memory=80GiB")
        assert why in refusal("diff", whole, path, "--fail-above-memory=3%")
        assert why in refusal("diff", path, whole, "--fail-above-memory=3%")
        assert why in words("diff", whole, path)
        assert why in words("summarize", path)
        run("diff", path, "--budget=peak-memory=1MiB", status=1)
    run("diff", cut, "--save", baseline := tmp_path / "base.json")
    assert "missed the peak" in refusal("diff", baseline, whole, "--fail-above-memory=3%")
    run("diff", whole, late, "--fail-above-memory=3%")
