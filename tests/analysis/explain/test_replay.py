"""The replay against hand-computed cases, and against a simulator that can make the change."""

import random

import numpy as np
import pytest
from simulator import Machine

from profkit.analysis.explain import explain, scope
from profkit.analysis.explain.replay import Replay
from profkit.analysis.explain.what_if import changes_for, parse
from support import event, kernel, launch, op, span, step, trace_of


def predicted(trace, *questions):
    """Each step's time in microseconds."""
    replay = Replay(trace)
    changes = [changes_for(replay, parse(text))[0] for text in questions]
    return (replay.step_times(*changes) / 1000).tolist()


def about(*times):
    return pytest.approx(list(times), abs=0.01)


# By hand

TWO_KERNELS = [
    step(0, 0, 400),
    span("prepare", 0, 100),
    launch(1, 100, 10),
    kernel("first", 1, 115, 200),
    span("hidden", 110, 50),
    launch(2, 160, 10),
    kernel("second", 2, 316, 50),
    launch(3, 170, 200, "cudaDeviceSynchronize"),
    span("finish", 370, 30),
]


@pytest.mark.parametrize(
    ("questions", "time"),
    [
        ([], 400),
        (["prepare=0"], 300),
        (["prepare=4x"], 325),
        (["hidden=0"], 400),
        (["hidden=0.1x"], 709),  # the launch ends at 620, its kernel at 675, and 34 follow
        (["second=2x"], 375),
        (["first=2x"], 300),
        (["first=0"], 259),  # `second` cannot start before 175, when it has been launched
        (["first=0", "hidden=0"], 209),
        (["cudaDeviceSynchronize=0"], 366),  # the step still lasts until its work is done
        (["device=0"], 209),
        (["host=0"], 256),
    ],
)
def test_two_kernels_and_a_synchronisation(questions, time):
    assert predicted(trace_of(TWO_KERNELS), *questions) == about(time)


def test_a_range_takes_its_kernels_with_it_unless_a_side_is_named():
    events = [step(0, 0, 200), op("layer", 0, 100), launch(1, 90, 10), kernel("k", 1, 105, 300)]
    trace = trace_of(events)
    assert predicted(trace, "layer=2x") == about(50 + 5 + 150)
    assert predicted(trace, "host:layer=2x") == about(50 + 5 + 300)
    assert predicted(trace, "device:layer=2x") == about(100 + 5 + 150)
    assert predicted(trace, "cudaLaunchKernel=0") == about(90 + 5 + 300)


def test_a_python_frame_can_be_named():
    frame = event("python_function", "train.py(7): augment", 10, 500)
    trace = trace_of([step(0, 0, 1000), frame, op("aten::add", 600, 100)])
    assert predicted(trace, "augment=0") == about(500)


GLOO = [
    step(0, 0, 10_000),
    op("first", 0, 2000),
    span("gloo:all_reduce", 2005, 6045, tid=2),
    op("second", 2010, 2990),
    op("update", 8100, 1900),
]


@pytest.mark.parametrize(
    ("question", "time"),
    [("first=0", 8000), ("second=0", 10_000), ("communication=0", 6950), ("gloo=1.5x", 7985)],
)
def test_the_main_thread_waits_for_a_collective_on_another(question, time):
    assert predicted(trace_of(GLOO), question) == about(time)


@pytest.mark.parametrize(
    ("end", "time"),
    [
        (21_500, 12_005),  # its end was recorded late
        (28_000, 30_000),  # too late for that: it ran beside untraced work
    ],
)
def test_a_collective_that_ends_after_its_waiter_woke(end, time):
    events = [step(0, 0, 30_000), op("first", 0, 2000), op("update", 20_000, 10_000)]
    events.append(span("gloo:all_reduce", 2005, end - 2005, tid=2))
    assert predicted(trace_of(events), "communication=0") == about(time)


def test_a_collective_that_is_waited_for_later_did_not_end_an_earlier_pause():
    events = [step(0, 0, 30_000), op("first", 0, 2000), op("second", 20_000, 500)]
    events += [span("gloo:all_reduce", 2005, 19_995, tid=2), op("update", 22_000, 8000)]
    assert predicted(trace_of(events), "communication=0") == about(28_500)


