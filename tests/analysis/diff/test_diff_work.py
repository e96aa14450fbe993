"""Work that varies from step to step, comes in cycles, or is many small calls."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from loops import GPU_MODEL, MODEL, Op, Range, Sync, blamed, changed, gated, judged, runs

from profkit.analysis.diff.by_step import ByStep
from profkit.model.groups import Groups


def drawn(seed, length=lambda drew: drew, model=MODEL, **fields):
    rng = random.Random(seed)

    def sized(one, size):
        kernels = tuple((name, time * size / 40) for name, time in one.kernels)
        time = one.time if kernels else one.time * size / 40
        return one._replace(time=time, shapes=(size, 64), kernels=kernels, **fields)

    def program(_):
        size = round(length(rng.randrange(16, 65)))
        return [sized(one, size) for one in model] + [Sync()] * (model is GPU_MODEL)

    return runs(program, steps=12)


@pytest.mark.parametrize("model", [MODEL, GPU_MODEL])
def test_with_one_seed_a_tenth_more_work_counts_from_one_pair(model):
    base, new = drawn(0, model=model), drawn(0, lambda drew: 1.1 * drew, model)
    tables = judged(base, new)
    first = tables["regressions"][0]
    assert (first["name"], first["kind"]) == ("aten::mm", "other_shapes")
    assert first["detail"] == "1.1 times the work"
    summary = tables["summary"][0]
    assert summary["proven_ns"] == pytest.approx(summary["delta_ns"], 0.05)
    assert gated(new, base, None).verdict == "faster"


def test_other_seeds_are_luck_and_padding_is_not():
    sides = [drawn(seed) for seed in range(9)]
    for base in sides:
        assert all(gated(base * 3, new * 3).verdict == "pass" for new in sides[:3])
    base, other = ([run for (run,) in some] for some in (sides[:3], sides[3:6]))
    assert blamed(base, other) == []
    for padded in (base, sides[0]):
        assert blamed(padded, drawn(9, lambda _: 64))[0][:2] == ("aten::mm", "other_shapes")


def test_a_wider_type_counts_whatever_was_drawn():
    slow = [one._replace(time=1.8 * one.time) for one in MODEL]
    first = judged(drawn(0), drawn(1, model=slow, dtype="double"))["regressions"][0]
    assert (first["name"], first["detail"]) == ("aten::mm", "float → double")


def test_a_prompt_that_each_run_draws_is_one_sample():
    def decoding(prompt):
        return runs(lambda n: changed(MODEL, "aten::mm", time=prompt + n, shapes=(prompt + n, 64)))

    base, new = ([decoding(n)[0] for n in side] for side in ((900, 2000, 3000), (1500, 3100, 4500)))
    assert blamed(base, new) == []


def accumulating(update, phase=3):
    optimizer = Range("update", 10, (Op("aten::mm", update, (update, 8)),))
    return lambda number: (*MODEL, *[optimizer] * (number % 4 == phase))


def test_an_update_in_every_fourth_step_is_charged_a_quarter():
    base, new = runs(accumulating(2000), steps=12), runs(accumulating(10_000, 1), steps=14)
    assert blamed(base, new) == [("aten::mm", "other_shapes", 2000)]
    assert judged(base, new)["summary"][0]["delta_ns"] == 2_000_000
    assert blamed(base, runs(accumulating(2000, 0), steps=13)) == []


@settings(max_examples=60)
@given(st.lists(st.integers(0, 2), min_size=1, max_size=4), st.integers(1, 14), st.integers(0, 20))
def test_cycles_against_a_plain_search(pattern, steps, stray):
    counts = [pattern[n % len(pattern)] + (n == stray) for n in range(steps)]
    step = np.repeat(np.arange(steps), counts)
    by_step = ByStep(Groups(step * 0), step, steps, 0)
    low, high = min(counts), max(counts)
    fitting = [
        period
        for period in range(2, steps - 1)
        for first in range(min(period, steps - period))
        if low < high and counts == [high if n % period == first else low for n in range(steps)]
    ]
    period = fitting[0] if fitting else int(low == high)
    assert by_step.period.tolist() == [period] * (high > 0)
    if period and high:
        assert by_step.typical(by_step.cells.sizes) == pytest.approx([low + (high - low) / period])


def test_small_calls_are_charged_the_time_between_them():
    def program(count):
        return runs((*MODEL, Range("metrics", 50 + 3 * count, [Op("aten::neg", 1)] * count)))

    assert blamed(program(0), program(200)) == [("aten::neg", "new", 800)]


def test_a_slow_spell_in_one_run_does_not_hide_a_slower_range():
    def side(python, *speeds):
        program = (*MODEL, Range("python", python))
        return [runs(program, speed=speed, noise=0.02, seed=n)[0] for n, speed in enumerate(speeds)]

    assert blamed(side(800, 1, 1.5, 1), side(1600, 1.6, 1, 1.1))[0][:2] == ("python", "slower")
