"""Small files that ask for endless work are refused, under a cap on memory and processor time."""

import bz2
import gzip
import lzma
import resource
import struct

import numpy as np
import pytest
from exports import damaged, field, plane, tables_or_refusal

from profkit.agent import journal
from profkit.formats.packing import compress
from profkit.formats.wire import field_head
from support import ROOT, run_process

SIZE = 2**27
PADDLE = field(1, "1.0.2") + field(2, 0)
XPLANE_NAME = field(2, "/host:CPU")
LEGACY = field(1, field(1, "mul") + field(2, 1) + field(3, 2))
JOURNAL = journal.HEADER.pack(journal.MAGIC, 1, 0)
BOMBS = {  # the start of a file, and what then repeats
    "empty events": (b'{"traceEvents":[', b"{},"),
    "empty lines": (b'{"ph":"X"}\n', b"{}\n"),
    "numbers": (b"[", b"0,"),
    "spaces": (b"[", b" "),
    "brackets": (b'{"traceEvents":[', b']{"ph":1}'),
    "broken events": (b"[", b'{"ph"x'),
    "one event again and again": (b"[", b'{"ph":"X","ts":1},'),
    "header": (b'{"a":[', b"{},"),
    "trailer": (b'{"traceEvents":[],"a":[', b"{},"),
    "baseline": (b'{"profkit_baseline":1,"runs":[', b"{},"),
    "empty fields": (PADDLE, field(9, b"")),
    "numeric fields": (PADDLE, field(2, 0)),
    "empty threads": (PADDLE, field(3, b"")),
    "tiny threads": (PADDLE, field(3, field(1, 1))),
    "empty nodes": (PADDLE + field_head(3, SIZE), field(2, b"")),
    "empty planes": (plane("/host:CPU"), field(1, b"")),
    "empty rows": (field_head(1, SIZE) + XPLANE_NAME, field(3, b"")),
    "legacy": (LEGACY, field(1, b"")),
    "journal": (JOURNAL, struct.pack("<I", journal.TEXT) + b"{}\n" * 4),
    "sqlite": (b"SQLite format 3\x00", b"\x00"),
    "empty gzip members": (b"", gzip.compress(b"")),
}


def refusal_under_caps(path, as_sides=False):
    def caps():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    command = ("diff", path, path) if as_sides else ("summarize", path)
    done = run_process(*command, status=2, preexec_fn=caps)
    assert done.err.count("\n") == 1, done.err
    return done.err


def bomb(name, pack):
    start, unit = BOMBS[name]
    block = unit * (2**22 // len(unit))
    return pack(start + block) + pack(block) * 2**8


@pytest.mark.parametrize("name", BOMBS)
def test_a_small_file_of_endless_entries_is_refused(name, tmp_path):
    (path := tmp_path / "bomb").write_bytes(bomb(name, gzip.compress))
    assert "the limit of" in refusal_under_caps(path, name in ("baseline", "numbers"))


@pytest.mark.parametrize("pack", [compress, lzma.compress, bz2.compress])
@pytest.mark.parametrize("name", ["empty events", "empty nodes"])
def test_no_codec_gets_past_the_limits(name, pack, tmp_path):
    (path := tmp_path / "bomb").write_bytes(bomb(name, pack))
    assert "the limit of" in refusal_under_caps(path)


@pytest.mark.parametrize("name", ["empty events", "brackets", "empty fields", "empty planes"])
def test_such_entries_are_refused_uncompressed_too(name, tmp_path):
    start, unit = BOMBS[name]
    (path := tmp_path / "plain").write_bytes(start + unit * 2**22)
    assert "the limit of" in refusal_under_caps(path)


def test_the_chunks_in_our_own_protobuf_cannot_expand_without_limit(tmp_path):
    frame = compress(bytes(2**28 + 1))
    (path := tmp_path / "t.pb").write_bytes(PADDLE + field(1000, frame))
    assert "the limit of" in refusal_under_caps(path)


@pytest.mark.parametrize("track", [2**31 - 2, 2**32 - 5])
def test_a_journal_with_a_wild_track_is_refused(track, tmp_path):
    data = bytearray(
        gzip.decompress((ROOT / "tests/data/version_1/killed.journal.gz").read_bytes())
    )
    records = np.frombuffer(data, "<u4", offset=journal.HEADER.size).reshape(-1, 4)
    records[np.argmax(records[:, 0] % 16 == journal.ENTER), 1] = track
    (path := tmp_path / "t.journal").write_bytes(data)
    assert "the journal is corrupt" in refusal_under_caps(path)


def test_damaged_journals_give_tables_or_a_refusal():
    whole = gzip.decompress((ROOT / "tests/data/version_1/killed.journal.gz").read_bytes())
    outcomes = list(map(tables_or_refusal, damaged(whole.rstrip(b"\0") + bytes(32), 150)))
    assert set(outcomes) == {True, False}
