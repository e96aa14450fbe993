"""What the step pays for a change, and what its own time says of the verdict."""

import pytest
from loops import (
    GPU_MODEL,
    MODEL,
    Op,
    Range,
    Sync,
    blamed,
    changed,
    doubts,
    gated,
    in_turn,
    judged,
    loop,
    runs,
)

import profkit
from profkit.analysis.diff.reduce import reduce
from profkit.analysis.diff.report import Listing, against_base
from profkit.analysis.diff.sources import gained
from profkit.enrich.frames import SAMPLE
from profkit.model.limits import Gates
from profkit.model.run import Source
from support import (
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
    write_trace,
)

GPU = (*GPU_MODEL, Sync())
BASE, GPU_BASE = runs(MODEL), runs(GPU)
GATE = "--fail-above=3%"


@pytest.mark.parametrize("name", ["aten::lerp_", "aten::mm"])
@pytest.mark.parametrize("time", [3000, 9000, 12_000])
def test_a_kernel_on_a_side_stream_costs_what_sticks_out(name, time):
    aside = Op(name, 5, (8, 8), ((name[6:] + "_kernel", time),), stream=9)
    tables = judged(GPU_BASE, runs((aside, *GPU)))
    first, summary = tables["changes"][0], tables["summary"][0]
    assert summary["proven_ns"] == pytest.approx(summary["delta_ns"], abs=30_000)
    assert summary["passed"] == (time < 10_000)
    assert first["delta_ns"] + first["hidden_ns"] == pytest.approx(1000 * time, 0.01)


def test_a_kernel_behind_a_slow_host_costs_only_its_launch():
    slow = (*GPU_MODEL, Range("python", 30_000))
    extra = Op("aten::sort", 20, kernels=(("sort", 5000),))
    assert judged(runs(slow), runs((extra, *slow)))["summary"][0]["proven_ns"] <= 20_000


def test_a_new_wait_is_charged_the_idle_device():
    hosts = [one._replace(time=400) for one in GPU_MODEL]
    base = runs((*hosts, Sync()))
    new = runs([item for one in hosts for item in (one, Sync())])
    assert blamed(base, new)[0] == ("aten::item", "more_waits", pytest.approx(2000, 0.02))
    assert judged(new, base)["changes"][0]["kind"] == "fewer_waits"
    assert blamed(base, runs((*hosts, Sync(), Sync()))) == []


def test_a_wait_inside_an_old_call_counts_too():
    def program(copy):
        return runs((*GPU_MODEL, copy, Range("load", 3000), GPU_MODEL[1], Sync()))

    waiting = program(Sync("aten::copy_"))
    assert blamed(program(Op("aten::copy_", 5)), waiting)[0][:2] == ("aten::copy_", "more_waits")


# The whole step


def throttled(one):
    return one._replace(kernels=tuple((name, 1.3 * time) for name, time in one.kernels))


QUICK, SLOW = ({"program": MODEL, "noise": 0.1, "speed": speed} for speed in (1, 1.8))


def test_a_rise_in_all_work_fails_if_the_sides_took_turns():
    base, new = in_turn(QUICK, SLOW)
    assert gated(base, new).verdict == "fail"
    assert blamed(base, new)[0][:2] == ("aten::mm", "slower")
    assert gated(base, new, "100%").verdict == gated(new, base).verdict == "pass"


@pytest.mark.parametrize(
    "sides",
    [
        lambda: in_turn(QUICK, SLOW, machines=("a", "b")),
        lambda: [runs(MODEL, 3), runs(MODEL, 3, speed=1.8, start=10**9)],
        lambda: [BASE, runs(MODEL, speed=2.2)],
        lambda: [GPU_BASE, runs((*map(throttled, GPU_MODEL), Sync()))],
    ],
)
def test_otherwise_it_cannot_be_judged(sides):
    result = gated(*sides())
    assert result.verdict == "undecided"
    assert "in turn on one machine" in result.headline[-1]
    tables = {table.name: list(table) for table in result.tables}
    assert (tables["gates"][0]["passed"], tables["summary"][0]["passed"]) == (None, False)


