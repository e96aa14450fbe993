"""What `diff` blames, and what it lets pass, on loops whose true costs are known."""

import math
import pickle
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from loops import GPU_MODEL, MODEL, Op, Range, blamed, changed, doubts, judged, loop, runs

from profkit.analysis.diff import significance
from profkit.analysis.diff.reduce import reduce
from profkit.enrich import identity
from support import by_name, span, trace_of

SORT = Op("aten::sort", 800)
BASE = runs(MODEL)


# Changes in the work


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ((*MODEL, SORT), ("aten::sort", "new", 800)),
        ((*MODEL, MODEL[2]), ("aten::relu", "more_calls", 1000)),
        ((*MODEL, Op("aten::mm", 500, (8, 8))), ("aten::mm", "more_calls", 500)),
        (
            changed(MODEL, "aten::add", time=1900, shapes=(64, 64)),
            ("aten::add", "other_shapes", 900),
        ),
        ((*MODEL, Range("fetch", 700)), ("fetch", "new", 700)),
        ((*MODEL, SORT._replace(thread=2)), ("aten::sort", "new", 800)),
    ],
)
def test_a_change_in_work_counts_from_one_pair(program, expected):
    assert blamed(BASE, runs(program, steps=5)) == [expected]
    assert blamed(BASE, runs(program), "20%") == []
    undone = by_name(judged(runs(program), BASE)["changes"])[expected[0]]
    assert (undone["proven"], undone["delta_ns"]) == (True, -1000 * expected[2])


def test_the_blame_goes_to_self_time_with_the_ranges_above():
    def program(*more):
        return (Range("train", 10, (*MODEL, Range("metrics", 10, more))),)

    [row] = judged(runs(program()), runs(program(SORT)))["regressions"]
    assert (row["name"], row["path"]) == ("aten::sort", "train > metrics")
    assert (row["base_calls"], row["new_calls"]) == (0, 1)


def test_only_the_changed_calls_are_charged_when_the_others_are_slow_by_chance():
    noisy = changed(MODEL, "aten::mm", time=9000)
    assert blamed(BASE, runs((*noisy, Op("aten::mm", 100, (2, 2))))) == []


@pytest.mark.parametrize(("time", "expected"), [(50, []), (20_000, [16_000])])
def test_without_shapes_an_extra_call_is_not_taken_for_an_average_one(time, expected):
    base, new = (runs(p, shapes=False) for p in (MODEL, (*MODEL, Op("aten::mm", time))))
    assert [delta for *_, delta in blamed(base, new)] == expected


def test_a_replacement_is_charged_only_the_difference_also_on_a_slower_machine():
    replaced = changed(MODEL, "aten::mm", time=4100)
    replaced = (replaced[0]._replace(name="aten::bmm"), *replaced[1:])
    assert blamed(BASE, runs(replaced, speed=1.5)) == []


def test_new_work_is_charged_its_own_time_on_a_slower_machine():
    [(name, _, delta)] = blamed(BASE, runs((*MODEL, SORT), speed=1.5))
    assert (name, delta) == ("aten::sort", pytest.approx(1200, 0.01))


def test_a_stall_in_the_base_does_not_make_larger_inputs_an_improvement():
    stalled = runs(changed(MODEL, "aten::relu", time=9000))
    new = runs((*changed(MODEL, "aten::relu", time=1250, shapes=(40, 64)), SORT))
    assert blamed(stalled, new) == [("aten::sort", "new", 800)]


def test_a_hair_of_shape_is_not_charged_the_noise():
    assert blamed(BASE, runs(changed(MODEL, "aten::relu", time=1900, shapes=(32, 65)))) == []


@pytest.mark.parametrize("count", [1, 4])
def test_a_range_around_old_code_or_renamed_is_no_regression(count):
    def program(*ranges):
        return runs((Range("step", 3000 - sum(r.time for r in ranges), ranges), *MODEL), count)

    assert blamed(program(), program(Range("load", 2900))) == []
    assert blamed(program(Range("load", 2900)), program()) == []
    assert (
        blamed(*(runs((Range(n, t), *MODEL), count) for n, t in (("a", 3000), ("b", 4000)))) == []
    )
    assert blamed(runs(MODEL, count), runs((Range("forward", 5, MODEL),), count)) == []


# Work that varies


def varying(seed, *more):
    rng = random.Random(seed)

    def program(_):
        length = rng.choice((16, 32, 48, 64))
        return [o._replace(time=o.time * length / 40, shapes=(length, 64)) for o in MODEL] + [*more]

    return program


def test_batches_of_varying_length_do_not_alarm_and_do_not_hide_a_change():
    sides = [runs(varying(seed), steps=6 + seed) for seed in range(8)]
    assert not any(blamed(base, new) for base in sides for new in sides)
    for extra, kind in ((SORT, "new"), (Op("aten::mm", 800, (9, 9)), "more_calls")):
        assert blamed(sides[0], runs(varying(9, extra))) == [(extra.name, kind, 800)]


def every(period, phase, *work):
    return lambda number: MODEL + work * (number % period == phase)


