import gzip
import pickle

import pytest
from exports import field, plane

from support import SAMPLES, read_bytes, refusal

NOT_READ = {
    "nsys export --type sqlite": b"NVIDIA Tegra Profiler Report 2026@4@1@191v0.\n\x0bLocal",
    "Nsight Compute": b"NVR\0\x02\0\0\0\x08\x07",
    "HDF5": b"\x89HDF\r\n\x1a\n",
    "Parquet": b"PAR1\x15\x04",
    "plugins/profile": b"H" + bytes(11) + field(1, 1.7e9) + field(3, "brain.Event:2"),
    "pprof": b"".join(field(1, field(1, n) + field(2, n + 1)) for n in (1, 3)) + field(2, "x"),
    "enable_profiling": field(1, 9) + field(2, "pytorch"),
    "no PyTorch memory snapshot": pickle.dumps({"weights": []}),
    "execution trace": b'{\n "schema": "1.1.1-chakra.0.0.4", "pid": 1,\n "nodes": [{"id": 2}]}',
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\n",
    "profkit diff": b'{\n "profkit_baseline": 1}',
    "any format": b"\x07\x01 nothing known",
}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("said", NOT_READ)
def test_a_file_that_is_not_read_is_named(said, pack, tmp_path):
    (tmp_path / "trace.json").write_bytes(pack(NOT_READ[said]))
    assert said in refusal("summarize", tmp_path / "trace.json")


def test_protobuf_files_are_told_apart_by_content():
    assert read_bytes((SAMPLES / "run.pb").read_bytes()).info.producer == "Paddle"
    # The size of the first plane can be any byte, "[" and "{" among them.
    for size in range(1, 140):
        assert read_bytes(plane("/host:" + "x" * size)).info.producer == "XLA"
    assert read_bytes(field(1, field(1, 3) + field(2, "/device:GPU:3"))).info.producer == "XLA"