def test_a_rise_from_larger_draws_is_not_failed():
    def lengths(*sizes):
        def program(number):
            size = sizes[number % len(sizes)]
            return [one._replace(time=one.time * size / 9, shapes=(size, 64)) for one in MODEL]

        return {"program": program}

    result = gated(*in_turn(lengths(9, 5, 20, 6, 7, 4, 12, 8), lengths(6, 30, 9, 40, 25, 7, 35, 5)))
    assert result.verdict == "undecided"
    assert "same seed" in result.headline[-1]


@pytest.mark.parametrize(("base", "gate"), [(GPU, ()), (MODEL, (GATE,))])
def test_no_verdict_has_no_proven_changes(tmp_path, base, gate):
    base = write_trace(tmp_path / "a.json", loop(base))
    new = write_trace(tmp_path / "b.json", loop((*MODEL, Op("aten::sort", 90)), speed=3))
    out = run("diff", base, new, *gate, status=2).out
    assert out.startswith("No verdict")
    assert "Proven" not in out


def test_a_step_that_got_much_faster_never_fails():
    base = runs((*MODEL, Range("load", 90_000)))
    new = runs((*MODEL, Range("load", 10), Op("aten::sort", 5000)))
    assert gated(base, new).verdict == "pass"
    assert doubts(base, new)["aten::sort"] == "step fell"


def test_no_saving_is_larger_than_the_fall_of_the_step_and_the_largest_comes_first():
    base = runs((*MODEL, Op("aten::sort", 1000), Op("aten::topk", 3000), Range("r", 10)))
    tables = judged(base, runs((*MODEL, Range("r", 2010))))
    assert tables["summary"][0]["proven_ns"] == tables["summary"][0]["delta_ns"] == -2_000_000
    assert [row["name"] for row in tables["changes"][:2]] == ["aten::topk", "aten::sort"]


# Across devices, releases and edits


def test_categories_match_where_no_name_does():
    def device(attention, call, time):
        work = Op(attention[:4], 20, kernels=((attention, time),))
        events = loop((work, *GPU))
        events += [launch(-1, e["ts"] + e["dur"] - 50, 9, call) for e in events if "#" in e["name"]]
        return [reduce(trace_of(events))]

    base = device("flash_fwd_kernel", "cudaDeviceSynchronize", 300)
    tables = judged(base, device("attn_fwd", "hipDeviceSynchronize", 800), None)
    first = {"name": "attention", "base_ns": 300_000, "new_ns": 800_000, "delta_ns": 500_000}
    assert tables["categories"][0] == first
    assert not [row for row in tables["changes"] if "Synchronize" in row["name"]]


def test_a_change_names_its_layer_and_line_and_a_moved_line_is_none():
    def program(first_line, *more):
        events = loop((*MODEL, *more))
        calls = [e for e in events if e["cat"] == "cpu_op"]
        for number, call in enumerate(calls):
            place = number % (len(MODEL) + len(more))
            names = [f"/app/train.py({first_line + place}): f{place}", f"nn.Module: Block_{place}"]
            events += [event("python_function", name, call["ts"], call["dur"]) for name in names]
        return [reduce(trace_of(events))]

    assert len(judged(program(10), program(40))["changes"]) == 1
    (row,) = judged(program(10), program(40, MODEL[2]))["regressions"]
    assert (row["name"], row["layer"], row["line"]) == ("aten::relu", "Block_6", "train.py:46")


# Servers


