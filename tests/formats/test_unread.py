"""Whatever is left unread is counted and named, and `diff` does not judge such a file."""

import bz2
import gzip
import json
import lzma
import struct

import pytest
from exports import field, plane, training

from profkit.errors import ProfkitError
from profkit.formats.chrome import document
from profkit.formats.keep import Keep
from profkit.formats.packing import compress
from profkit.model.notices import INCOMPLETE
from support import SAMPLES, op, read_bytes, refusal, report, run, step, write_trace

EVENTS = [json.dumps(op("a", 10 * n, 5, k=[n])).encode() for n in range(8)]
FORMS = {
    "object": b'{"schemaVersion": 1, "traceEvents": [\n%b\n], "traceName": "x"}',
    "list": b"[%b]",
}


def is_incomplete(trace):
    return any(code in trace.warnings for code in INCOMPLETE)


def with_gap(form, gap, after=3):
    return FORMS[form] % (b",\n".join(EVENTS[:after]) + gap + b",\n".join(EVENTS[after:]))


@pytest.fixture(autouse=True)
def one_core(monkeypatch):
    monkeypatch.setattr("profkit.formats.pool.cores", lambda: 1)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("gap", [b"]\n", b"],", b",]", b"]]", b"},", b",[", b",x,"])
def test_events_after_a_stray_mark_are_read_wherever_a_piece_ends(form, gap, monkeypatch):
    for size in (*range(20, 400, 7), 10_000):
        monkeypatch.setattr(document, "PIECE_BYTES", size)
        trace = read_bytes(with_gap(form, gap), Keep.TIMES)
        assert len(trace.host) == 8, size
        assert [(one.code, one.count) for one in trace.warnings] == [("unreadable_event", 1)], size


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("gap", [b"]}", b"]},", b"] x ", b'], "a": 1},'])
def test_events_after_what_looks_like_the_end_are_counted(form, gap):
    (notice,) = read_bytes(with_gap(form, gap)).warnings
    assert notice.code in INCOMPLETE
    assert "which hold 5 events" in notice.message


@pytest.mark.parametrize("form", [*FORMS.values(), b"%b"])
def test_no_changed_or_added_mark_loses_an_event_in_silence(form):
    text = form % (b",\n" if b"[" in form else b"\n").join(EVENTS[:2])
    for at in range(len(text)):
        for mark in (b"]", b"}", b"[", b"{", b'"', b",", b""):
            for replaced in (0, 1) if text[at] in b'[]{},:"' else ():
                changed = text[:at] + mark + text[at + replaced :]
                try:
                    trace = read_bytes(changed, Keep.TIMES)
                except ProfkitError:
                    continue
                assert len(trace.host) == 2 or is_incomplete(trace), changed


def test_joined_documents_are_refused_or_flagged(monkeypatch):
    monkeypatch.setattr(document, "PIECE_BYTES", 300)
    parts = [*(form % b",".join(EVENTS) for form in FORMS.values()), b"\n".join(EVENTS)]
    for first, second in ((a, b) for a in parts for b in parts):
        try:
            trace = read_bytes(first + b"\n" + second)
        except ProfkitError:
            continue
        assert len(trace.host) == 16 or is_incomplete(trace), (first, second)


@pytest.mark.parametrize("damage", [b"]", b"]}"])
def test_diff_does_not_judge_such_a_file_even_once_it_is_converted(damage, tmp_path):
    steps = [step(n, 100 * n, 90) for n in range(9)]
    base = write_trace(tmp_path / "base.json", [*steps, *(op("a", 100 * n, 50) for n in range(9))])
    (new := tmp_path / "new.json").write_bytes(
        base.read_bytes().replace(b"}, {", b"}%b{" % damage, 1)
    )
    run("convert", new, tmp_path / "new.pb")
    for path in (new, tmp_path / "new.pb"):
        assert "cannot be judged" in run("diff", base, path, "--fail-above=3%", status=2).err


