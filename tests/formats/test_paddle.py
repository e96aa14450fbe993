"""Paddle's files against Paddle's own figures, and its defects against their right answers."""

import gzip
import json
import random
from collections import Counter

import pytest

import profkit
from support import ROOT, SAMPLES, SHARED, by_name, report, tables

DATA = ROOT / "tests/data/paddle"
GPU, EDGE = SAMPLES / "run.pb", DATA / "synthetic_edge.pb"
RECORDINGS = [
    *(f"{model}_p{release}" for model in ("cnn", "static") for release in (232, 242, 262, 331)),
    *("transformer_p262", "transformer_p331", "to_static_p331", "names_p331", "synthetic_gpu"),
]


@pytest.fixture(params=RECORDINGS)
def recording(request):
    """A trace, and what Paddle made of it."""
    figures = (SHARED / f"paddle/{request.param}.paddle_figures.json").read_text()
    return SHARED / f"paddle/{request.param}.pb", json.loads(figures)


@pytest.mark.shared
def test_stages_equal_paddles(recording):
    path, figures = recording
    found = tables(path, "stages", "steps")
    wanted = {name: row["cpu_ns"]["total"] for name, row in figures["model"].items()}
    assert sum(row["host_ns"] for row in found["steps"]) == wanted.pop("ProfileStep")
    assert {r["name"]: r["host_ns"] for r in found["stages"] if r["name"] != "(other)"} == wanted


@pytest.mark.shared
def test_overview_equals_paddles(recording):
    path, figures = recording
    rows = report("summarize", path, "--view=overview", "--group-by=category")["tables"]["overview"]
    found, wanted = by_name(rows, "category"), figures["overview"]
    unions = wanted["cpu_union_ns"] | wanted["gpu_union_ns"].get("0", {})
    assert {kind: found[kind]["time_ns"] for kind in unions} == unions
    assert {kind: found[kind]["calls"] for kind in wanted["calls"]} == wanted["calls"]


@pytest.mark.shared
def test_ranges_equal_paddles(recording):
    path, figures = recording
    found = tables(path, "ranges", "internals")
    wanted = figures["user_defined"] | figures["memory_manipulation"]
    assert {row["name"] for row in found["ranges"]} <= wanted.keys()
    rows = by_name(found["internals"] + found["ranges"])
    for name, theirs in wanted.items():
        ours = {key: rows[name][f"cpu_{key}_ns"] for key in ("total", "min", "max")}
        assert (rows[name]["calls"], ours) == (theirs["calls"], theirs["cpu_ns"])
        assert (rows[name]["device_total_ns"] or 0) == theirs["general_gpu_ns"]["total"]


@pytest.mark.shared
def test_distributed_equals_paddles(recording):
    path, figures = recording
    rows, wanted = tables(path, "distributed")["distributed"], figures["distributed"]
    keys = {"host_communication_ns": "cpu_communication_ns", "any_overlap_ns": "overlap_ns"}
    keys |= {"any_communication_ns": "communication_ns"}
    if figures["kernels"]:
        keys |= {"communication_ns": "gpu_communication_ns", "compute_ns": "computation_ns"}
    for ours, theirs in keys.items():
        assert sum(row[ours] for row in rows) == wanted[theirs]


@pytest.mark.shared
@pytest.mark.parametrize("name", ["cnn_p242", "static_p262", "transformer_p262", "to_static_p331"])
def test_json_gives_the_tree_of_its_pb(name):
    assert outline(SHARED / f"paddle/{name}.json.gz") == outline(SHARED / f"paddle/{name}.pb")


def outline(path):
    return [
        (node.name, node.depth, [event.bytes for event in node.memory_events])
        for node in profkit.load(path).walk()
    ]


@pytest.mark.parametrize("name", ["static_p331", "names_p331"])
def test_json_is_nested_by_file_order_and_its_names_are_mended(name):
    ours, wanted = outline(DATA / f"{name}.json.gz"), outline(DATA / f"{name}.pb")
    assert [row[1:] for row in ours] == [row[1:] for row in wanted]
    # A backslash before a letter such as t is a sound escape, and cannot be told from one.
    assert all(a[0] == b[0] or "\\" in b[0] for a, b in zip(ours, wanted, strict=True))