def serving(path, prefill=600, tokens=900, extra=0, prompts=3):
    events, at = [], 1000
    for number in range(4 * prompts + 1):
        reads = number % 4 == 1
        name = f"step[EXTEND bs=2 toks={tokens}]" if reads else "step[DECODE bs=2]"
        dims, link = {"Input Dims": [[tokens if reads else 2, 64]]}, 2 * number + 1
        events += [span(name, at, 50), op("aten::mm", at + 5, 9, **dims), launch(link, at + 6)]
        events += [kernel("gemm", link, at + 15, time := prefill if reads else 300)]
        if reads and extra:
            events += [op("aten::sort", at + 20, 9), launch(link + 1, at + 21)]
            events += [kernel("sort", link + 1, at + 15 + time, extra)]
        at += 20 + time + extra * reads
    return write_trace(path, events)


def test_every_phase_of_a_server_is_gated(tmp_path):
    base, new = serving(tmp_path / "a.json"), serving(tmp_path / "b.json", extra=200)
    saved = tmp_path / "baseline.json"
    assert "prefill" in run("diff", base, "--save", saved).err
    result = report("diff", base, new, GATE, status=1)
    verdicts = {row["phase"]: row["verdict"] for row in result["tables"]["phases"]}
    assert verdicts == {"decode": "pass", "prefill": "fail"}
    assert result["tables"]["regressions"][0]["name"] == "aten::sort"
    assert report("diff", saved, new, GATE, status=1) == result
    assert not profkit.diff(saved, new, fail_above="3%").passed
    assert profkit.diff(base, new, fail_above="3%", phase="decode").passed
    assert "Only one side has prefill" in run("diff", saved, new, "--phase=decode", GATE).out


def test_one_longer_prompt_is_no_regression(tmp_path):
    base = serving(tmp_path / "a.json", prompts=1)
    new = serving(tmp_path / "b.json", prefill=690, tokens=1035, prompts=1)
    prefill = by_name(report("diff", base, new, GATE)["tables"]["phases"], "phase")["prefill"]
    assert (prefill["delta_ns"], prefill["verdict"]) == (90_000, "pass")


def test_large_sides_are_read_side_by_side(tmp_path, monkeypatch):
    base = write_trace(tmp_path / "a.json", loop(MODEL))
    new = write_trace(tmp_path / "b.json", loop((*MODEL, Op("aten::sort", 900))))
    expected = report("diff", base, new)
    monkeypatch.setattr("profkit.driver.sides._LARGE_BYTES", 0)
    assert report("diff", base, new) == expected
    new.write_text(new.read_text()[:-999])
    assert "cannot be judged" in run("diff", base, new, status=2).err


def test_a_page_draws_both_steps(tmp_path):
    base = write_trace(tmp_path / "a.json", loop(MODEL))
    new = write_trace(tmp_path / "b.json", loop(changed(MODEL, "aten::add", shapes=(9, 9))))
    page = run("diff", base, new, "--format=html").out
    assert "Typical steps" in page


@pytest.mark.parametrize("slow", [(1, 3, 5, 7), (2, 3, 6)])
def test_a_rise_in_only_some_steps_is_given_as_that_of_the_mean_step(slow):
    def program(number):
        return (*map(throttled, GPU_MODEL), Sync()) if number in slow else GPU

    base, new = in_turn({"program": GPU}, {"program": program})
    summary, rise = judged(base, new)["summary"][0], new[0].pace.mean_ns - base[0].pace.mean_ns
    assert summary["proven_ns"] == pytest.approx(rise, 0.01) == summary["delta_ns"]
    assert gated(base, new).headline[1].startswith("Mean step:")


def in_steps(numbers, extra, usual=MODEL):
    return lambda number: (*extra * (number in numbers), *usual)


