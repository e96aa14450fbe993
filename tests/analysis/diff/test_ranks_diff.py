"""Two jobs compared rank by rank."""

import pytest
from simulated_ranks import Pause, Simulation, Work, data_parallel

from profkit.formats import baseline
from support import by_name, refusal, report, run

GATE = "--fail-above=3%"


def job(folder, runs=1, size=3, backend="nccl", **extra):
    """A step of about 9 ms, to which `rank1=[...]` adds."""
    program = data_parallel(
        size, lambda rank, _: [Pause(200, "log"), *extra.get(f"rank{rank}", [])]
    )
    for number in range(runs):
        clocks = dict.fromkeys(range(size), number * 10**10)
        simulation = Simulation(size, program, jitter=0.01, seed=f"{folder.name}{number}")
        simulation.write(folder / f"run{number}", clocks=clocks, backend=backend)
    return folder


@pytest.mark.parametrize("runs", [1, 3])
def test_an_unchanged_job_passes(tmp_path, runs):
    result = report("diff", job(tmp_path / "a", runs), job(tmp_path / "b", runs), GATE)
    assert [row["passed"] for row in result["tables"]["ranks"]] == [True] * 3
    assert (result["tables"]["regressions"], result["warnings"]) == ([], [])
    assert result["tables"]["summary"][0]["new_runs"] == runs


@pytest.mark.parametrize("backend", ["nccl", "gloo"])
@pytest.mark.parametrize("runs", [1, 4])
def test_the_rank_that_changed_is_blamed_and_not_those_that_wait(tmp_path, runs, backend):
    base = job(tmp_path / "a", runs, backend=backend)
    new = job(tmp_path / "b", runs, backend=backend, rank2=[Work("sort", 3000)])
    result = report("diff", base, new, GATE, status=1)
    (row,) = result["tables"]["regressions"]
    assert (row["rank"], row["name"]) == (2, "aten::sort")
    assert row["delta_ns"] == pytest.approx(3e6, rel=0.05)
    ranks = by_name(result["tables"]["ranks"], "rank")
    assert ranks[0]["delta_exposed_ns"] == pytest.approx(3e6, rel=0.05)
    assert "this is rank 2" in result["headline"][1]


def test_a_baseline_of_a_job_gives_the_verdict_of_its_traces(tmp_path):
    base, new = job(tmp_path / "a", 2), job(tmp_path / "b", 2, rank1=[Work("sort", 3000)])
    assert "3 ranks" in run("diff", base, "--save", tmp_path / "base.json").err
    expected = report("diff", base, new, GATE, status=1)
    assert report("diff", tmp_path / "base.json", new, GATE, status=1) == expected
    report("diff", tmp_path / "base.json", new / "run0/rank0.json", GATE, status=2)  # it only waits
    report("diff", tmp_path / "base.json", new / "run0/rank1.json", GATE, status=1)


def test_budgets_hold_on_every_rank(tmp_path):
    new = job(tmp_path, rank1=[Work("sort", 100)] * 3)
    (row,) = report("diff", new, "--budget=calls:aten::sort=2", status=1)["tables"]["gates"]
    assert (row["rank"], row["value"]) == (1, 3)
    report("diff", new, "--budget=calls:aten::sort=3", "--budget=step=20ms")
    report("diff", new, new, "--budget=step=5ms", status=1)
    assert "matches nothing" in refusal("diff", new, "--budget=calls:absent=1")


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_text("")])
def test_no_gate_passes_without_a_rank(tmp_path, damage):
    base, new = job(tmp_path / "a"), job(tmp_path / "b")
    damage(new / "run0/rank1.json")
    result = report("diff", base, new, GATE, status=2)
    assert result["headline"][0].startswith("No verdict: the new side has no rank 1")
    assert result["tables"]["summary"][0]["passed"] is False
    assert {row["rank"] for row in report("diff", base, new)["tables"]["ranks"]} == {0, 2}


def test_no_baseline_is_saved_without_a_rank_or_over_one(tmp_path):
    ranks = job(tmp_path) / "run0"
    assert "--force" in refusal("diff", ranks, "--save", ranks / "rank0.json")
    assert "never overwritten" in refusal(
        "diff", ranks, ranks, "-o", ranks / "rank0.json", "--force"
    )
    (ranks / "rank1.json").write_text("")
    run("diff", ranks, "--save", tmp_path / "base.json", status=2)
    assert not (tmp_path / "base.json").exists()


def test_no_baseline_is_saved_that_could_not_be_read(tmp_path, monkeypatch):
    monkeypatch.setattr(baseline, "MAX_CELLS", 9)
    assert "too large" in refusal("diff", job(tmp_path / "a"), "--save", tmp_path / "base.json")
    assert not (tmp_path / "base.json").exists()


def test_jobs_of_different_sizes_compare_their_common_ranks(tmp_path):
    small, large = job(tmp_path / "a", size=2), job(tmp_path / "b", size=4)
    for sides in ((small, large), (large, small)):
        result = report("diff", *sides, GATE)
        assert len(result["tables"]["ranks"]) == 2
        assert "other_world_size" in [one["code"] for one in result["warnings"]]


def test_every_format(tmp_path):
    base, new = job(tmp_path / "a"), job(tmp_path / "b", rank2=[Work("sort", 3000)])
    for name in ("table", "csv", "markdown", "html"):
        assert "sort" in run("diff", base, new, f"--format={name}").out


def test_one_rank_against_a_job(tmp_path):
    folder = job(tmp_path / "a")
    result = report("diff", folder / "run0/rank1.json", folder, GATE)
    assert result["headline"][1] == "Only rank 1 is on both sides."


def test_a_merged_timeline_is_no_side(tmp_path):
    run("convert", job(tmp_path / "a"), tmp_path / "merged.json")
    assert "folder of its ranks" in refusal("diff", tmp_path / "merged.json", "--budget=step=1s")
