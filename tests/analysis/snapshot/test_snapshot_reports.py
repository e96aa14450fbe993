"""What summarize and explain say of snapshots with planted causes."""

from contextlib import suppress

import pytest
from simulated_allocator import GIB, MIB, Allocator, OutOfMemory, fragmented, saved, train

import profkit
from support import alloc, by_name, event, op, refusal, report, run, tables, write_trace


@pytest.fixture
def path_of(tmp_path):
    names = (tmp_path / f"{number}.pickle" for number in range(99))
    return lambda gpu, first=0: saved(next(names), gpu.snapshot(first))


def findings(path):
    return by_name(report("explain", path)["tables"]["findings"], "cause")


def peak(gpu):
    return max(state["allocated"] for state in gpu.states)


def words(*args, **options):
    return " ".join(run(*args, **options).out.split())


def test_a_failure_leads_the_report_although_the_final_state_is_healthy(path_of):
    gpu = fragmented()
    gpu.free(*(pair for pair in gpu.blocks() if pair[1]["state"] != "inactive"))
    gpu.empty_cache()
    path = path_of(gpu)
    assert words("summarize", path).startswith(
        "Out of memory on gpu:0: train.py:9 in main asked for 1.50 GiB (1,610,612,736 bytes), and "
        "the device had 100.00 MiB free. 400.00 MiB was allocated, of 4.00 GiB reserved. "
        "Fragmentation is to blame: the pool had 3.61 GiB free, but no piece over 924 MiB."
    )
    (owner,) = tables(path, "at_failure")["at_failure"]
    assert (owner["name"], owner["held_bytes"]) == ("train.py:8 in main", 400 * MIB)
    first = next(iter(findings(path).values()))
    assert (first["cause"], first["saving_bytes"]) == ("fragmentation", 4 * 924 * MIB)
    assert "expandable_segments:True" in first["advice"]


def test_a_full_device_is_blamed_on_its_owners(path_of):
    path = path_of(train(capacity=300 * MIB))
    assert tables(path, "failures")["failures"][0]["blame"] == "owners"
    found = findings(path)
    assert next(iter(found)) == "kept_activations"
    assert not found.keys() & {"fragmentation", "memory_leak"}


@pytest.mark.parametrize(
    ("size", "free", "blame", "cause"),
    [(90 * GIB, GIB, "request", "large_temporary"), (2 * GIB, 40 * GIB, "limit", "memory_limit")],
)
def test_a_request_or_a_limit_can_be_to_blame(path_of, size, free, blame, cause):
    gpu = train(steps=1, layers=2)
    gpu.empty_cache()
    gpu.note("oom", size, device_free=free)
    assert tables(path := path_of(gpu), "failures")["failures"][0]["blame"] == blame
    assert next(iter(findings(path))) == cause


def test_failures_that_the_program_survived_are_said_to_be(path_of):
    gpu = Allocator(capacity=GIB)
    for _ in range(20):
        with suppress(OutOfMemory):
            gpu.alloc(2 * GIB)
    gpu.alloc(MIB)
    said = words("summarize", path_of(gpu))
    assert "went on, and made 1 more allocation" in said
    assert "20 requests failed" in said


@pytest.mark.parametrize("backward", [True, False])
@pytest.mark.parametrize("first", [0, 60])
def test_a_leak_is_found_with_its_line_and_size(path_of, backward, first):
    found = findings(path_of(train(steps=6, layers=4, leak=3 * MIB, backward=backward), first))
    assert "train.py:21" in found["memory_leak"]["evidence"]
    assert found["memory_leak"]["saving_bytes"] == 5 * 3 * MIB


def test_a_leak_is_found_in_a_program_with_no_model(path_of):
    gpu = Allocator()
    for _ in range(5):
        with gpu.line(3):
            scratch = gpu.alloc(8 * MIB)
        with gpu.line(4):
            gpu.alloc(2 * MIB)
        gpu.free(scratch)
    assert "train.py:4" in findings(path_of(gpu))["memory_leak"]["evidence"]


@pytest.mark.parametrize(
    "options",
    [{}, {"backward": False}, {"views": 4}, {"leak": 9 * MIB, "queue": 4}, {"leak": 4}],
    ids=str,
)
def test_layers_views_queues_and_scalars_are_no_leak(path_of, options):
    assert "memory_leak" not in findings(path_of(train(steps=9, layers=4, **options)))