@pytest.mark.parametrize(
    ("usual", "extra", "shapes", "each"),
    [
        (MODEL, MODEL[:1] * 2, True, 8000),
        (MODEL, MODEL[:1] * 2, False, 8000),
        (MODEL, MODEL * 2, True, 19_800),
        (GPU, GPU[:1], True, 4000),
    ],
)
def test_calls_that_irregular_steps_gain_fail_by_name(usual, extra, shapes, each):
    base = runs(usual, 3, shapes=shapes)
    new = runs(in_steps((1, 2, 6), extra, usual), 3, shapes=shapes)
    assert blamed(base, new)[0][:2] == ("aten::mm", "more_calls")
    summary = judged(base, new)["summary"][0]
    assert summary["proven_ns"] == pytest.approx(1000 * each * 3 / new[0].steps, 0.02)
    assert summary["delta_ns"] == pytest.approx(summary["proven_ns"], 0.02)


def test_irregular_calls_that_may_be_luck_do_not_count():
    def steps(*numbers, count=3):
        return runs(in_steps(numbers, MODEL[:1]), count)

    for base, new in (
        (steps(), steps(4)),
        (steps(4), steps(1, 2, 6)),
        (steps(), steps(1, 2, 6, count=1)),
        (steps(), steps(1, 2, 6, count=2) + steps(count=1)),
        (runs(in_steps((1, 2, 6), (Op("aten::bmm", 4000),)), 3), steps(1, 2, 6)),
        (runs(MODEL, 3, steps=3), steps(1, 2, 6)),
    ):
        assert judged(base, new)["summary"][0]["passed"]


def test_a_saving_that_a_slow_run_cancels_is_not_called_hidden():
    new = runs(MODEL[1:], speed=1.8)
    (gone,) = (row for row in judged(BASE, new)["changes"] if row["kind"] == "gone")
    assert (gone["delta_ns"], gone["hidden_ns"], gone["unseen_ns"]) == (0, 0, -4_000_000)
    (shown,) = against_base(BASE, new, Gates(), Listing("table")).tables[0]
    assert shown["evidence"].startswith("-4.00 ms that the step's time does not show")


def test_runs_that_name_no_machine_are_not_said_to_share_one():
    result = gated(*in_turn(QUICK, SLOW, machines=("", "")))
    assert "name no machine" in result.headline[-1]


def test_a_change_in_repeated_blocks_has_their_common_name():
    def at(calls, *layers):
        return [Source(layer, "model.py:5", calls) for layer in layers]

    blocks = "blocks.0.mlp.2", "blocks.1.mlp.2"
    assert gained(at(2, *blocks), at(1, *blocks)) == ("blocks.*.mlp.2", "model.py:5")
    assert gained(at(1, blocks[0]) + at(2, blocks[1]), at(1, *blocks))[0] == blocks[1]
    assert gained(at(1, "2", "0"), ())[0] == "0, 2"


def test_untraced_time_names_the_line_that_grew_and_not_the_longest():
    def side(second, moved=0):
        events, length = [], 32_000 + 1000 * second
        for n in range(4):
            start = n * length
            events += [step(n, start, length), op("aten::mm", start + length - 2000, 2000)]
            for at in range(30 + second):
                name = f"train.py({moved + (5 if at < 30 else 9)}): main"
                events.append(event(f"{SAMPLE},profkit:frame", name, start + 1000 * at + 500, 0))
        return [reduce(trace_of(events))]

    row = judged(side(2), side(12))["changes"][0]
    assert (row["name"], row["line"]) == ("(untraced)", "train.py:9")
    assert judged(side(2), side(12, moved=3))["changes"][0]["line"] != "train.py:8"


@pytest.mark.parametrize(("apart_ns", "verdict"), [(10**6, "fail"), (60 * 10**9, "undecided")])
def test_recordings_tell_machines_apart_by_their_time_of_boot(apart_ns, verdict):
    sides = [], []
    for turn in range(6):
        events = loop(seed=turn, start=10**7 * turn, **(QUICK, SLOW)[turn % 2])
        stated = {"info": {"booted_ns": 10**18 + turn % 2 * apart_ns}}
        sides[turn % 2].append(reduce(trace_of(events, profkit=stated)))
    assert gated(*sides).verdict == verdict