@pytest.mark.parametrize("period", [2, 3, 5, 20])
def test_periodic_work_does_not_alarm_wherever_it_falls(period):
    logging = Range("log", 5000, (MODEL[0], SORT))
    sides = [runs(every(period, n % period, logging), 3, steps=7 + n // 3) for n in (0, 1, 4, 14)]
    for size in (1, 3):
        assert not any(blamed(base[:size], new[:size]) for base in sides for new in sides)


def test_new_periodic_work_counts_once_it_has_shown_its_period():
    new = runs(every(3, 1, Op("aten::sort", 3000)), steps=9)
    assert blamed(BASE, new) == [("aten::sort", "new", 1000)]
    assert blamed(runs(MODEL, steps=3), new) == []  # too short to tell


def test_a_call_added_to_every_step_counts_beside_periodic_ones():
    def program(*more):
        return lambda number: (*MODEL, *more, *[MODEL[2]] * 5 * (number % 4 == 3))

    assert blamed(runs(program()), runs(program(MODEL[2]))) == [("aten::relu", "more_calls", 1000)]


def test_warm_up_and_a_partial_last_step_are_left_out():
    def cold(program):
        first = (Op("compile", 90_000), *program)
        last = [one._replace(shapes=(3, 64), time=one.time / 4) for one in program]
        return lambda number: {0: first, 6: last, 7: ()}.get(number, program)

    [run] = runs(cold(MODEL))
    assert (run.steps, run.skipped_steps, run.step_ns) == (6, 2, 10**7)
    assert blamed(BASE, [run]) == blamed([run], BASE) == []
    larger = changed(MODEL, "aten::add", time=2000, shapes=(64, 64))
    assert blamed([run], runs(cold(larger))) == [("aten::add", "other_shapes", 1000)]


# Steps and names


def test_threads_with_steps_of_their_own_do_not_shorten_the_step():
    beside = [event | {"tid": 7, "ts": event["ts"] + 3000} for event in loop(MODEL)]
    run = reduce(trace_of(loop(MODEL) + beside))
    assert run.step_ns == 10_000_000


def test_steps_are_inferred_where_none_are_marked():
    base = runs(MODEL * 1 + MODEL[1:], steps=5, marks=False)
    assert (base[0].marks, base[0].step_ns) == ("inferred", 15_900_000)
    assert blamed(base, runs(MODEL + MODEL[1:], steps=12, marks=False)) == []
    new = runs((*MODEL, *MODEL[1:], SORT), steps=9, marks=False)
    assert blamed(base, new) == [("aten::sort", "new", 800)]
    assert blamed(runs(MODEL + MODEL[1:]), new) == [("aten::sort", "new", 800)]


def test_the_layers_of_one_pass_are_not_taken_for_steps():
    def one_pass(*more):
        ends = [Op(name, 300) for name in ("embed", "scale", "head", "softmax", "pick")]
        return runs((*ends[:2], *MODEL[:3] * 3, *ends[2:], *more), steps=1, marks=False)

    assert one_pass()[0].marks == "none"
    assert blamed(one_pass(), one_pass(SORT)) == [("aten::sort", "new", 800)]


@pytest.mark.parametrize(
    "name",
    [
        lambda run, number: f"batch {100 * run + number}",
        lambda run, number: f"worker-{4000 + run}",
        lambda run, number: f"<built-in method at 0x7f{run}a3c00{number}0>",
        lambda run, number: f"request {random.Random(9 * run + number).getrandbits(128):032x}",
        lambda run, number: f"/home/user{'ab'[run]}/src/train.py({10 + run}): main",
    ],
)
def test_names_that_carry_ids_match(name):
    base, new = (runs(lambda n, r=r: (Range(name(r, n), 2000, MODEL),)) for r in (0, 1))
    assert [row["name"] for row in judged(base, new)["changes"]] == ["(remainder)"]


def test_numbers_that_are_not_ids_stay():
    def layers(count):
        return runs((*MODEL, *(Range(f"layer{n}", 1000) for n in range(count))))

    assert blamed(layers(2), layers(3)) == [("layer2", "new", 1000)]
    assert identity.clean("/layer1/conv1/Conv") == "/layer1/conv1/Conv"


@pytest.mark.parametrize(
    "spellings",
    [
        ("relu", "relu dygraph", "pd_op.relu_"),
        ("conv2d_grad grad_node", "Conv2dGradNodeFinal", "Global_Conv2dGradNodeFinal"),
        ("matmul_v2_grad", "Local_MatmulGradNode", "pd_op.matmul_grad"),
        ("elementwise_mul", "multiply dygraph"),
    ],
)
def test_paddles_spellings_of_an_operator_match(spellings):
    assert len({identity.spelling_of("Paddle").identity(name) for name in spellings}) == 1
    assert identity.spelling_of("Paddle").identity("ReluGradNode") != identity.spelling_of(
        "Paddle"
    ).identity("relu")


# Timing alone


def noisy(program, count, seed, **options):
    return runs(program, count, seed, noise=0.2, **options)


def test_timing_needs_repeated_runs():
    base, new = (noisy((*MODEL, Range("metrics", t)), 4, t) for t in (50, 2050))
    [(name, kind, delta)] = blamed(base, new)
    assert (name, kind, delta) == ("metrics", "slower", pytest.approx(2200, 0.05))
    assert blamed(base[:3], new[:3])
    assert (
        doubts(base[:2], new[:2])["metrics"] == doubts(base, new[:1])["metrics"] == "too few runs"
    )
    assert by_name(judged(new, base)["changes"])["metrics"]["proven"]


def test_two_slower_operators_do_not_hide_each_other():
    slow = changed(changed(MODEL, "aten::relu", time=3000), "aten::sum", time=1500)
    assert [row[0] for row in blamed(noisy(MODEL, 4, 0), noisy(slow, 4, 9))] == [
        "aten::relu",
        "aten::sum",
    ]


@pytest.mark.parametrize("speed", [0.5, 1.3, 3])
def test_a_slower_machine_is_no_regression_and_hides_none(speed):
    base = noisy(MODEL, 5, 0)
    assert blamed(base, noisy(MODEL, 5, 9, speed=speed)) == []
    slow = noisy(changed(MODEL, "aten::add", time=5000), 5, 9, speed=speed)
    assert blamed(base, slow)[0][:2] == ("aten::add", "slower")


def test_a_stall_that_differs_from_run_to_run_still_stands_out():
    def side(*times):
        return [run for t in times for run in noisy((*MODEL, Range("metrics", t)), 1, t)]

    assert blamed(side(40, 54, 35, 44), side(2400, 15_000, 4600, 2150))[0][0] == "metrics"


def test_a_much_slower_machine_may_slow_one_operator_more_than_the_rest():
    assert (
        blamed(noisy(MODEL, 4, 0), noisy(changed(MODEL, "aten::conv", time=5000), 4, 9, speed=9))
        == []
    )


def test_a_wait_on_a_thread_of_its_own_may_fall_in_any_step():
    def waits(count):
        extra = [span("gloo:all_reduce", 1100 + n * 4000, 3000, tid=3) for n in range(count)]
        return [reduce(trace_of(loop(MODEL, steps=1) + extra))]

    assert doubts(waits(1), waits(2))["gloo:all_reduce"] == "other thread"


def test_one_slow_run_is_not_enough():
    odd = noisy(changed(MODEL, "aten::add", time=9000), 2, 20)
    assert blamed(noisy(MODEL, 4, 0), noisy(MODEL, 1, 9) + odd) == []


def test_a_thread_that_the_step_does_not_wait_for_is_not_blamed_for_time():
    base, new = (noisy((Op("prefetch", t, thread=3), *MODEL), 4, t) for t in (2000, 6000))
    assert doubts(base, new)["prefetch"] == "other thread"


@pytest.mark.parametrize(
    ("t", "freedom", "tail"),
    [(6.314, 1, 0.05), (6.965, 2, 0.01), (3.182, 3, 0.025), (7.173, 4, 0.001), (3.499, 7, 0.005)],
)
def test_the_t_distribution_against_its_table(t, freedom, tail):
    assert significance.t_tail(t, 1, freedom) == pytest.approx(tail, 1e-3)
    assert significance.t_tail(-t, 1, freedom) == pytest.approx(1 - tail, 1e-3)


@pytest.mark.parametrize("sizes", [(3, 3), (6, 4), (12, 12)])
def test_p_values_hold_their_level_on_plain_noise(sizes):
    rng = random.Random(1)
    draws = ([[rng.gauss(9, 1) for _ in range(n)] for n in sizes] for _ in range(600))
    assert 0.02 < sum(significance.p_value(*draw) < 0.05 for draw in draws) / 600 < 0.075


# Any loop

OPS = st.builds(
    Op,
    st.sampled_from(["a", "b", "c 1", "c 2"]),
    st.integers(5, 3000),
    st.sampled_from([(1,), (8, 8)]),
    st.sampled_from([(), (), (("k", 70),), (("k", 900), ("j", 5))]),
    st.sampled_from([1, 1, 2]),
)
ITEMS = st.one_of(
    OPS, st.builds(Range, st.sampled_from("rs"), st.integers(1, 900), st.lists(OPS, max_size=2))
)
PROGRAMS = st.lists(st.lists(ITEMS, max_size=4), min_size=1, max_size=3)


@settings(max_examples=25)
@given(PROGRAMS, PROGRAMS, st.integers(1, 9), st.booleans())
def test_any_loop_adds_up_and_equals_itself(first, second, steps, marks):
    base, new = (
        runs(lambda n, p=p: (*GPU_MODEL, *p[n % len(p)]), steps=steps, marks=marks)
        for p in (first, second)
    )
    assert pickle.loads(pickle.dumps(base)) == base
    assert not any(row["delta_ns"] for row in judged(base, base, "0")["changes"])
    tables = judged(base, new, None)
    assert all(math.isfinite(row["delta_pct"]) for row in tables["changes"])