def test_a_profilers_list_is_not_left_open_but_another_may_be():
    assert is_incomplete(read_bytes(b"[" + b",".join(EVENTS)))
    assert not read_bytes(b"[" + b",".join(EVENTS).replace(b"cpu_op", b"mine")).warnings


@pytest.mark.parametrize(
    "last", [field(4, "node7"), plane("Task Environment", profile_start_time=1)]
)
def test_an_xplane_file_cut_between_planes_is_noticed(last):
    planes = [
        plane(name, [("row", [("work", 0, 5, {})])]) for name in ("/host:CPU", "/device:GPU:0")
    ]
    assert not read_bytes(b"".join([*planes, last])).warnings
    for count in (1, 2):
        assert is_incomplete(read_bytes(b"".join(planes[:count])))


def test_an_nsight_export_cut_inside_its_last_page_is_refused(tmp_path):
    path = training().save(tmp_path / "run.sqlite")
    whole = path.read_bytes()
    for missing in (1, 100, 4096):
        path.write_bytes(whole[:-missing])
        assert "damaged or cut short" in refusal("summarize", path)


@pytest.mark.parametrize("pack", [gzip.compress, lzma.compress, bz2.compress, compress])
def test_a_damaged_second_stream_is_not_taken_for_the_end(pack):
    first, second = pack(b"\n".join(EVENTS[:4]) + b"\n"), pack(b"\n".join(EVENTS[4:]))
    assert len(read_bytes(first + second).host) == 8
    with pytest.raises(ProfkitError, match="data is corrupt"):
        read_bytes(first + b"?" + second[1:])


def test_a_file_from_pzstd_is_read():
    text = with_gap("object", b",")
    frames = compress(text[:500]), compress(text[500:])
    trace = read_bytes(b"".join(struct.pack("<3I", 0x184D2A50, 4, len(f)) + f for f in frames))
    assert (len(trace.host), len(trace.warnings)) == (8, 0)


@pytest.mark.parametrize(
    "stated",
    [
        5,
        "x",
        None,
        {},
        [5],
        [[]],
        [[[], 1, "m"]],
        [{"a": 1}],
        [["c", -1, "m"]],
        [["c", 2**70, "m"]],
    ],
)
def test_malformed_warnings_in_a_trace_are_a_warning(stated, tmp_path):
    path = write_trace(tmp_path / "t.json", [op("a", 1, 1)], profkit={"warnings": stated})
    run("convert", path, tmp_path / "t.pb")
    run("convert", path, tmp_path / "out.json")
    for name in ("t.json", "t.pb", "out.json"):
        found = report("summarize", tmp_path / name)["warnings"]
        assert [one["code"] for one in found] == ["unreadable_header"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("keys", ["work runs profkit_baseline", "runs work profkit_baseline"])
def test_a_baseline_is_read_however_a_formatter_orders_it(keys, encoding, tmp_path):
    trace, path = SAMPLES / "step_before.json.gz", tmp_path / "base.json"
    run("diff", trace, "--save", path)
    wanted = report("diff", path, SAMPLES / "step_after.json.gz")
    saved = json.loads(path.read_text(), object_pairs_hook=lambda pairs: dict(reversed(pairs)))
    path.write_text(json.dumps({key: saved[key] for key in keys.split()}, indent=12), encoding)
    assert path.stat().st_size > 2**16
    assert report("diff", path, SAMPLES / "step_after.json.gz") == wanted
    assert "only `profkit diff` reads" in refusal("summarize", path)
    run("diff", trace, "--save", path)


@pytest.mark.parametrize("text", ["", "\n \n", "# nothing yet\n", "\ufeff"])
def test_an_empty_program_file_is_refused(text, tmp_path):
    (path := tmp_path / "ops.txt").write_text(text)
    assert "ops.txt: the program is empty" in refusal("cost", SAMPLES / "run.pb", "--program", path)
