"""Memory snapshots in every layout, against the allocator that wrote them; and unsound pickles."""

import copy
import gzip
import pickle
import random
import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from simulated_allocator import GIB, MIB, TORCH, Allocator, fragmented, saved, train

import profkit
from profkit.formats.snapshot import contents
from support import by_name, op, refusal, report, run, run_process, tables, write_trace

SIZES = st.sampled_from([1, 700, 300_000, MIB, MIB + 1, 9 * MIB + 5, 19 * MIB + 1, 64 * MIB])
ORDERS = st.lists(SIZES | st.integers(-12, 0), min_size=1, max_size=40)


def by_line(rows):
    lines = Counter()
    for row in rows:
        found = re.search(r":(\d+) in ", row["name"])
        lines[int(found[1]) if found else None] += row["held_bytes"]
    return lines


@settings(max_examples=15, deadline=None, derandomize=True)
@given(ORDERS, st.floats(0, 0.9))
def test_levels_owners_and_gaps_are_the_allocators_wherever_the_history_starts(
    tmp_path_factory, orders, lost
):
    gpu, live = Allocator(), []
    for line, order in enumerate([512, *orders]):
        with gpu.line(line):
            if order > 0:
                live.append(gpu.alloc(order))
            elif order and live:
                gpu.free(live.pop(order % len(live)))
            else:
                gpu.empty_cache()
    first = int(lost * len(gpu.history))
    path = saved(tmp_path_factory.mktemp("snapshot") / "s.pickle", gpu.snapshot(first))
    found = report(
        "summarize", path, *(f"--view={v}" for v in ("peaks", "at_peak", "pool", "memory"))
    )
    assert not found["warnings"]
    (peaks,), owners, pool, flows = found["tables"].values()
    states, pool = gpu.states[max(first - 1, 0) :], by_name(pool, "moment")
    peak = max(states, key=lambda state: state["allocated"])
    assert peaks["peak_allocated_bytes"] == peak["allocated"]
    assert peaks["initial_bytes"] == states[0]["allocated"]
    assert peaks["final_bytes"] == states[-1]["allocated"]
    assert peaks["peak_reserved_bytes"] == max(state["reserved"] for state in states)
    # A line is known if the history has its allocation, or the block lives to the end.
    known = {e["frames"][0]["line"] for e in gpu.history[first:] if e["action"] == "alloc"}
    wanted = Counter()
    for line, size in peak["owners"].items():
        wanted[line if line in known or line in states[-1]["owners"] else None] += size
    assert by_line(owners) == wanted
    for moment, state in (("peak", peak), ("end", states[-1])):
        for part in ("allocated", "reserved", "fragmented", "cached") * (moment in pool):
            assert pool[moment][f"{part}_bytes"] == state[part], (moment, part)
    actions = Counter(entry["action"] for entry in gpu.history[first:])
    assert sum(row["allocations"] for row in flows) == actions["alloc"]
    assert sum(row["frees"] for row in flows) == actions["free_completed"]


@pytest.fixture(scope="module")
def trained():
    return train(steps=2, layers=4)


def edited(gpu, entry=None, block=None):
    snapshot = copy.deepcopy(gpu.snapshot())
    for one in snapshot["device_traces"][0] if entry else ():
        entry(one)
    for one in (b for s in snapshot["segments"] for b in s["blocks"]) if block else ():
        block(one)
    return snapshot


def as_in_2022(block):
    history = dict(addr=block.pop("address"), real_size=block.pop("requested_size"))
    block["history"] = [history | {"frames": block.pop("frames")}]


def on_windows(one):
    for frame in one["frames"]:
        frame["filename"] = frame["filename"].replace("/home", "C:/Users").replace("/", "\\")


def with_native_frames(one):
    names = [("??", 0), ("", 0), ("/usr/local/src/Python/ceval.c", 4181), ("<invalid>", 0)]
    one["frames"][:0] = [
        dict(filename=f, line=n, name="at::empty") for f, n in names if one["frames"]
    ]


