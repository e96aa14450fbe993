"""Collectives matched across ranks, and the straggler, on jobs whose truth is known."""

import gzip
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from simulated_ranks import (
    Collective,
    Pause,
    Simulation,
    Work,
    data_parallel,
    pipeline,
    tensor_and_data_parallel,
)

from profkit.analysis.ranks import tables as job_tables
from profkit.analysis.ranks.aligned import AlignedRanks
from profkit.analysis.ranks.collectives import collectives
from profkit.analysis.ranks.digest import digest
from profkit.analysis.ranks.lateness import over_peers
from support import (
    SAMPLES,
    SHARED,
    by_name,
    event,
    kernel,
    launch,
    op,
    report,
    run,
    span,
    step,
    trace_of,
)

BACKENDS = ("nccl", "rccl", "gloo")
ALL_VIEWS = [f"--view={name}" for name in ("ranks", "collectives", "matches", "straggler")]


def analysed(job, ranks=None, each=lambda rank: {}, change=lambda rank, events: events, **options):
    digests = {
        rank: digest(trace_of(change(rank, job.events(rank, **options | each(rank)))))
        for rank in ranks or range(job.size)
    }
    return job_tables.Analysis(AlignedRanks(digests, job.size))


def only(late_rank, *actions, when=lambda number: True):
    return lambda rank, number: actions if rank == late_rank and when(number) else ()


def named(analysis):
    return [one.rank for one in analysis.stragglers]


def assert_true_waits(analysis, job):
    waits = analysis.ranks()["wait_ns"]
    assert waits == pytest.approx([job.waits[r] * 1000 / job.steps for r in range(job.size)], abs=1)


@pytest.mark.parametrize("backend", BACKENDS)
def test_waiting_is_told_from_transfer(backend):
    job = Simulation(4, data_parallel(4, only(2, Pause(3000))))
    analysis = analysed(job, backend=backend)
    assert_true_waits(analysis, job)
    assert analysis.ranks()["transfer_ns"] == pytest.approx([200_000] * 4, abs=1)
    assert named(analysis) == [2]
    assert analysis.verdicts[0].saving_ns == pytest.approx(3e6, rel=0.05)
    assert "untraced time between aten::mm and aten::relu" in analysis.verdicts[0].evidence


@settings(max_examples=25)
@given(st.data())
def test_waits_are_right_in_any_groups(data):
    size = data.draw(st.integers(2, 5))
    groups = st.sets(st.integers(0, size - 1), min_size=2).map(sorted).map(tuple)
    names = st.sampled_from(["all_reduce", "all_gather", "all_to_all", "barrier", "broadcast"])
    calls = data.draw(
        st.lists(st.builds(Collective, names, groups, st.just(8), st.integers(10, 500)), max_size=5)
    )

    def program(rank, number):
        for call in (*calls, Collective("all_reduce", tuple(range(size)))):
            yield from [Work("mm", 1000), call] * (rank in call.ranks)

    job = Simulation(size, program, steps=4, jitter=0.9, seed=data.draw(st.integers(0, 99)))
    assert_true_waits(analysed(job), job)


@pytest.mark.parametrize(
    ("name", "size", "factor"),
    [
        ("all_reduce", 4000, 1.5),
        ("all_gather", 16000, 0.75),
        ("reduce_scatter", 4000, 0.75),
        ("all_to_all", 4000, 0.75),
        ("broadcast", 4000, 1),
        ("reduce", 4000, 1),
    ],
)
@pytest.mark.parametrize("backend", ["nccl", "gloo"])
def test_bus_bandwidth_is_that_of_nccl_tests(name, size, factor, backend):
    job = Simulation(4, lambda *_: [Work("mm", 900), Collective(name, (0, 1, 2, 3))], 2, jitter=0.5)
    (row,) = collectives(analysed(job, backend=backend).job)
    assert (row["name"], row["size_bytes"], row["ranks"], row["calls"]) == (name, size, 4, 2)
    assert row["algorithm_gbps"] == pytest.approx(size / 100_000)
    assert row["bus_gbps"] == pytest.approx(factor * size / 100_000)


def test_no_bus_bandwidth_for_a_group_of_unknown_size(tmp_path):
    folder = Simulation(4, tensor_and_data_parallel(4, 2)).write(tmp_path, backend="gloo")
    result = report("summarize", folder)
    assert [row["bus_gbps"] for row in result["tables"]["collectives"]] == [None]
    assert "process group" in result["notes"]["collectives"][-1]


@pytest.mark.parametrize("options", [{}, {"named": False}, {"backend": "gloo"}, {"marks": False}])
@pytest.mark.parametrize("late", [0, 5])
def test_a_rank_that_waited_in_another_collective_is_not_blamed(options, late):
    job = Simulation(8, tensor_and_data_parallel(8, 2, only(late, Work("sort", 4000))))
    analysis = analysed(job, **options)
    assert named(analysis) == [late]
    assert "sort" in analysis.verdicts[0].evidence