def test_a_polling_thread_holds_nothing_up():
    polls = [launch(n, 1000 * n, 2, "cudaEventQuery", tid=5) for n in range(1, 10)]
    trace = trace_of([step(0, 0, 10_000), span("sleep", 0, 9500), op("a", 9500, 500), *polls])
    assert predicted(trace, "sleep=0") == about(500)


def test_a_range_on_the_main_thread_includes_the_thread_that_it_waits_for():
    events = [step(0, 0, 3000), span("train", 1000, 2000), op("grad", 1100, 1800, tid=2)]
    assert predicted(trace_of(events), "train=2x") == about(2000)


def test_work_that_was_queued_before_the_recording_is_not_part_of_the_step():
    events = [
        step(0, 0, 600),
        kernel("old", 90, 0, 300),
        launch(1, 10, 5),
        kernel("new", 1, 301, 400),
    ]
    assert predicted(trace_of(events)) == about(401)


def test_a_trace_with_no_host_keeps_its_gaps():
    trace = trace_of([kernel("a", 1, 0, 100), kernel("b", 2, 600, 100)])
    assert predicted(trace, "a=2x") == about(650)


def test_queues_that_share_a_stream_number_do_not_wait_for_each_other():
    events = [step(0, 0, 50), launch(1, 0, 5), launch(2, 10, 5), launch(3, 20, 5)]
    events += [kernel("long", 1, 10, 1000), kernel("b", 2, 20, 100), kernel("c", 3, 121, 100)]
    assert predicted(trace_of(events), "long=0") == about(221)


# Against the simulator


def device_bound(m):
    m.python("prepare", 300)
    for _ in range(10):
        m.kernel("big", 200)
        m.kernel("small", 5)


def reads_the_loss(m):
    device_bound(m)
    m.copy("DtoH", 2)
    m.python("log", 400)


def waits_for_an_event(m):
    m.python("prepare", 300)
    m.kernel("big", 900)
    mark = m.record()
    m.kernel("small", 300)
    m.synchronize_event(mark)
    m.python("log", 800)


def waits_for_one_stream(m):
    m.python("prepare", 300)
    m.kernel("small", 900, stream=8)
    m.kernel("big", 600)
    m.synchronize_stream(7)
    m.python("log", 400)


def waits_for_a_stream_that_waits(m):
    m.python("prepare", 300)
    m.kernel("small", 10)
    m.kernel("big", 900, stream=8)
    m.wait_event(7, m.record(8))
    m.synchronize_stream(7)
    m.python("log", 400)


def frees_memory(m):
    device_bound(m)
    m.synchronize("cudaFree", 250)
    m.python("log", 100)


def overlaps_collectives(m):
    m.python("prepare", 300)
    m.kernel("small", 50)
    with m.on_autograd_thread():
        for _ in range(4):
            m.cpu("log", 80)
            m.kernel("big", 500)
            m.wait_event(20, m.record(7))
            m.kernel("ncclAllReduce", 350, stream=20)
    m.wait_event(7, m.record(20))
    m.kernel("small", 50)
    m.synchronize_stream(7)


def replays_a_graph(m):
    m.python("prepare", 300)
    m.graph([("big", 60), ("small", 5)] * 10)
    m.python("log", 100)
    m.synchronize()


def loses_launches(m):
    m.python("prepare", 300)
    for _ in range(5):
        m.kernel("small", 5, host=60)
        m.kernel("big", 8, host=60, recorded=False)
        m.kernel("small", 5, host=60)
    m.python("log", 200)


def fills_the_queue(m):
    m.python("prepare", 3000)
    for _ in range(200):
        m.kernel("big", 200)
        m.kernel("small", 5)
    m.python("log", 3000)


PROGRAMS = [
    device_bound,
    reads_the_loss,
    waits_for_an_event,
    waits_for_one_stream,
    waits_for_a_stream_that_waits,
    frees_memory,
    overlaps_collectives,
    replays_a_graph,
    loses_launches,
    fills_the_queue,
]
CHANGES = [
    {},
    {"big": 0.5},
    {"big": 0.02},
    {"big": 2},
    {"small": 4},
    {"prepare": 0.1},
    {"prepare": 8},
]


