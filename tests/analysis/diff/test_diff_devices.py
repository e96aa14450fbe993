"""`diff` on loops that run on a device, also where some of its events were lost."""

import re

import pytest
from loops import GPU_MODEL, MODEL, Op, Range, Sync, blamed, changed, doubts, judged, loop, runs

from profkit.analysis.diff.reduce import reduce
from profkit.errors import ProfkitError
from support import trace_of

GPU = (*GPU_MODEL, Sync())
GPU_BASE = runs(GPU)


def with_kernels(*kernels):
    return changed(GPU, "aten::conv", kernels=kernels)


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize(
    ("program", "expected"),
    [
        (with_kernels(("conv_kernel", 4000)), ("conv_kernel", "slower", 1500)),
        (with_kernels(("fft", 3000), ("pad", 300)), ("fft", "other_kernel", 800)),
        (with_kernels(("conv_kernel", 2500), ("pad", 400)), ("pad", "new", 400)),
        (
            (Op("aten::sort", 20, kernels=(("a", 500), ("b", 300))), *GPU),
            ("aten::sort", "new", 800),
        ),
        (
            changed(GPU, "aten::conv", shapes=(64, 64), kernels=(("conv_big", 5000),)),
            ("aten::conv", "other_shapes", 2500),
        ),
    ],
)
def test_device_time_is_charged_once_and_never_to_the_wait(program, expected, count):
    assert blamed(runs(GPU, count), runs(program, count)) == [expected]


def test_a_kernel_is_named_with_its_operator_and_the_one_it_replaced():
    [row] = judged(GPU_BASE, runs(with_kernels(("fft", 3000))))["regressions"]
    assert (row["path"], row["detail"], row["on"]) == ("aten::conv", "was conv_kernel", "device")


def test_a_slower_clock_or_a_little_drift_on_the_device_is_no_regression():
    throttled = [o._replace(kernels=((o.kernels[0][0], 1.4 * o.kernels[0][1]),)) for o in GPU_MODEL]
    assert blamed(GPU_BASE, runs((*throttled, Sync()))) == []
    drifted = with_kernels(("conv_kernel", 2900))
    assert blamed(GPU_BASE, runs(drifted)) == []
    assert blamed(runs(GPU, 3), runs(drifted, 3)) == [("conv_kernel", "slower", 400)]


def test_a_collective_that_waits_longer_in_one_run_is_unproven():
    base, new = (runs(with_kernels(("ncclKernel_AllReduce", time))) for time in (2000, 6000))
    assert doubts(base, new)["ncclKernel_AllReduce"] == "too few runs"


def test_host_work_counts_only_where_the_device_waits_for_it():
    assert blamed(GPU_BASE, runs((*GPU_MODEL, Op("aten::sort", 3000), Sync()))) == []
    assert blamed(GPU_BASE, runs((*GPU, Op("aten::sort", 3000)))) == [("aten::sort", "new", 3000)]


def test_the_step_is_what_the_device_takes_when_the_host_runs_ahead():
    [run] = runs(GPU_MODEL)
    assert (run.step_ns, run.idle_ns) == (9_900_000, 0)


def test_waiting_for_a_backward_thread_is_not_counted_again():
    def program(time):
        return (*MODEL, Range("backward", 50, (Op("MmBackward0", time, thread=2),)))

    assert blamed(runs(program(1000), 3), runs(program(3000), 3)) == [
        ("MmBackward0", "slower", 2000)
    ]


def test_on_another_device_only_the_work_counts():
    def on(name, program):
        return runs(program, header={"deviceProperties": [{"id": 0, "name": name}]})

    assert doubts(on("A", GPU), on("B", with_kernels(("fft", 9000))))["fft"] == "other setup"


# What cannot be judged


def without(events, *categories, where=lambda event: True):
    return [event for event in events if not (event["cat"] in categories and where(event))]


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        (without(loop(GPU), "kernel"), "100% of its launches have no device event"),
        (without(loop(GPU), "kernel", where=lambda e: e["ts"] > 40_000), "launches have no device"),
        (without(loop(GPU), "kernel", "cuda_runtime"), "a new trace has no device events"),
        (without(loop(GPU), "cpu_op", "cuda_runtime"), "a new trace has no operators"),
        (loop([*GPU_MODEL[:2], *(o._replace(kernels=()) for o in GPU_MODEL[2:])]), "kernels are"),
        (loop(GPU_MODEL[:1]), "most of the base's operators are missing"),
        (loop(()), "no device events"),
        ([e | {"dur": 0} if e["cat"] == "kernel" else e for e in loop(GPU)], "take no time"),
        ([loop(GPU, 1)[0] | {"ph": "B"}, *loop(GPU, 1)[1:5]], "only step never ended"),
    ],
)
def test_missing_events_never_pass_as_faster(events, cause):
    with pytest.raises(ProfkitError, match=f"cannot be judged.*{re.escape(cause)}"):
        judged(GPU_BASE, [reduce(trace_of(events))])


@pytest.mark.parametrize("owner", ["cpu_op", "user_annotation"])
def test_a_few_large_kernels_that_are_lost_do_not_pass_as_faster(owner):
    small = Op("aten::fill_", 20, kernels=(("fill", 1),))
    events = loop((*GPU_MODEL, *[small] * 99))
    events = [e | {"cat": owner, "name": "mm"} if e["name"] == "aten::mm" else e for e in events]
    lossy = without(events, "kernel", where=lambda event: event["name"] == "mm_kernel")
    with pytest.raises(ProfkitError, match="some of their kernels are missing"):
        judged([reduce(trace_of(events))], [reduce(trace_of(lossy))])


def test_kernels_that_many_operators_lack_were_lost_and_that_one_lacks_were_spared():
    bare = [one._replace(kernels=()) for one in GPU_MODEL]
    base = runs(GPU_MODEL * 4)
    with pytest.raises(ProfkitError, match="some of their kernels are missing"):
        judged(base, runs((*GPU_MODEL * 3, *bare)))
    assert blamed(base, runs((bare[0], *GPU_MODEL[1:]) * 4)) == []


def test_unknown_and_different_numbers_of_steps_cannot_be_judged():
    setup = [Op(f"init_{letter}", 10) for letter in "abcdef"]
    base, new = (runs((*setup, *MODEL * count), steps=1, marks=False) for count in (6, 3))
    with pytest.raises(ProfkitError, match="different numbers of steps"):
        judged(base, new)