def high(one):
    one["addr" if "addr" in one else "address"] += 2**63


LAYOUTS = {
    "old blocks": dict(block=as_in_2022),
    "no times": dict(entry=lambda one: one.pop("time_us")),
    "windows": dict(entry=on_windows, block=on_windows),
    "c++ frames": dict(entry=with_native_frames, block=with_native_frames),
    "new keys": dict(entry=lambda one: one.update(pool_id=(0, 0), compile_context="N/A")),
    "frees skipped": dict(
        entry=lambda one: one.update(action=one["action"].replace("free_c", "?"))
    ),
    "pending": dict(
        block=lambda b: b.update(state=b["state"].replace("allocated", "pending_free"))
    ),
    "high addresses": dict(entry=high, block=high),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_has_the_same_owners(tmp_path, trained, layout):
    snapshot = edited(trained, **LAYOUTS[layout])
    found = tables(saved(tmp_path / "s", snapshot, protocol=2), "at_peak")["at_peak"]
    assert found == tables(saved(tmp_path / "t", trained.snapshot()), "at_peak")["at_peak"]
    assert (found[0]["name"], found[0]["held_bytes"]) == ("model.py:41 in forward", 128 * MIB)


def test_a_snapshot_without_times_reports_none(tmp_path, trained):
    path = saved(tmp_path / "s", edited(trained, **LAYOUTS["no times"]))
    for rows in tables(path, "peaks", "levels", "allocations", "pool").values():
        assert {v for row in rows for key, v in row.items() if key.endswith("_ns")} == {None}
    assert "no times" in run("summarize", path).out
    assert "Index" in run("summarize", path, "--view=levels").out


def test_a_bare_list_of_segments_is_its_final_state(tmp_path):
    gpu = Allocator(device=3)
    gpu.alloc(5 * MIB)
    path = saved(tmp_path / "s", gpu.segments)
    (peak,) = tables(path, "peaks")["peaks"]
    assert (peak["place"], peak["peak_allocated_bytes"], peak["peak_reserved_bytes"]) == (
        "gpu:3",
        5 * MIB,
        20 * MIB,
    )
    assert "no history and no stacks" in run("summarize", path).out


def test_each_device_is_treated_alone(tmp_path, trained):
    other = fragmented()
    segments = [*trained.segments, *(one | {"device": 2} for one in other.segments)]
    path = saved(
        tmp_path / "s",
        {"device_traces": [trained.history, [], other.history], "segments": segments},
    )
    found = tables(path, "peaks", "failures")
    peaks = {row["place"]: row["peak_allocated_bytes"] for row in found["peaks"]}
    assert peaks == {"gpu:0": max(s["allocated"] for s in trained.states), "gpu:2": 4 * GIB}
    assert [row["place"] for row in found["failures"]] == ["gpu:2"]


def test_expandable_segments_give_back_whole_pages(tmp_path):
    def entry(action, start, size):
        return dict(action=action, addr=GIB + start * MIB, size=size * MIB)

    history = [entry("segment_map", 0, 40), entry("alloc", 0, 30), entry("segment_map", 40, 60)]
    history += [entry("alloc", 30, 55), entry("alloc", 85, 10), entry("free_completed", 30, 55)]
    history += [dict(action="oom", size=GIB, device_free=0), entry("segment_unmap", 40, 40)]

    def segment(start, *sizes):
        blocks = [
            dict(size=abs(n) * MIB, state="inactive" if n < 0 else "active_allocated")
            for n in sizes
        ]
        total = sum(block["size"] for block in blocks)
        return dict(address=GIB + start * MIB, total_size=total, is_expandable=True, blocks=blocks)

    snapshot = {
        "segments": [segment(0, 30, -10), segment(80, -5, 10, -5)],
        "device_traces": [history],
    }
    rows = tables(saved(tmp_path / "s", snapshot), "pool")["pool"]
    keys = ("reserved_bytes", "fragmented_bytes", "cached_bytes")
    assert [[row[key] / MIB for key in keys] for row in rows] == [
        [100, 5, 0],
        [100, 20, 40],
        [60, 20, 0],
    ]


def test_stacks_name_the_users_line_and_the_library_it_called(tmp_path):
    gpu = Allocator()
    library = TORCH.replace("/torch", "/transformers/modeling_llama.py")
    with gpu.line(50), gpu.module(250, library), gpu.at(f"{TORCH}/nn/functional.py", 9, "silu"):
        gpu.alloc(4000)
    with gpu.module(250, library):
        gpu.alloc(3000)
    with (
        gpu.at("??", 0, "torch::autograd::Engine::thread_main()"),
        gpu.at("??", 0, "torch::autograd::generated::MmBackward0::apply()"),
    ):
        gpu.alloc(2000)
    with gpu.line(51), gpu.at("/tmp/torchinductor_ada/ab/cab.py", 7, "call"):
        gpu.alloc(1000)
    path = saved(tmp_path / "s", gpu.snapshot())
    assert [
        (r["name"], r["library"], r["purpose"]) for r in tables(path, "at_peak")["at_peak"]
    ] == [
        ("train.py:50 in main", "modeling_llama.py:250", "forward"),
        ("modeling_llama.py:250 in forward", None, "forward"),
        ("(backward pass)", "MmBackward0", "backward"),
        ("train.py:51 in main", None, None),
    ]
    assert (
        "ada" not in run("summarize", path, "--view=events", "--view=at_peak", "--format=json").out
    )


def test_annotations_become_ranges_even_with_an_end_lost(tmp_path, trained):
    def note(stage, name, entry):
        return dict(stage=stage, name=name, device=0, time_us=trained.history[entry]["time_us"])

    notes = [note("END", "setup", 6), note("START", "last", -3), {"device": 0, "time_us": 5}]
    path = saved(tmp_path / "s", trained.snapshot() | {"external_annotations": notes})
    rows = sorted(tables(path, "allocations")["allocations"], key=lambda row: row["time_ns"])
    assert [rows[n]["range"] for n in (0, len(rows) // 2, -1)] == ["setup", None, "last"]


def test_entries_that_do_not_pair_are_counted_and_the_end_still_holds(tmp_path, trained):
    snapshot = trained.snapshot()
    history = snapshot["device_traces"][0]
    history.remove(next(one for one in history if one["action"] == "free_completed"))
    history.remove([one for one in history if one["action"] == "alloc"][-1])
    found = report("summarize", saved(tmp_path / "s", snapshot), "--view=peaks")
    assert [(one["code"], one["count"]) for one in found["warnings"]] == [("unpaired_memory", 2)]
    assert found["tables"]["peaks"][0]["final_bytes"] == trained.state()["allocated"]


@pytest.mark.parametrize("suffix", ["json", "pb"])
def test_converting_keeps_every_answer(tmp_path, suffix):
    path = saved(
        tmp_path / "s", train(layers=4, leak=60 * MIB, steps=9, capacity=GIB // 2).snapshot(40)
    )
    run("convert", path, copied := tmp_path / f"copy.{suffix}")
    for command in (
        ["summarize"],
        ["explain"],
        ["summarize", "--view=memory", "--view=allocations"],
    ):
        assert run(*command, copied) == run(*command, path)


def test_a_snapshot_beside_a_trace_is_passed_over(tmp_path, trained):
    saved(tmp_path / "oom.pickle", trained.snapshot())
    assert "memory snapshot" in run("summarize", tmp_path).out
    write_trace(tmp_path / "run.json", [op("aten::mm", 0, 5)])
    assert "aten::mm" in run("summarize", tmp_path).out


def test_a_compressed_snapshot_comes_through_a_pipe(trained):
    data = gzip.compress(pickle.dumps(trained.snapshot()))
    assert "model.py:41" in run_process("summarize", "-", stdin=data).out


def test_nothing_that_a_pickle_names_is_called(tmp_path):
    class Touches:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    path = saved(tmp_path / "s", {"segments": [], "device_traces": [[Touches()]]})
    assert "names a class or function" in refusal("summarize", path)
    assert not (tmp_path / "touched").exists()


HEAD = b"\x80\x04\x8c\x08segments0"
LOOP = []
LOOP.append(LOOP)
UNSOUND = {
    "cut": (pickle.dumps(fragmented().snapshot())[:900], "cut short"),
    "memo index": (HEAD + b"Nr\xff\xff\xff\x7f.", "memory"),
    "false length": (HEAD + b"\x8e" + (2**40).to_bytes(8, "little"), "memory"),
    "deep key": (HEAD + b"})" + b"\x85" * 10**6 + b"Ns.", "nested too deeply"),
    "endless hash": (HEAD + b"})" + b"2\x86" * 80 + b"Ns.", "time"),
    "holds itself": (pickle.dumps({"segments": LOOP}), "layout"),
    "repeated": (pickle.dumps({"segments": [], "device_traces": [[{}] * 3000] * 3000}), "repeats"),
    "no device": (pickle.dumps({"segments": [], "device_traces": [[]]}), "empty"),
    "wild size": (pickle.dumps([dict(address=0, total_size=2**62, blocks=[])]), "no device could"),
}


@pytest.mark.parametrize("kind", UNSOUND)
def test_an_unsound_pickle_gets_one_line(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(contents, "_LEAST_SECONDS", 1)
    data, reason = UNSOUND[kind]
    (tmp_path / "s").write_bytes(data)
    assert re.search(reason, refusal("summarize", tmp_path / "s"))


def test_a_snapshot_over_the_limit_is_refused_unread(tmp_path):
    with open(tmp_path / "s", "wb") as file:
        file.write(HEAD)
        file.truncate(contents.MAX_BYTES + 1)
    assert "max_entries" in refusal("summarize", tmp_path / "s")


ODD = [None, -1, 0, 1, 2**31, 2**44, 2**63 - 1, -(2**63), 2**70, 1.5, "", "\ud800", b"x", [], {}]
ODD += [
    "alloc",
    "oom",
    "free_completed",
    "segment_map",
    "segment_free",
    "segment_unmap",
    "inactive",
]


def damaged(snapshot, chance):
    """With some values changed, keys lost or bytes overwritten."""
    if chance.random() < 0.25:
        data = bytearray(pickle.dumps(snapshot))
        data[chance.randrange(30, len(data))] = chance.randrange(256)
        return bytes(data)
    snapshot = copy.deepcopy(snapshot)
    blocks = [block for segment in snapshot["segments"] for block in segment["blocks"]]
    frames = [frame for block in blocks for frame in block["frames"]]
    kinds = [[snapshot], snapshot["segments"], blocks, frames, snapshot["external_annotations"]]
    kinds += snapshot["device_traces"] * 3
    for _ in range(chance.randint(1, 3)):
        one, other = chance.choices(chance.choice(kinds), k=2)
        key = chance.choice([*one, "is_expandable"])
        one[key] = chance.choice([*ODD, *[other.get(key)] * 10])
        if chance.random() < 0.1:
            del one[key]
    return pickle.dumps(snapshot)


def fuzz(path, seeds):
    gpu = train(steps=5, layers=2, leak=40 * MIB, capacity=300 * MIB)
    time = gpu.history[30]["time_us"]
    notes = [
        dict(stage=stage, name="ProfilerStep#1", device=0, time_us=time)
        for stage in ("START", "END")
    ]
    snapshot, read = gpu.snapshot(9) | {"external_annotations": notes}, 0
    for seed in seeds:
        path.write_bytes(damaged(snapshot, random.Random(seed)))
        try:
            trace = profkit.load(path)
        except profkit.ProfkitError as error:
            assert "\n" not in str(error)
            continue
        read += 1
        assert str(profkit.summarize(trace)) and str(trace.explain())
        assert sum(trace.at_peak["held_bytes"]) == sum(trace.peaks["peak_allocated_bytes"]), seed
    return read


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_damage_is_read_or_refused(tmp_path):
    assert 3 < fuzz(tmp_path / "s", range(20)) < 20