def questions(faster):
    return [f"^{name}$={1 / factor}x" for name, factor in faster.items()]


@pytest.mark.parametrize("setting", [{}, {"records": True}, {"skew": -40}, {"skew": 40}], ids=str)
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_prediction_is_what_the_changed_program_takes(program, setting):
    setting = setting | {"queue": 300}
    machine = Machine(**setting).run(program)
    machine.synchronize()  # as the profiler does when it stops
    trace = machine.trace()
    for faster in CHANGES:
        truth = Machine(faster, **setting).run(program).step_times
        expected = pytest.approx(truth, rel=0.02, abs=abs(machine.skew))
        assert predicted(trace, *questions(faster))[1:] == expected, faster


def test_a_full_queue_keeps_the_host_from_running_ahead():
    trace = Machine(queue=300).run(fills_the_queue).trace()
    truth = Machine({"log": 20}, queue=300).run(fills_the_queue).step_times
    assert truth != Machine({"log": 20}, queue=9999).run(fills_the_queue).step_times
    assert predicted(trace, "log=0.05x")[1:] == pytest.approx(truth, rel=0.02)


def random_program(seed):
    def program(m):
        draw, marks = random.Random(seed), []
        m.python("prepare", draw.uniform(10, 1000))
        m.kernel("big", 100)
        m.kernel("small", 10)
        for _ in range(40):
            stream, roll = draw.choice([7, 7, 8, 9]), draw.random()
            if roll < 0.6:
                name, most = draw.choice([("big", 400), ("small", 30)])
                m.kernel(name, draw.uniform(2, most), stream, draw.uniform(5, 80))
            elif roll < 0.7:
                marks.append(m.record(stream))
            elif roll < 0.8 and marks:
                m.wait_event(stream, draw.choice(marks))
                m.kernel("small", 10, stream)
            elif roll < 0.84 and marks:
                m.synchronize_event(draw.choice(marks))
            elif roll < 0.88:
                m.synchronize_stream(stream)
            elif roll < 0.9:
                m.synchronize()
            elif roll < 0.93:
                m.copy("DtoH", 2, stream=stream)
            else:
                m.python("prepare", draw.uniform(10, 300))

    return program


def errors(records, seeds):
    """Of the predicted time of three steps, for each program and change."""
    found = []
    for program in map(random_program, seeds):
        trace = Machine(records=records).run(program).trace()
        for faster in CHANGES:
            truth = sum(Machine(faster).run(program).step_times)
            found.append(abs(sum(predicted(trace, *questions(faster))[1:]) / truth - 1))
    return np.array(found)


def test_random_programs_are_predicted_when_waits_are_recorded():
    assert errors(True, range(12)).max() < 0.02


def test_random_programs_are_mostly_predicted_when_waits_must_be_inferred():
    assert np.quantile(errors(False, range(12)), 0.9) < 0.05


@pytest.mark.parametrize("seed", range(10))
def test_the_breakdown_and_the_critical_path_add_up_to_the_step(seed):
    trace = Machine(skew=seed - 5).run(random_program(seed)).trace()
    tables = {table.name: table for table in explain(trace).tables}
    counted = [row["recorded_ns"] for row in tables["steps"] if row["counted"]]
    parts = dict(zip(tables["breakdown"]["name"], tables["breakdown"]["per_step_ns"], strict=True))
    assert sum(parts.values()) == sum(counted) // len(counted)
    assert sum(tables["critical_path"]["per_step_ns"]) == sum(parts.values())
    assert sum(tables["idle"]["per_step_ns"]) == parts["idle"]


def test_a_long_trace_is_sampled_and_says_so(monkeypatch):
    trace = Machine().run(reads_the_loss, steps=40).trace()
    whole = Replay(trace).step_ns
    monkeypatch.setattr(scope, "MOST_EVENTS", 400)
    assert Replay(trace).step_ns == whole
    assert "only steps 18 to 21, of 40," in explain(trace).headline[1]
