"""Ranks merged into one timeline."""

import gzip
import json
import shutil
from collections import Counter, defaultdict
from decimal import Decimal

import pytest
from simulated_ranks import Simulation, tensor_and_data_parallel

from support import SAMPLES, SHARED, by_name, op, refusal, run, tables, write_trace

JOB = Simulation(4, tensor_and_data_parallel(4, 2), steps=4, jitter=0.2)


def load(path):
    data = path.read_bytes()
    return json.loads(gzip.decompress(data) if path.suffix == ".gz" else data, parse_float=Decimal)


def merged(folder, *options):
    """Each rank's events, told by the names of their processes."""
    target = folder.parent / "merged.json.gz"
    run("convert", folder, target, *options)
    events, ranks = load(target)["traceEvents"], defaultdict(set)
    for one in events:
        if one.get("name") == "process_name":
            ranks[one["pid"]].add(int(one["args"]["name"].removeprefix("rank ").partition(":")[0]))
    by_rank = defaultdict(list)
    for one in events:
        (rank,) = ranks[one["pid"]]
        by_rank[rank] += [one] * (one["ph"] != "M")
    return by_rank


def test_clocks_are_aligned(tmp_path):
    by_rank = merged(JOB.write(tmp_path / "job", clocks={1: 5 * 10**9 + 7, 3: -3600 * 10**9}))
    shifts = {
        found["ts"] - int(written["ts"])
        for rank, events in by_rank.items()
        for found, written in zip(events, JOB.events(rank), strict=False)
    }
    assert (len(by_rank), len(shifts)) == (4, 1)


@pytest.mark.parametrize(
    "source",
    [
        SAMPLES / "balanced_ranks",
        pytest.param(SHARED / "param/dlrm_8rank", marks=pytest.mark.shared),
    ],
)
def test_no_event_is_lost_and_no_flow_joins_two_ranks(tmp_path, source):
    def essence(events):
        links = ("correlation", "External id", "external id")
        return Counter(
            repr([*map(one.get, ("ph", "name", "cat", "tid")), float(one.get("dur", -1))])
            + repr({k: v for k, v in one.get("args", {}).items() if k not in links})
            for one in events
            if one["ph"] != "M"
        )

    (tmp_path / "job").symlink_to(source)
    by_rank = merged(tmp_path / "job")
    for rank, path in enumerate(sorted(source.iterdir())):
        assert essence(by_rank[rank]) == essence(load(path)["traceEvents"])
    ids = [{one["id"] for one in events if "id" in one} for events in by_rank.values()]
    assert len(set().union(*ids)) == sum(map(len, ids)) > 0


def test_ids_of_any_spelling_stay_apart(tmp_path):
    (tmp_path / "job").mkdir()
    ids = [{"id": 7}, {"id": "0x7f"}, {"id": "seven"}, {"id2": {"global": "0x7"}}, {"bind_id": 9}]
    for rank in range(2):
        events = [op("a", 0, 9, node=3) | one for one in ids]
        write_trace(tmp_path / "job" / f"{rank}.json", events, distributedInfo={"rank": rank})
    events = [one for rank in merged(tmp_path / "job").values() for one in rank]
    assert len({repr([one.get(key) for key in ("id", "id2", "bind_id")]) for one in events}) == 10
    assert all(one["args"] == {"node": 3} for one in events)


@pytest.mark.parametrize("kind", ["pytorch", "paddle"])
def test_kernels_stay_with_their_own_ranks_launches(tmp_path, kind):
    folder = tmp_path / "job"
    folder.mkdir()
    for rank in range(2) if kind == "paddle" else ():
        shutil.copy(SAMPLES / "run.pb", folder / f"rank{rank}.pb")
    if kind == "pytorch":
        JOB.write(folder)
    merged(folder)
    expected = Counter()
    for row in tables(folder, "operators")["operators"]:
        expected[row["name"]] += row["gpu_own_ns"]
    rows = by_name(tables(tmp_path / "merged.json.gz", "operators")["operators"])
    assert {name: row["gpu_own_ns"] for name, row in rows.items()} == expected


def test_steps_count_as_on_the_first_rank(tmp_path):
    job = Simulation(4, tensor_and_data_parallel(4, 4), steps=8, jitter=0.2)
    folder = job.write(tmp_path / "job", each=lambda rank: {"renumber": 10 * (rank == 2)})
    names = [
        [one["name"] for one in events if one["name"].startswith("Profiler")]
        for events in merged(folder, "--steps=2").values()
    ]
    assert names == [[f"ProfilerStep#{number}"] for number in (2, 2, 12, 2)]
    assert "no such step" in run("convert", folder, tmp_path / "x.json", "--steps=50", status=2).err
    assert not (tmp_path / "x.json").exists()


def test_a_window_is_the_same_time_on_every_rank(tmp_path):
    folder = JOB.write(tmp_path / "job", each=lambda rank: {"kept": range(rank % 2, 4)})
    by_rank = merged(folder, "--window=15ms:20ms")
    assert len({min(one["ts"] for one in events) for events in by_rank.values()}) == 1


@pytest.mark.parametrize("force", [(), ("--force",)])
def test_the_last_of_a_shell_pattern_is_never_replaced(tmp_path, force):
    paths = sorted(JOB.write(tmp_path).iterdir())
    before = paths[-1].read_bytes()
    assert "name of a new file" in refusal("convert", *paths, *force)
    assert "name of a new file" in refusal("convert", tmp_path, paths[-1], *force)
    assert paths[-1].read_bytes() == before


def test_a_lone_argument_is_the_input(tmp_path):
    assert "Missing argument 'OUT'" in run("convert", tmp_path, status=2).err


def test_a_merged_timeline_is_replaced_only_by_force(tmp_path):
    target = JOB.write(tmp_path) / "all.json"
    run("convert", tmp_path, target)
    first = target.read_bytes()
    assert "--force" in refusal("convert", tmp_path, target)
    run("convert", *sorted(tmp_path.iterdir()), target, "--force")
    assert target.read_bytes() == first
    assert run("convert", tmp_path, "-", "--to=json").out.encode() == first
    assert "JSON only" in refusal("convert", tmp_path, tmp_path / "all.pb")