@pytest.mark.parametrize("late", [None, 5])
def test_tensor_data_and_pipeline_parallel_together(late):
    def program(rank, number):
        stage, pair = rank // 4, rank - rank % 2
        for _ in range(3):
            yield from [Collective("recv", (rank - 4, rank))] * (stage > 0)
            yield Work("mm", 3000 if rank == late else 2000)
            yield Collective("all_reduce", (pair, pair + 1))
            yield from [Collective("send", (rank, rank + 4))] * (stage < 2)
        yield Collective("all_reduce", (4 * stage + rank % 2, 4 * stage + rank % 2 + 2), 5000)

    job = Simulation(12, program, jitter=0.05)
    analysis = analysed(job)
    assert_true_waits(analysis, job)
    assert named(analysis) == [late] * bool(late)


def test_nobody_is_blamed_for_a_straggler_that_has_no_trace():
    job = Simulation(4, tensor_and_data_parallel(4, 2, only(3, Pause(4000))))
    analysis = analysed(job, ranks=[0, 1, 2])
    assert not named(analysis)
    assert "among the ranks that have a trace" in analysis.no_straggler()


@pytest.mark.parametrize("options", [{}, {"named": False}, {"backend": "gloo"}])
def test_the_slow_stage_of_a_pipeline(options):
    job = Simulation(4, pipeline(4, slow=2))
    analysis = analysed(job, **options)
    assert_true_waits(analysis, job)
    assert named(analysis) == [2] or options.get("backend") == "gloo"  # there: the same work
    assert not named(analysed(Simulation(4, pipeline(4)), **options))


@pytest.mark.parametrize("marks", [True, False])
@pytest.mark.parametrize("renumber", [False, True])
def test_recordings_that_start_at_different_steps(marks, renumber):
    job = Simulation(3, data_parallel(3, only(1, Pause(3000))), steps=10, jitter=0.1)

    def each(rank):
        return {"kept": range(rank, 8 + rank), "renumber": -rank * renumber}

    analysis = analysed(job, each=each, marks=marks)
    assert named(analysis) == [1]
    assert [clock.offset for clock in analysis.job.clocks] == [
        1000 * (next(one[2] for one in job.done[rank] if one[0] == rank) - 1000)
        for rank in range(3)
    ]
    assert sorted(analysis.job.collectives.sizes) == [1] * 4 + [2] * 4 + [3] * 12
    assert ("steps_differ" in analysis.job.doubts()) == (marks and renumber)


def test_steps_that_are_all_alike_match_by_number():
    job = Simulation(2, data_parallel(2), jitter=0)
    analysis = analysed(job, each=lambda rank: {"kept": range(rank * 2, 6)})
    assert [clock.step_shift for clock in analysis.job.clocks] == [0, 0]
    assert analysis.job.matched.sum() == 16


@pytest.mark.parametrize("marks", [True, False])
def test_lost_kernels_do_not_shift_later_matches(marks):
    def program(rank, number):
        return [Work("mm", 1000), Collective("all_reduce", (0, 1))] * 5

    def lose(rank, events):
        kernels = [one for one in events if one["name"].startswith("ncclDev")]
        return [one for one in events if one not in kernels[3 + 4 * rank :: 11]]

    job = analysed(Simulation(2, program, jitter=0.3), change=lose, marks=marks).job
    ends = job.collectives.max(job.calls.end)[job.collectives.of_row]
    assert (ends == job.calls.end).all()
    assert job.matched.sum() == 2 * (30 - 6)


def test_a_rank_whose_collectives_are_lost_is_no_straggler():
    def lose(rank, events):
        late = [one for one in events if one["name"].startswith("ncclDev")][2:]
        return [one for one in events if rank or one not in late]

    slow_link = Collective("all_reduce", (0, 1, 2), transfer=5000)
    job = Simulation(3, lambda *_: [Work("mm", 1000), slow_link])
    assert not named(analysed(job, change=lose))


def test_gloo_threads_may_start_calls_out_of_order():
    def rank(first, second):
        calls = [
            span("gloo:all_reduce", start, end - start, tid=tid, **sized)
            for tid, (start, end) in enumerate((first, second), 2)
            for sized in [{"Input Dims": [[tid]], "Input type": ["float"]}]
        ]
        return digest(trace_of([step(1, 0, 1000), op("aten::mm", 0, 100), *calls]))

    job = AlignedRanks({0: rank((100, 700), (110, 900)), 1: rank((620, 700), (600, 900))})
    rows = by_name(collectives(job), "size_bytes")
    assert (rows[8]["transfer_ns"], rows[12]["transfer_ns"]) == (80_000, 300_000)


