"""Baselines that version 0.1 saved from traces which are now read differently."""

import pytest

import profkit
from support import ROOT, event, kernel, launch, op, refusal, report, run, span, step, write_trace

SAVED = ROOT / "tests" / "data" / "version_1" / "baselines"
GATE = "--fail-above=3%"
PREFILL, DECODE = "step[EXTEND bs=2 toks=900]", "step[DECODE bs=2]"


def iterations(names, slower, marked=False):
    events = []
    for number, name in enumerate(names):
        at, link = (1000 + 200 * slower) * (number + 1), 10 * number + 1
        events += [step(number, at - 5, 1000 + 200 * slower)] * marked
        events += [span(name, at, 50), op("aten::mm", at + 5, 20), launch(link, at + 10)]
        events += [kernel("gemm", link, at + 30, 600 if name == PREFILL else 300)]
        if slower:
            events += [op("aten::sort", at + 60, 200), launch(link + 1, at + 65)]
            events += [kernel("sort", link + 1, at + 640, 200)]
    return events


def requests(slower=False):
    """Version 0.1 found no steps here."""
    return iterations([PREFILL, *[DECODE] * 3, "step[DECODE bs=1]"], slower)


def decoding(slower=False):
    """Here it inferred them."""
    return iterations(["execute_context_0(0)_generation_8(8)"] * 6, slower)


def marked(slower=False):
    """Here it counted the steps of both phases."""
    return iterations([DECODE, PREFILL] * 3, slower, marked=True)


def mtia(slower=False):
    """It took the device's work and waits for ranges."""
    events = []
    for number in range(4):
        at, link = 1000 * (number + 1), number + 1
        events += [step(number, at, 1000), op("aten::addmm", at + 10, 20)]
        events += [event("mtia_runtime", "runFunction", at + 12, 5, correlation=link)]
        tasks = [("dma_request", 40, 10), ("event_wait", 50, 400), ("remote", 450, 200)]
        for name, start, time in tasks + [("sort", 650, 200)] * slower:
            args = {"correlation": link, "direction": "HOST_TO_DEVICE"}
            events += [event("mtia_ccp_events", name, at + start, time, 3, 3003, **args)]
    return events


def late_calls(slower=False):
    """It gave each kernel to the operator after the one that launched it."""
    events = []
    for number in range(4):
        at, link = (1000 + 200 * slower) * (number + 1), 10 * number + 1
        named = {"External id": 500 + number}
        events += [step(number, at, 1000 + 200 * slower), op("aten::mm", at + 10, 10, **named)]
        events += [op("aten::relu", at + 21, 10), launch(link, at + 22, **named)]
        events += [kernel("gemm", link, at + 40, 500)]
        if slower:
            events += [op("aten::sort", at + 60, 200), launch(link + 1, at + 65)]
            events += [kernel("sort", link + 1, at + 640, 200)]
    return events


PROGRAMS = [requests, decoding, marked, mtia, late_calls]


@pytest.mark.parametrize("program", PROGRAMS)
def test_an_unchanged_run_passes(tmp_path, program):
    saved, same = SAVED / f"{program.__name__}.json", write_trace(tmp_path / "t.json", program())
    for sides in ((saved, same), (same, saved)):
        found = report("diff", *sides, GATE)
        assert found["tables"]["summary"][0]["proven_ns"] == 0
        assert not [row for row in found["tables"]["changes"] if row["kind"] in ("new", "gone")]
        codes = [warning["code"] for warning in found["warnings"]]
        assert codes == ["old_baseline"] * (program is not late_calls)
        assert "version 1" in found["headline"][-1]
    run("diff", saved, "--save", tmp_path / "again.json")
    assert report("diff", tmp_path / "again.json", same) == report("diff", saved, same)


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_regression_fails(tmp_path, program):
    saved = SAVED / f"{program.__name__}.json"
    for name in ("a.json", "b.json"):
        one = write_trace(tmp_path / name, program(slower=True))
    for new in (one, tmp_path):
        (row,) = report("diff", saved, new, GATE, status=1)["tables"]["regressions"]
        assert row["name"].endswith("sort")


def test_a_loaded_trace_keeps_its_phases(tmp_path):
    trace = profkit.load(write_trace(tmp_path / "t.json", requests()))
    profkit.diff(SAVED / "requests.json", trace, fail_above="3%")
    assert next(iter(trace.steps))["phase"] == "prefill"


def test_one_phase_is_not_held_against_all(tmp_path):
    path, saved = write_trace(tmp_path / "t.json", requests()), tmp_path / "saved.json"
    run("diff", path, "--save", saved)
    for new in ([path, "--phase=decode"], [saved]):
        assert "profkit 0.1" in refusal("diff", SAVED / "requests.json", *new, GATE)


def test_work_from_before_the_recording_does_not_stand_in_for_lost_work(tmp_path):
    """Version 0.1 judged such a trace, although a regression in its second half would not show."""
    events = [kernel("earlier", number + 1, 10 * number, 10) for number in range(10)]
    for number in range(20):
        events += [op("aten::mm", 20 * number + 5, 5), launch(100 + number, 20 * number + 6)]
        events += [kernel("gemm", 100 + number, 100 + 20 * number, 20)] * (number < 10)
    path = write_trace(tmp_path / "t.json", events)
    assert "50% of its launches" in refusal("diff", path, path, GATE)
