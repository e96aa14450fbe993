"""A loaded trace is written as its file would be, whatever has become of that file."""

import gzip

import pytest

import profkit
from profkit.formats.chrome.document import PIECE_BYTES
from support import SAMPLES, op, run, write_trace


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("lost", "steps"), [(0, (8, 8)), (4, None), (900, None)])
def test_saving_needs_no_file(tmp_path, lost, steps):
    packed = gzip.compress(gzip.decompress((SAMPLES / "step_before.json.gz").read_bytes()), 1)
    (path := tmp_path / "trace.gz").write_bytes(packed[: len(packed) - lost])
    run("convert", path, tmp_path / "wanted.json", *["--steps=8"] * bool(steps))
    trace = profkit.load(path).select(steps=steps)
    path.write_bytes(b"something else")
    trace.save(tmp_path / "saved.json")
    assert (tmp_path / "saved.json").read_bytes() == (tmp_path / "wanted.json").read_bytes()


def test_every_piece_of_a_plain_file_is_kept(tmp_path):
    path = write_trace(tmp_path / "t.json", [op("x" * 2000, n, 1) for n in range(4000)])
    assert path.stat().st_size > 3 * PIECE_BYTES
    profkit.load(path).save(tmp_path / "saved.pb")
    assert profkit.load(tmp_path / "saved.pb").operators["calls"] == [4000]
