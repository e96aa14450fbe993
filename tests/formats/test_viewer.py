"""The JSON that a viewer gets nests, and reading it back gives what was there before."""

import json
from collections import defaultdict
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_convert import DATA, counted, events_in

import profkit
from profkit.analysis.views import VIEWS
from support import SAMPLES, event, kernel, launch, op, run, span, step, tables, write_trace


def rows_of(path):
    rows = defaultdict(list)
    for one in events_in(path):
        if one["ph"] == "X":
            rows[one["pid"], one["tid"]].append((one["ts"], one["ts"] + int(1000 * one["dur"])))
    return rows


def crossings(path):
    return [
        (a, b)
        for slices in rows_of(path).values()
        for a, b in combinations(sorted(slices), 2)
        if a[0] < b[0] < a[1] < b[1] or a[1] < a[0]
    ]


def as_they_were(path):
    """The events, with the changes undone as docs/formats.md describes them."""
    for one in events_in(path):
        was = one.pop("profkit", {})
        if "moved_ns" in was:
            one["ts"] -= was["moved_ns"]
        if "dur_ns" in was:
            one["dur"] = was["dur_ns"] / 1000
        yield one | ({"tid": was["tid"]} if "tid" in was else {})


@pytest.mark.parametrize(
    "source", sorted((DATA / "paddle").glob("*.json.gz")), ids=lambda p: p.name
)
def test_paddles_json_nests_with_the_times_that_profkit_shows(source, tmp_path):
    run("convert", source, first := tmp_path / "a.json")
    assert not crossings(first)
    starts = {start for slices in rows_of(first).values() for start, _ in slices}
    assert {node.start_ns for node in profkit.load(source).walk()} <= starts
    assert tables(first, *VIEWS) == tables(source, *VIEWS)
    run("convert", first, tmp_path / "b.pb")
    run("convert", tmp_path / "b.pb", tmp_path / "c.json")
    assert counted(events_in(tmp_path / "c.json")) == counted(events_in(first))


def test_mended_times_are_shown_and_the_faults_are_not_forgotten(tmp_path):
    events = [step(1, 5e6, 20), op("open", 5e6 + 9, -5e6 - 9), op("backwards", 5e6 + 5, -2)]
    events += [launch(1, 5e6 + 1), kernel("lost", 1, 0, 0)]
    events += [kernel("inflated", 2, 5e6 + 3, 2_500_000), kernel("next", 3, 5e6 + 7, 4)]
    source = write_trace(tmp_path / "t.json", events)
    run("convert", source, out := tmp_path / "out.json")
    shown = {e["name"]: (e["ts"] / 1000 - 5e6, e["dur"]) for e in events_in(out) if e["ph"] == "X"}
    wanted = {"open": (9, 11), "backwards": (5, 0), "lost": (2, 0), "inflated": (3, 4)}
    assert {name: shown[name] for name in wanted} == wanted
    assert profkit.load(out).warnings == profkit.load(source).warnings
    assert [(e["ts"], float(e["dur"])) for e in as_they_were(out) if e["ph"] == "X"] == [
        (1000 * e["ts"], e["dur"]) for e in events
    ]


def test_true_overlaps_keep_their_times_and_their_arrows(tmp_path):
    events = [event("python_function", "f.py(1): f", 1, 20.5), span("range", 10, 30.5)]
    events += [launch(n, 11 + n, 0.5) for n in range(3)]
    events += [kernel("k", n, 50.5 + 10 * n, 10.25) for n in range(3)]
    source = write_trace(tmp_path / "t.json", events)
    assert "(2 times)" in run("convert", source, tmp_path / "whole.json").err
    assert counted(events_in(source)) <= counted(events_in(tmp_path / "whole.json"))
    out = tmp_path / "out.json"
    assert not run("convert", source, out, "--window=0:").err
    assert not crossings(out)
    moved = [(e["ph"], e["name"], e["ts"]) for e in events_in(out) if "profkit" in e]
    assert moved == [("X", "f.py(1): f", 1000), ("X", "k", 60_500), ("f", "launch", 60_500)]
    assert tables(out, *VIEWS) == tables(source, *VIEWS)


def test_python_calls_that_cross_steps_nest_too(tmp_path):
    run("convert", SAMPLES / "mem_spike.json.gz", tmp_path / "t.json", "--steps=3:4")
    assert not crossings(tmp_path / "t.json")


def test_a_key_of_the_same_name_from_elsewhere_stays(tmp_path):
    events = [op("a", 1, 1.5) | {"profkit": value} for value in (1, {"ts": 4}, None)]
    run("convert", write_trace(tmp_path / "t.json", events), tmp_path / "out.json")
    assert counted(events_in(tmp_path / "t.json")) <= counted(events_in(tmp_path / "out.json"))


SLICES = st.tuples(st.sampled_from(["cpu_op", "python_function"]), *[st.integers(1, 12)] * 2)


@given(st.lists(SLICES, min_size=1, max_size=12))
@settings(max_examples=80, derandomize=True, deadline=None)
def test_any_slices_nest_and_come_back(tmp_path_factory, slices):
    folder = tmp_path_factory.mktemp("slices")
    events = [event(cat, f"n{n}", ts, dur) for n, (cat, ts, dur) in enumerate(slices)]
    run("convert", write_trace(folder / "t.json", events), out := folder / "a.json", "--window=0:")
    assert not crossings(out)
    assert sorted((e["name"], e["ts"], e["dur"], e["tid"]) for e in as_they_were(out)) == sorted(
        (e["name"], 1000 * e["ts"], e["dur"], 1) for e in events
    )
    assert tables(out, "operators") == tables(folder / "t.json", "operators")
    assert json.loads(out.read_text())["profkit"]["version"] == 1
