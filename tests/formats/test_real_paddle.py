"""Real Paddle opens the .pb files that profkit writes."""

import json
import subprocess
import sys

import pytest

from support import SAMPLES, SHARED, run, tables

pytestmark = pytest.mark.frameworks

PADDLES_TABLES = """
import json, sys
from paddle.profiler import load_profiler_result, SortedKeys
from paddle.profiler.profiler_statistic import StatisticData, _build_table

for path in sys.argv[2:]:
    result = load_profiler_result(path)
    data = StatisticData(result.get_data(), result.get_extra_info())
    assert "Operator Summary" in _build_table(data, SortedKeys.CPUTotal)
    operators = data.event_summary.items
    rows = {name: (o.call, o.cpu_time, o.general_gpu_time) for name, o in operators.items()}
    print(json.dumps(rows), file=open(sys.argv[1], "a"))
"""


def nested_in_themselves(path):
    rows = tables(path, "operators")["operators"]
    return {
        r["name"]
        for r in rows
        if r["calls"] and abs(r["cpu_mean_ns"] * r["calls"] - r["cpu_total_ns"]) > r["calls"]
    }


def assert_paddle_agrees(sources, folder):
    written = [folder / f"{number}.pb" for number in range(len(sources))]
    for source, target in zip(sources, written, strict=True):
        run("convert", source, target)
    subprocess.run([sys.executable, "-c", PADDLES_TABLES, folder / "out", *written], check=True)
    for source, line in zip(sources, (folder / "out").read_text().splitlines(), strict=True):
        theirs, twice = json.loads(line), nested_in_themselves(source)
        ours = [row for row in tables(source, "operators")["operators"] if row["calls"]]
        assert {row["name"]: row["calls"] for row in ours} == {n: r[0] for n, r in theirs.items()}
        for row in ours:
            if row["name"] not in twice:
                assert theirs[row["name"]][1:] == [row["cpu_total_ns"], row["device_total_ns"] or 0]
        assert len(twice) < len(ours) / 4


def test_samples_from_pytorch_and_paddle_3_3(tmp_path):
    names = ("mem_spike.json.gz", "cnn_p331.pb", "run.pb")
    assert_paddle_agrees([SAMPLES / name for name in names], tmp_path)


@pytest.mark.shared
def test_paddle_2_6_and_pytorch_on_gpus(tmp_path):
    names = ("paddle/transformer_p262.pb", "paddle/static_p262.pb", "paddle/static_p331.pb")
    names += ("hta/nccl_metadata.json.gz", "tracelens/mi300_bert_small.json.gz")
    assert_paddle_agrees([SHARED / name for name in names], tmp_path)
