"""A loaded trace is written as its file would be, whatever has become of that file."""

import gzip

import pytest

import profkit
from support import SAMPLES, run


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("lost", [0, 4, 900])
@pytest.mark.parametrize("steps", [None, (8, 8)])
def test_saving_needs_no_file(tmp_path, lost, steps):
    packed = gzip.compress(gzip.decompress((SAMPLES / "step_before.json.gz").read_bytes()), 1)
    (path := tmp_path / "trace.gz").write_bytes(packed[: len(packed) - lost])
    run("convert", path, tmp_path / "wanted.json", *["--steps=8"] * bool(steps))
    trace = profkit.load(path).select(steps=steps)
    path.write_bytes(b"something else")
    trace.save(tmp_path / "saved.json")
    assert (tmp_path / "saved.json").read_bytes() == (tmp_path / "wanted.json").read_bytes()