@pytest.mark.parametrize(
    ("cause", "slow", "fixed"),
    [
        ("kept_activations", {}, {"activation": 1}),
        ("large_temporary", {"spike": 500 * MIB}, {"spike": 1}),
        ("optimizer_temporaries", {"activation": 1, "foreach": True}, {"foreach": False}),
        ("kept_gradients", {"weight": 12 * MIB, "zero_early": False}, {"zero_early": True}),
    ],
)
def test_the_saving_is_what_the_fix_frees(path_of, cause, slow, fixed):
    before, after = train(**slow), train(**slow | fixed)
    saving = findings(path_of(before))[cause]["saving_bytes"]
    assert saving == pytest.approx(peak(before) - peak(after), rel=0.1)
    assert cause not in findings(path_of(after))


def test_optimizer_state_and_weights_are_told_from_gradients(path_of):
    found = findings(path_of(train(activation=1)))
    assert found.keys() == {"optimizer_state", "weights"}
    assert found["optimizer_state"]["saving_bytes"] == 24 * 4 * MIB * 3 // 4
    assert found["weights"]["saving_bytes"] == 12 * 4 * MIB // 2


def test_explain_refuses_questions_about_time(path_of):
    path = path_of(fragmented())
    assert "no work" in refusal("explain", path, "--what-if=mm=2x")
    assert "no idle view" in refusal("explain", path, "--view=idle")


def test_a_window_still_knows_the_owners_of_older_blocks(path_of):
    trace = profkit.load(path_of(train(layers=4)))
    late = trace.select(window_ns=(trace.levels["time_ns"][-3], None))
    assert "train.py:5 in main" in late.at_peak["name"]
    assert sum(late.at_peak["held_bytes"]) == late.peaks["peak_allocated_bytes"][0]
    assert late.pool["moment"] == ["end"]


def test_a_failure_with_no_history_says_how_to_record_the_owners(tmp_path):
    gpu = fragmented()
    for _, block in gpu.blocks():
        block["frames"] = []
    del gpu.history[-1]["time_us"]
    said = words("summarize", saved(tmp_path / "s", gpu.snapshot(-1)))
    assert "train.py:9" in said and "Fragmentation is to blame" in said
    assert "no history and no stacks" in said


def test_the_owners_of_an_ordinary_peak_name_their_line_and_layer(tmp_path):
    events = []
    for n in range(2):
        names = [f"nn.Module: Block_{n}", "/src/model.py(7): forward"]
        events += [
            event("python_function", name, 20 * n + k, 15 - 2 * k) for k, name in enumerate(names)
        ]
        events += [op("aten::mm", 20 * n + 3, 5), alloc(20 * n + 4, 8, 8 * (n + 1), n + 1)]
    (row,) = tables(write_trace(tmp_path / "t.json", events), "at_peak")["at_peak"]
    assert (row["name"], row["line"], row["held_bytes"]) == ("aten::mm", "model.py:7", 16)
    assert row["layer"] == "Block_*"


def test_of_many_snapshots_the_one_that_failed_is_shown(path_of, tmp_path):
    paths = [path_of(gpu) for gpu in (train(), train(capacity=300 * MIB), train(layers=2))]
    for command in ("summarize", "explain"):
        done = run(command, tmp_path)
        assert done.out == run(command, paths[1]).out
        assert "of 3 snapshots, 1 ran out of memory; this is 1.pickle" in done.err


def test_a_leak_leads_after_a_failure_although_activations_hold_more(path_of):
    found = findings(path_of(train(steps=9, leak=32 * MIB, capacity=peak(train()) + 170 * MIB)))
    assert list(found).index("memory_leak") < list(found).index("kept_activations")
    assert found["kept_activations"]["saving_bytes"] > found["memory_leak"]["saving_bytes"]


def test_a_window_without_a_state_of_the_pool_says_so(path_of):
    assert "none of them" in words("summarize", path_of(train()), "--view=pool", "--window=1us:9us")


def test_cost_says_that_a_snapshot_has_no_times(path_of):
    assert "no operators or times" in refusal("cost", path_of(train(layers=2)))


def test_a_page_gives_the_headline_once(path_of):
    page = run("summarize", path_of(train(capacity=300 * MIB)), "--format=html").out
    assert page.count("The owners are to blame") == page.count("memory snapshot of") == 1


@pytest.mark.parametrize("view", ["overview", "distributed"])
def test_a_view_of_time_says_why_it_is_empty(path_of, view):
    assert "only the allocator" in words("summarize", path_of(train(layers=2)), f"--view={view}")
