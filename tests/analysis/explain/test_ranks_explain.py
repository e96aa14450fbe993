"""What the ranks' own findings are worth to the job."""

import json

import pytest
from simulated_ranks import Collective, Pause, Simulation, Work, data_parallel, pipeline

from profkit.analysis.ranks.untraced import untraced
from support import by_name, op, refusal, report, run, span, step, trace_of


def job_with(tmp_path, **extra):
    """Three ranks with a step of about 9 ms, to which `rank1=[...]` adds."""
    program = data_parallel(3, lambda rank, _: extra.get(f"rank{rank}", []))
    return Simulation(3, program, jitter=0).write(tmp_path, backend="gloo")


def findings(folder):
    return by_name(report("explain", folder)["tables"]["findings"], "cause")


def test_waiting_for_a_straggler_is_not_also_communication_or_host_work(tmp_path):
    found = findings(job_with(tmp_path, rank1=[Pause(6000)]))
    assert list(found) == ["straggler"]
    assert (found["straggler"]["rank"], found["straggler"]["saving_ns"]) == (1, 6e6)


def test_a_stragglers_pause_is_not_host_work_too_when_its_peers_have_some(tmp_path):
    found = findings(job_with(tmp_path / "one", rank0=[Pause(1500)], rank1=[Pause(9000)]))
    assert sum(one["saving_ns"] for one in found.values()) == pytest.approx(9e6, rel=0.02)
    pauses = {f"rank{n}": [Pause(9000 if n == 1 else 2000)] for n in range(3)}
    found = findings(job_with(tmp_path / "all", **pauses))
    assert [one["saving_ns"] for one in found.values()] == pytest.approx([7e6, 2e6], rel=0.02)


@pytest.mark.parametrize(("elements", "expected"), [(192, 2), (64, None)])
def test_larger_inputs_name_a_rank_whose_times_are_unsteady(tmp_path, elements, expected):
    def extra(rank, number):
        crowding = 6000 * ((rank + number) % 3)
        return [
            Work("conv", 8000 + crowding, elements) if rank == 2 else Work("conv", crowding + 9)
        ]

    found = findings(Simulation(4, data_parallel(4, extra)).write(tmp_path, backend="gloo"))
    assert found.get("straggler", {}).get("rank") == expected


def test_a_rank_that_lost_its_collectives_is_neither_late_nor_busy(tmp_path):
    program = data_parallel(3)

    def slow_network(rank, number):
        for action in program(rank, number):
            yield action._replace(transfer=4000) if isinstance(action, Collective) else action

    path = Simulation(3, slow_network).write(tmp_path, backend="gloo") / "rank1.json"
    trace = json.loads(path.read_text())
    events = sorted(trace.pop("traceEvents"), key=lambda event: event["name"].startswith("gloo"))
    text = json.dumps(trace | {"traceEvents": events})
    path.write_text(text[: text.index("gloo:")])
    found = findings(tmp_path)
    assert list(found) == ["exposed_communication"]
    assert found["exposed_communication"]["saving_ns"] == pytest.approx(8e6, rel=0.05)


def test_where_one_rank_has_no_steps_all_savings_are_of_the_recording(tmp_path):
    program = data_parallel(3, lambda rank, _: [Work("sort", 9000)] * (rank == 0))
    Simulation(3, program).write(tmp_path, backend="gloo", each=lambda rank: {"marks": rank != 1})
    # Half of each step but the first, which ends where the time that all ranks share begins.
    assert findings(tmp_path)["straggler"]["saving_pct"] == pytest.approx(50 * 5 / 6, abs=2)


def test_a_fix_on_a_rank_that_waits_saves_nothing(tmp_path):
    folder = job_with(tmp_path, rank0=[Pause(4000)], rank1=[Work("sort", 8000)])
    assert "host_work" in findings(folder / "rank0.json")
    assert "host_work" not in findings(folder)


def test_a_cause_on_every_rank_is_one_finding(tmp_path):
    found = findings(job_with(tmp_path, **{f"rank{n}": [Pause(5000)] for n in range(3)}))
    assert "straggler" not in found
    assert found["host_work"]["saving_ns"] == pytest.approx(5e6, rel=0.02)
    assert found["host_work"]["evidence"].startswith("On every rank")


def test_what_if_agrees_with_the_job_run_again(tmp_path):
    others = {"rank0": [Pause(2000)]}
    before = job_with(tmp_path / "before", rank1=[Work("sort", 8000)], **others)
    after = job_with(tmp_path / "after", **others)
    (row,) = report("explain", before, "--what-if=sort=0")["tables"]["what_if"]
    assert row["ranks"] == 1
    assert row["step_ns"] == report("summarize", after)["tables"]["ranks"][0]["step_ns"]
    assert "on any rank" in refusal("explain", before, "--what-if=absent=0")


@pytest.mark.parametrize("view", ["breakdown", "operators", "critical_path", "steps"])
def test_other_views_have_each_ranks_rows(tmp_path, view):
    rows = report("explain", job_with(tmp_path), f"--view={view}")["tables"][view]
    assert {row["rank"] for row in rows} == {0, 1, 2}


def test_every_format(tmp_path):
    folder = job_with(tmp_path, rank2=[Pause(6000)])
    for name in ("table", "csv", "markdown", "html"):
        assert "straggler" in run("explain", folder, f"--format={name}").out.lower()
    assert "Critical path" in run("explain", folder / "rank0*", "--view=critical_path").out


def test_a_pause_before_zero_grad_is_placed_by_its_neighbours():
    events = [step(0, 0, 5000), op("aten::randn", 0, 10), span("Optimizer.zero_grad#SGD", 3000, 10)]
    events += [op("aten::mm", 3020, 900), op("MmBackward0", 4000, 1000)]
    words, place, _, time = untraced(trace_of(events))
    assert words(place[time.argmax()]) == "between aten::randn and Optimizer.zero_grad#SGD"


def test_a_pipelines_waiting_is_its_bubble_and_no_transfer(tmp_path):
    folder = Simulation(4, pipeline(4), jitter=0).write(tmp_path, backend="gloo")
    questions = ("--what-if=communication=0", "--what-if=pipeline_bubble=fixed")
    tables = report("explain", folder, *questions)["tables"]
    found, (free, fixed, _) = by_name(tables["findings"], "cause"), tables["what_if"]
    # Each stage waits for three others, and sends and receives nine times in 100 µs.
    assert found["pipeline_bubble"]["most_saving_ns"] == pytest.approx(3.3e6, rel=0.2)
    assert fixed["saving_ns"] == found["pipeline_bubble"]["saving_ns"]
    assert free["saving_ns"] <= 0.9e6
