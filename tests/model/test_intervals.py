"""The interval engine against sets of whole nanoseconds."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from profkit.model import intervals

GROUPS = 3
triples = st.lists(st.tuples(st.integers(-5, 30), st.integers(-5, 30), st.integers(0, GROUPS - 1)))
offsets = st.sampled_from([0, 1_700_000_000_000_000_000])


def spans(rows, offset=0):
    start, end, group = np.array(rows, np.int64).reshape(-1, 3).T
    return intervals.of(start + offset, end + offset, group)


def points(found):
    return {(g, t) for s, e, g in zip(*map(list, found), strict=True) for t in range(s, e)}


def assert_canonical(found):
    rows = list(zip(found.group, found.start, found.end, strict=True))
    assert rows == sorted(rows)
    assert all(start < end for _, start, end in rows)
    assert all(a[0] != b[0] or a[2] < b[1] for a, b in zip(rows, rows[1:], strict=False))  # noqa: RUF007


@given(triples, triples, offsets)
def test_set_operations_match_sets_of_points(a, b, offset):
    a, b = spans(a, offset), spans(b, offset)
    for found, wanted in (
        (intervals.merge(a), points(a)),
        (intervals.union(a, b), points(a) | points(b)),
        (intervals.intersect(a, b), points(a) & points(b)),
        (intervals.subtract(a, b), points(a) - points(b)),
    ):
        assert points(found) == wanted
        assert_canonical(found)


@given(triples, offsets)
def test_totals_count_points(rows, offset):
    a = spans(rows, offset)
    wanted = [sum(g == group for g, _ in points(a)) for group in range(GROUPS)]
    assert intervals.total(a, GROUPS).tolist() == wanted
    assert intervals.length(a) == sum(wanted)


@given(triples, triples)
def test_covered_counts_the_points_in_each_window(rows, windows):
    times, asked = {time for _, time in points(spans(rows))}, spans(windows)
    wanted = [len(times & set(range(start, end))) for start, end, _ in windows]
    assert intervals.covered(spans(rows), asked.start, asked.end).tolist() == wanted


@given(triples, triples)
def test_arguments_are_left_alone(a, b):
    a, b = spans(a), spans(b)
    for column in (*a, *b):
        column.flags.writeable = False
    assert intervals.length(intervals.union(a, b)) == intervals.length(
        intervals.subtract(a, b)
    ) + intervals.length(b)
    assert intervals.length(intervals.intersect(a, b)) <= intervals.length(a)


def test_groups_that_span_the_whole_clock_do_not_overflow():
    far = 2**62 - 100
    a = spans([(0, 10, 0), (far, far + 10, 0), (0, 5, 1), (far, far + 7, 2), (far + 5, far + 9, 2)])
    assert intervals.total(a, 3).tolist() == [20, 5, 9]