@pytest.mark.parametrize("way", ["by time", "shuffled"])
def test_reordered_json_is_noticed_and_nested_by_time(way, tmp_path):
    source = DATA / "synthetic_gpu.json.gz"
    trace = json.loads(gzip.decompress(source.read_bytes()))
    if way == "shuffled":
        random.Random(0).shuffle(trace["traceEvents"])
    else:
        trace["traceEvents"].sort(key=lambda event: event.get("ts", 0))
    (tmp_path / "t.json").write_text(json.dumps(trace))
    found = report("summarize", tmp_path / "t.json", "--view=operators")
    assert [warning["code"] for warning in found["warnings"]] == ["reordered"]
    keys = ("name", "calls", "cpu_total_ns", "gpu_total_ns")
    wanted = tables(source, "operators")["operators"]
    assert [[r[k] for k in keys] for r in found["tables"]["operators"]] == [
        [r[k] for k in keys] for r in wanted
    ]


def test_event_types_outside_paddles_own_schema_are_read():
    kinds = {node.name: node.kind for node in profkit.load(SAMPLES / "cnn_p331.pb").walk()}
    assert kinds["relu kernel launch"] == "phase"


def test_an_old_file_keeps_its_shapes_through_json(tmp_path):
    def shapes(path):
        return [node.input_shapes for node in profkit.load(path).walk() if node.input_shapes]

    profkit.load(DATA / "cnn_p232.pb").save(tmp_path / "t.json")
    assert shapes(tmp_path / "t.json") == shapes(DATA / "cnn_p232.pb")
    assert all(any(inputs.values()) for inputs in shapes(tmp_path / "t.json")[:5])


def test_missing_shapes_are_said_to_be_missing():
    found = report("summarize", SAMPLES / "cnn_p331.pb", "--view=operators", "--group-by=shape")
    assert "not recorded" in found["notes"]["operators"][0]


@pytest.mark.shared
def test_static_shapes_are_lifted_from_infer_shape():
    arguments = ("--view=operators", "--group-by=shape")
    found = report("summarize", SHARED / "paddle/static_p262.pb", *arguments)
    assert by_name(found["tables"]["operators"])["relu"]["shape"].startswith("X=[")


def test_each_allocation_and_free_is_charged_once():
    for path, counts in ((DATA / "static_p331.pb", (162, 162)), (SAMPLES / "cnn_p331.pb", (190,))):
        rows = tables(path, "memory")["memory"]
        found = [sum(row[key] for row in rows) for key in ("allocations", "frees")]
        assert tuple(found[: len(counts)]) == counts


def test_the_peak_counts_events_outside_operators():
    assert tables(EDGE, "peaks")["peaks"][0]["process_peak_allocated_bytes"] == 1_055_576


def test_nested_operators_are_listed_and_count_once():
    rows = [row for row in tables(EDGE, "operators")["operators"] if row["calls"]]
    assert sum(row["cpu_total_ns"] for row in rows) == 440_000
    assert sum(row["cpu_own_ns"] for row in rows) == 360_000
    assert 10_000 in [row["cpu_self_ns"] for row in rows]
    assert min(row["cpu_self_ns"] for row in rows) >= 0


def test_kernels_from_the_backward_thread_land_in_backward():
    found = tables(GPU, "stages", "steps")
    assert by_name(found["stages"])["Backward"]["gpu_total_ns"] == 1_441_233
    assert sum(row["gpu_total_ns"] for row in found["steps"]) == 2_132_466


def test_other_is_the_step_time_that_no_stage_covers():
    assert by_name(tables(EDGE, "stages")["stages"])["(other)"]["host_pct"] == 10.5


def test_kernels_outside_every_range_count_and_each_has_one_class():
    found = tables(EDGE, "overview", "devices", "distributed")
    assert by_name(found["overview"])["kernel"]["time_ns"] == 160_000
    assert sum(row["kernel_ns"] for row in found["devices"]) == 160_000
    assert sum(row["overlap_ns"] for row in found["distributed"]) == 0


def test_kernel_time_and_device_time_are_named_apart():
    row = by_name(tables(GPU, "operators")["operators"])["matmul_grad dygraph"]
    assert (row["gpu_total_ns"], row["device_total_ns"]) == (690_411, 705_411)


def test_a_kernel_counts_once_under_its_operator():
    rows = report("summarize", EDGE, "--view=kernels", "--group-by=operator")["tables"]["kernels"]
    calls = Counter(
        event.name for event in profkit.load(EDGE).device_events if event.kind == "kernel"
    )
    assert sum(row["calls"] for row in rows) == calls.total()
