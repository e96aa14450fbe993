"""A loaded trace is written as its file would be, whatever has become of that file."""

import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import profkit
from profkit.formats.chrome import document
from profkit.formats.chrome.document import PIECE_BYTES
from profkit.formats.chrome.reader import read
from profkit.formats.inputs import open_input
from profkit.formats.keep import Keep
from support import SAMPLES, op, run, span, write_trace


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


@given(st.lists(st.sampled_from([0, 900, 20_000]), min_size=1, max_size=40), st.integers(10, 14))
def test_each_byte_that_is_read_is_told_once(tmp_path_factory, sizes, power):
    events = [span("x" * size, 10 * n, 5) for n, size in enumerate([70_000, *sizes])]
    path, told = tmp_path_factory.mktemp("copies") / "t.json", []
    path.write_text(json.dumps({"traceEvents": events}))
    with pytest.MonkeyPatch.context() as patch, path.open("rb") as file:
        patch.setattr(document, "PIECE_BYTES", 2**power)
        patch.setattr(document, "_NEAR_THE_END", 2**power // 2)
        source = open_input(file)
        source.on_read = told.append
        assert len(read(source, Keep.DETAILS).host) == len(events)
    assert b"".join(told) == path.read_bytes()
