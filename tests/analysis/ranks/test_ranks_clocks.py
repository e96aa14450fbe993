"""Step numbers are overruled by the rhythm of the calls, and not by luck."""

import numpy as np
import pytest

from profkit.analysis.ranks.clocks import STEP_KEY, Ends, align

STEP_NS = 33e6


def ends(calls, steps):
    """One collective a step."""
    count = len(calls)
    return Ends(
        np.repeat([STEP_KEY + 1, STEP_KEY], count),
        np.array([*calls, *steps], np.int64),
        np.tile(np.arange(count), 2),
    )


def test_a_real_job_in_which_two_wrong_pairs_end_together():
    first = ends(
        [33129804, 68250301, 101446975, 133589954, 166807209, 199760720, 232834129],
        [33194110, 68569497, 101521296, 133669323, 166866077, 199871866, 235955770],
    )
    second = ends(
        [33395050, 68774323, 102091327, 134028519, 167112515, 200444561, 233295578],
        [33515971, 68870166, 102144366, 134257411, 167202469, 200505421, 233368527],
    )
    clock = align([first, second], False)[1]
    assert clock.step_shift == 0
    assert abs(clock.offset) < 1e6


def shifts_found(steps, jitter, noise_ns, shift):
    chance, found = np.random.default_rng(0), []
    for _ in range(100):
        true = np.cumsum(chance.normal(STEP_NS, jitter * STEP_NS, steps + shift))
        calls = (chance.normal(true[first : first + steps], noise_ns) for first in (0, shift))
        ranks = [ends(one, chance.normal(one + 1e5, noise_ns / 3)) for one in calls]
        found.append(align(ranks, True)[1].step_shift)
    return found


@pytest.mark.parametrize("steps", [3, 7, 20])
def test_even_steps_with_noisy_ends_keep_their_numbers(steps):
    assert shifts_found(steps, jitter=0.003, noise_ns=150_000, shift=0).count(0) >= 99


@pytest.mark.parametrize(("jitter", "noise_ns"), [(0.01, 1000), (0.03, 10_000)])
def test_a_clear_rhythm_corrects_the_numbers(jitter, noise_ns):
    assert shifts_found(10, jitter, noise_ns, shift=1).count(1) >= 99
