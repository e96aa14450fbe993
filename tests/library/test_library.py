"""`profkit.load` and what it returns."""

import shutil
import subprocess
import sys

import pytest

import profkit
from profkit.analysis.ranks import JOB_VIEWS
from profkit.analysis.views import VIEWS
from support import SAMPLES, by_name, op, report, tables, write_trace


@pytest.fixture(scope="module")
def trace():
    return profkit.load(SAMPLES / "run.pb")


def first(trace, name):
    return next(node for node in trace.walk() if node.name == name)


def test_importing_is_light():
    code = "import profkit, sys; assert not {'numpy', 'rich'} & sys.modules.keys()"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_each_view_is_an_attribute_with_the_rows_of_the_command_line(trace):
    assert {name: list(getattr(trace, name)) for name in VIEWS} == tables(
        SAMPLES / "run.pb", *VIEWS
    )
    assert set(VIEWS) < set(dir(trace))
    assert set(trace.table("events", kind="copy")["kind"]) == {"copy"}


def test_a_node_has_its_calls_kernels_and_shapes(trace):
    node = first(trace, "matmul dygraph")
    assert (node.kind, node.parent.name, node.is_leaf_operator) == ("operator", "Linear", True)
    assert [child.name for child in node.children] == ["matmul infer_meta", "matmul compute"]
    assert (node.device_events, node.gpu_self_ns, node.gpu_total_ns) == ([], 0, 150_000)
    assert node.input_shapes["x"] == [[64, 1024]]
    compute = node.children[1]
    (call,), (work,) = compute.runtime_calls, compute.device_events
    assert [work] == call.device_events == node.all_device_events
    assert (work.kind, work.device, work.stream, work.duration_ns) == ("kernel", 0, 7, 150_000)
    assert {"grid", "block", "registers", "shared_memory", "occupancy"} < work.details.keys()


def test_totals_are_self_times_summed_over_the_subtree(trace):
    for node in trace.walk():
        below = list(node.walk())
        assert node.cpu_total_ns == sum(one.cpu_self_ns for one in below)
        assert node.device_total_ns == sum(e.duration_ns for e in node.all_device_events)
        assert all(child.parent == node for child in node.children + node.runtime_calls)


def test_memory_events_and_metadata(trace):
    (event,) = first(trace, "Dataloader").memory_events
    assert (event.place, event.bytes, event.reserved) == ("gpu:0", 262_144, False)
    assert (trace.metadata.producer, trace.metadata.version) == ("Paddle", "1.0.2")
    assert trace.metadata.process_cpu_utilization == 1.25


def test_pytorch_nodes_have_their_python_stack():
    node = first(profkit.load(SAMPLES / "mem_spike.json.gz"), "aten::addmm")
    assert any(frame.startswith("nn.Module: ") for frame in node.call_stack)


def test_select_and_save(trace, tmp_path):
    trace.select(steps=(1, None)).save(tmp_path / "t.json.gz")
    assert profkit.load(tmp_path / "t.json.gz").steps["step"] == [1, 2]
    with pytest.raises(profkit.ProfkitError, match="No such file"):
        profkit.load(tmp_path / "absent")


def test_a_table_prints_well_and_keeps_names_as_text(tmp_path):
    table = profkit.load(write_trace(tmp_path / "t.json", [op("<b>\x1b", 1, 2)])).operators
    assert isinstance(table, profkit.Table)
    assert "2.00 µs" in repr(table)
    assert "&lt;b&gt;\\x1b" in table._repr_html_()
    assert "<b>" not in table._repr_html_()


@pytest.mark.frameworks
@pytest.mark.parametrize("view", VIEWS)
def test_frames_hold_the_same_values(trace, view):
    table = getattr(trace, view)
    assert table.to_polars().to_dicts() == list(table)
    frame = table.to_pandas().astype(object)
    assert frame.where(frame.notna(), None).to_dict("records") == list(table)


def test_rows_and_columns(trace):
    table = trace.kernels
    assert table[1:3] == list(table)[1:3]
    assert trace.tree[3] == list(trace.tree)[3]
    assert table[-1] == list(table)[-1] == by_name(table)[table["name"][-1]]


def test_explain_and_diff_have_the_tables_of_the_command_line():
    paths = [SAMPLES / f"step_{when}.json.gz" for when in ("before", "after")]
    before, after = map(profkit.load, paths)
    for found, arguments in (
        (after.explain("sort=0"), ("explain", paths[1], "--what-if=sort=0")),
        (before.diff(after), ("diff", *paths)),
    ):
        wanted = report(*arguments)["tables"]
        assert {name: list(getattr(found, name)) for name in wanted} == wanted
        assert "aten::sort" in repr(found)
        assert "aten::sort" in found._repr_html_()
    assert list(after.breakdown) == list(after.explain()["breakdown"])


def test_a_window_may_be_given_in_floats_but_not_backwards():
    trace = profkit.load(SAMPLES / "mem_spike.json.gz")
    wanted = list(trace.select(window_ns=(500_000, 10**7)).operators)
    assert list(trace.select(window_ns=(5e5, 1e7)).operators) == wanted
    with pytest.raises(profkit.ProfkitError, match="must end after"):
        trace.select(window_ns=(10**6, 10))


def test_a_folder_of_ranks_is_a_job():
    folder = SAMPLES / "late_rank"
    job = profkit.load(folder)
    assert list(job) == list(JOB_VIEWS)
    assert {name: list(job[name]) for name in job.tables} == tables(folder, *JOB_VIEWS)
    assert list(job.explain().findings) == report("explain", folder)["tables"]["findings"]
    assert ("for rank 1" in job.headline, job.trace(1).metadata.rank) == (True, 1)
    assert profkit.load(folder / "*-0*").metadata.rank == 0


@pytest.fixture
def ranks(tmp_path):
    return shutil.copytree(SAMPLES / "late_rank", tmp_path / "ranks")


def test_a_job_answers_only_from_the_files_that_it_loaded(ranks, monkeypatch):
    monkeypatch.chdir(ranks.parent)
    job = profkit.load("ranks")
    monkeypatch.chdir(ranks)
    assert job.explain().findings[0]["rank"] == 1
    shutil.copy(SAMPLES / "step_before.json.gz", max(ranks.iterdir()))
    with pytest.raises(profkit.ProfkitError, match="has changed"):
        job.explain()
    with pytest.raises(profkit.ProfkitError, match="no trace of rank 9"):
        job.trace(9)


def test_damage_is_told_without_being_asked_for(ranks):
    cut = max(ranks.iterdir())
    cut.write_bytes(cut.read_bytes()[:-900])
    for call, path in (profkit.cost, cut), (profkit.load, cut), (profkit.load, ranks):
        with pytest.warns(UserWarning, match="cut short") as told:
            loaded = call(path)
        assert told[0].filename == __file__
    stated = report("explain", ranks)["warnings"]
    assert [one._asdict() for one in loaded.explain().warnings] == stated


def test_the_cost_of_a_folder():
    folder = SAMPLES / "late_rank"
    assert list(profkit.cost(folder)) == report("cost", folder)["tables"]["ops"]


def test_reserved_memory_below_the_allocated_is_noted(trace):
    (note,) = profkit.load(SAMPLES / "cnn_p331.pb").peaks.notes
    assert "less reserved than allocated" in note
    assert not trace.peaks.notes
