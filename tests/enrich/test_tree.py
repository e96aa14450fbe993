"""Nesting and launch links."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from profkit.analysis.summarize import view
from profkit.analysis.views import VIEWS, Request
from profkit.model import arrays, tree
from programs_at_random import events_of, operator_table, threads
from support import (
    alloc,
    by_name,
    event,
    kernel,
    launch,
    op,
    run,
    span,
    tables,
    trace_of,
    write_trace,
)


def operators(events):
    return by_name(view(trace_of(events), "operators", Request()))


def parents(events):
    trace = trace_of(events)
    names = [*trace.text(trace.host.name), None]
    return {names[row]: names[parent] for row, parent in enumerate(trace.host.parent)}


@given(threads(), st.integers())
def test_operators_match_plain_recursion_in_any_file_order(tops, seed):
    events = events_of(tops)
    random.Random(seed).shuffle(events)
    found, wanted = operators(events), operator_table(tops)
    assert {name for name in found if name[0] != "("} == wanted.keys()
    for name, figures in wanted.items():
        assert {key: found[name][key] or 0 for key in figures} == figures


@given(threads(), st.sampled_from(["self", "own"]))
def test_self_and_own_times_add_up_to_the_whole(tops, measure):
    rows = operators(events_of(tops)).values()
    host, kernels = (
        sum(row[f"{side}_{measure}_ns"] or 0 for row in rows) for side in ("cpu", "gpu")
    )
    assert host == 1000 * sum(top.end - top.start for top in tops)
    assert kernels == sum(top.work_ns("kernel") for top in tops)
    assert sum(row[f"cpu_{measure}_pct"] for row in rows) == pytest.approx(100)


@st.composite
def forests(draw):
    size = draw(st.integers(0, 25))
    return np.array([draw(st.integers(-1, row - 1)) for row in range(size)], np.int32)


def ancestors(parent, row):
    return [] if parent[row] < 0 else [parent[row], *ancestors(parent, parent[row])]


@given(forests())
def test_preorder_makes_each_subtree_a_slice(parent):
    depth = tree.depths(parent)
    assert depth.tolist() == [len(ancestors(parent, row)) for row in range(len(parent))]
    order = tree.preorder(parent)
    position = np.array([*np.argsort(order), -1])
    stop = tree.subtree_stops(position[parent[order]].astype(np.int32))
    for row in range(len(parent)):
        below = {other for other in range(len(parent)) if row in ancestors(parent, other)}
        assert set(order[position[row] + 1 : stop[position[row]]]) == below
    assert order.tolist() == sorted(order, key=lambda row: [*ancestors(parent, row)[::-1], row])


@given(forests(), st.randoms(), st.integers(1, 4), st.sampled_from([0, 48]))
def test_the_borders_of_blocks_change_nothing(parent, chance, block_rows, passes):
    order = tree.preorder(parent)
    parent = arrays.inverse(order, len(order))[parent[order]]
    rows, key = np.arange(len(parent)), np.array([chance.randint(-1, 1) for _ in parent], int)
    lines = [[row, *ancestors(parent, row)] for row in rows]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arrays, "BLOCK_ROWS", block_rows)
        patch.setattr(tree, "_PASSES", passes)
        stop = tree.subtree_stops(parent)
        start, end = 10_000 * rows, 10_000 * stop.astype(int)
        assert tree.nest(0 * rows, start, end, rows < 0).tolist() == parent.tolist()
        assert tree.nearest(parent, key > 0).tolist() == [
            next((row for row in line if key[row] > 0), -1) for line in lines
        ]
        assert tree.outermost(rows, key, stop).tolist() == [
            key[row] not in key[above] for row, *above in lines
        ]
        assert tree.subtree_sums(stop, rows, key).tolist() == [
            sum(key[line[0]] for line in lines if row in line) for row in rows
        ]


def test_on_equal_spans_a_runtime_call_is_the_child():
    found = parents([launch(1, 10, 5, name="call"), op("outer", 10, 5), op("inner", 10, 5)])
    assert found == {"outer": None, "inner": "outer", "call": "inner"}


def test_a_child_may_outlast_its_parent_by_rounding():
    found = operators([op("outer", 10, 10), op("inner", 15, 6)])
    assert found["outer"]["cpu_self_ns"] == 5000


def test_crossing_slices_stay_side_by_side_and_are_counted():
    events = [op("a", 10, 10), op("b", 15, 20)]
    assert parents(events) == {"a": None, "b": None}
    assert "crossing_slices" in trace_of(events).warnings


def test_a_send_that_outlasts_its_operator_is_no_fault():
    assert not trace_of(
        [op("c10d::send", 10, 10), span("gloo:send", 15, 50), op("a", 30, 90)]
    ).warnings


def test_python_frames_take_no_self_time():
    plain = [op("mm", 10, 10)]
    framed = [*plain, event("python_function", "f", 12, 50), event("python_function", "g", 5, 9)]
    assert operators(framed) == operators(plain)


def test_a_graph_launch_owns_all_its_kernels():
    work = [kernel("k", 1, 30 + 5 * n, 4) for n in range(3)]
    found = operators([op("replay", 10, 10), launch(1, 11, name="cudaGraphLaunch"), *work])
    assert found["replay"]["gpu_self_ns"] == 12_000


def test_a_kernel_with_no_launch_is_kept_in_a_remainder():
    found = operators([op("mm", 10, 10), kernel("k", 99, 12, 4)])
    assert found["mm"]["gpu_total_ns"] == 0
    assert found["(launch not recorded)"]["gpu_self_ns"] == 4000


def test_a_launch_on_a_border_goes_to_the_operator_that_it_names():
    first, second = {"External id": 5}, {"External id": 6}
    events = [op("a", 10, 10, **first), op("b", 20, 10, **second), launch(77, 20, 0, **first)]
    assert operators([*events, kernel("k", 77, 25, 4)])["a"]["gpu_self_ns"] == 4000


def test_a_repeated_correlation_id_means_the_latest_launch():
    events = [op("a", 10, 5), launch(1, 11), kernel("k", 1, 13, 2)]
    found = operators([*events, op("b", 30, 5), launch(1, 31), kernel("k", 1, 33, 7)])
    assert (found["a"]["gpu_total_ns"], found["b"]["gpu_total_ns"]) == (2000, 7000)


def test_a_tree_20_000_deep_works_in_every_view_and_format(tmp_path):
    depth = 20_000
    events = [op(f"f{n % 7}", 2 * n, 4 * (depth - n)) for n in range(depth)]
    events += [
        span("after", 4 * depth + 5, 1),
        alloc(2 * depth, 8, 8, 1),
        alloc(4 * depth, -8, 0, 1),
    ]
    path = write_trace(
        tmp_path / "deep.json", [*events, launch(1, 2 * depth), kernel("k", 1, 5, 3)]
    )
    assert run("summarize", path, *(f"--view={name}" for name in VIEWS)).out
    run("convert", path, tmp_path / "deep.pb")
    assert "1,000 deep" in run("convert", path, tmp_path / "deep.folded").err
    first = by_name(tables(tmp_path / "deep.pb", "operators")["operators"])["f0"]
    assert (first["cpu_total_ns"], first["gpu_total_ns"]) == (4000 * depth, 3000)