@pytest.mark.parametrize("source", ["simulated", "recorded"])
def test_shifting_a_clock_changes_no_result(tmp_path, source):
    if source == "simulated":
        Simulation(4, tensor_and_data_parallel(4, 2, only(1, Pause(2000)))).write(tmp_path)
    for path in (SAMPLES / "late_rank").iterdir() if source == "recorded" else ():
        (tmp_path / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
    before = run("summarize", tmp_path, "--format=json", *ALL_VIEWS).out
    explained = run("explain", tmp_path, "--format=json").out
    for path, seconds in zip(sorted(tmp_path.iterdir()), (-7, 3600), strict=False):
        trace = json.loads(path.read_text(), parse_float=str)
        trace["baseTimeNanoseconds"] += seconds * 10**9 + 123
        path.write_text(json.dumps(trace))
    assert run("summarize", tmp_path, "--format=json", *ALL_VIEWS).out == before
    assert run("explain", tmp_path, "--format=json").out == explained


def test_a_drifting_clock_keeps_its_matches():
    def drift(rank, events):
        return [e | {k: round(e[k] * (1 + 4e-5 * rank), 3) for k in ("ts", "dur")} for e in events]

    call = Collective("all_reduce", (0, 1), transfer=5)
    job = Simulation(2, lambda *_: [Pause(10**6), *[Work("mm", 10), call] * 8], steps=8, jitter=0)
    assert analysed(job, change=drift).job.matched.all()


@pytest.mark.parametrize(
    ("backend", "actions", "words"),
    [
        ("gloo", [Pause(3000, "save")], "untraced time in save"),
        ("gloo", [Work("sort", 3000)], "aten::sort (which they do not run)"),
        ("gloo", [Work("relu", 1000)] * 3, "aten::relu (4 calls against 1)"),
        ("nccl", [Work("sort", 3000)], "the kernel sort"),
    ],
)
def test_what_the_straggler_did(backend, actions, words):
    (verdict,) = analysed(
        Simulation(3, data_parallel(3, only(1, *actions))), backend=backend
    ).verdicts
    assert verdict.rank == 1
    assert words in verdict.evidence


def test_untraced_time_is_given_its_python_call():
    job = Simulation(2, data_parallel(2, only(1, Pause(3000))))

    def with_stacks(rank, events):
        pauses = [one[2:] for one in job.done[rank] if one[1] == Pause(3000)]
        for start, end in pauses:
            events.append(event("python_function", "log.py(7): flush", start, end - start))
            events.append(event("python_function", "<built-in function len>", start, 1000))
        return events

    (verdict,) = analysed(job, change=with_stacks, backend="gloo").verdicts
    assert "(in log.py(7): flush)" in verdict.evidence


def test_untraced_time_is_given_its_sampled_line():
    job = Simulation(2, data_parallel(2, only(1, Pause(30_000))))

    def sampled(rank, events):
        starts = [one[2] for one in job.done[rank] if one[1] == Pause(30_000)]
        category = "sampled line,profkit:frame"
        return events + [event(category, "log.py(8): flush", ts + 9000, 0) for ts in starts]

    (verdict,) = analysed(job, change=sampled, backend="gloo").verdicts
    assert "(at log.py:8)" in verdict.evidence
    assert "with_stack" not in verdict.advice


def slowed(program, ranks, factor, inputs=1):
    def change(rank, number):
        for action in program(rank, number):
            if rank in ranks and isinstance(action, Work):
                action = Work(action.name, action.time * factor, action.elements * inputs)
            yield action

    return change


def test_waiting_that_computation_hides_is_no_saving():
    """Buckets go out while the backward pass goes on, and the host runs far ahead."""

    def rank(delay):
        events = []
        for number in range(5):
            begin, link = 30_000 * number + 1000, 100 * number
            events += [step(number, 1000 * number, 1000), launch(link + 50, 1000 * number + 1)]
            events += [kernel("extra", link + 50, begin, delay)] * bool(delay)
            for bucket in range(4):
                ready, done = begin + delay + 5000 * (bucket + 1), begin + 9500 + 5000 * bucket
                start = max(ready, done - 5000 if bucket else 0)
                events += [launch(link + n, 1000 * number + 10 + n) for n in (bucket, bucket + 10)]
                events.append(kernel("grad", link + bucket, ready - 5000, 5000))
                events.append(
                    kernel("ncclAllReduce", link + bucket + 10, start, done - start, 0, 9)
                )
        return digest(trace_of(events))

    analysis = job_tables.Analysis(AlignedRanks({0: rank(0), 1: rank(4000)}))
    assert analysis.ranks()["wait_ns"] == [16e6, 0]
    assert [(one.rank, one.saving_ns) for one in analysis.verdicts] == [(1, 4e6)]


def test_a_slow_device():
    (verdict,) = analysed(Simulation(4, slowed(data_parallel(4), [3], 1.1))).verdicts
    assert (verdict.rank, "all kernels" in verdict.evidence) == (3, True)
    assert "temperature" in verdict.advice


def test_one_operator_that_stalls_on_the_same_inputs():
    def extra(rank, number):
        return [Work("lookup", 3000 if rank == 2 else 100)]

    (verdict,) = analysed(Simulation(3, data_parallel(3, extra)), backend="gloo").verdicts
    assert (verdict.rank, "aten::lookup" in verdict.evidence) == (2, True)


def test_a_larger_batch():
    job = Simulation(2, slowed(data_parallel(2), [0], 2, inputs=2))
    (verdict,) = analysed(job, backend="gloo").verdicts
    assert (verdict.rank, "2.0 times the input" in verdict.evidence) == (0, True)


def test_half_the_ranks_late_for_one_reason_are_one_finding():
    (verdict,) = analysed(Simulation(8, slowed(data_parallel(8), range(4, 8), 1.3))).verdicts
    assert verdict.rank >= 4
    assert "late in the same way" in verdict.evidence


def test_a_rank_that_is_late_now_and_then():
    extra = only(0, Pause(20_000, "checkpoint"), when=lambda number: number % 4 == 3)
    (verdict,) = analysed(Simulation(3, data_parallel(3, extra), steps=12)).verdicts
    assert verdict.saving_ns == pytest.approx(5e6, rel=0.05)
    assert "late in 3 of 12 steps" in verdict.evidence
    assert "checkpoint" in verdict.evidence


@pytest.mark.parametrize("backend", ["nccl", "gloo"])
@pytest.mark.parametrize("steps", [2, 3, 5, 12])
def test_noise_names_no_straggler(backend, steps):
    jitter = 0.6 if backend == "gloo" else 0.05
    for seed in range(6):
        job = Simulation(2 + seed % 3, data_parallel(2 + seed % 3), steps, jitter, seed)
        assert not named(analysed(job, backend=backend)), seed


@pytest.mark.parametrize("marks", [True, False])
@pytest.mark.parametrize("steps", [1, 4])
def test_a_profiler_that_started_late_is_no_straggler(marks, steps):
    def program(rank, number):
        yield from [Pause(50_000)] * (rank == 1 and number == 0)
        yield from data_parallel(3)(rank, number)

    def start_late(rank, events):
        first = next(one for one in events if one["name"] == "load")
        if marks:
            events[0] |= {"ts": first["ts"], "dur": events[0]["dur"] - first["ts"] + 1000}
        return events

    assert not named(analysed(Simulation(3, program, steps), change=start_late, marks=marks))


def test_collectives_without_their_kernels_tell_nothing():
    def host_only(rank, events):
        return [one for one in events if one["cat"] != "kernel"]

    analysis = analysed(Simulation(2, data_parallel(2, only(1, Pause(3000)))), change=host_only)
    assert analysis.ranks()["wait_ns"] == [None, None]
    assert "record the GPU too" in analysis.no_straggler()


@given(st.lists(st.none() | st.integers(0, 5), min_size=1, max_size=7))
def test_over_peers_against_a_plain_median(column):
    values = np.array(column, float)
    for row, found in enumerate(over_peers(values[:, None])[:, 0]):
        others = [value for n, value in enumerate(column) if n != row and value is not None]
        expected = values[row] - np.median(others) if others else np.nan
        assert found == pytest.approx(expected, nan_ok=True)


def test_the_recorded_samples():
    (late,) = (
        r
        for r in report("explain", SAMPLES / "late_rank")["tables"]["findings"]
        if r["cause"] == "straggler"
    )
    assert late["rank"] == 1
    assert late["saving_ns"] == pytest.approx(40e6, rel=0.1)
    assert "40.2 ms more a step on untraced time between forward and backward" in late["evidence"]
    assert "No straggler" in run("summarize", SAMPLES / "balanced_ranks").out


@pytest.mark.shared
def test_a_real_nccl_job():
    result = report("summarize", SHARED / "param/dlrm_8rank", *ALL_VIEWS)["tables"]
    assert [row["last_rank"] for row in result["matches"]] == [7, 7, 7, 7, 7, 5, 5, 4]
    assert [row["transfer_ns"] // 1000 for row in result["matches"]] == [
        10,
        8,
        7,
        7,
        86,
        10,
        20,
        69,
    ]
    assert result["straggler"][0]["rank"] == 7


@pytest.mark.shared
def test_real_traces_with_half_their_kernels_left_out():
    rows = report("summarize", SHARED / "hta/sampled_2rank", "--view=matches")["tables"]["matches"]
    assert sum(row["ranks_seen"] == 2 for row in rows) == 6
