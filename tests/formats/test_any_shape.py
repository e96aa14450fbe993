"""Sound JSON of unusual shapes stays on the quick paths, and each level keeps what it says."""

import json

import pytest

from profkit.formats.chrome import decode, document, reader
from profkit.formats.chrome.mend import mend
from profkit.formats.keep import Keep
from profkit.model.notices import Notices
from support import event, kernel, launch, op, read_bytes


def text_of(events):
    return json.dumps({"schemaVersion": 1, "traceEvents": events}).encode()


@pytest.mark.parametrize("first", [{"uid": 7}, {"meta": {"name": "x"}, "uid": [1, 2]}])
def test_events_that_start_with_an_unknown_key_are_cut_apart_and_skimmed(monkeypatch, first):
    events = [first | op("aten::mm", 10 * n, 5) for n in range(300)]
    decoded = []

    def counting(text, **options):
        decoded.append(len(text))
        return decode.decode(text, **options)

    monkeypatch.setattr(document, "PIECE_BYTES", 1000)
    monkeypatch.setattr(reader, "decode", counting)
    monkeypatch.setattr(reader, "ordered_map", lambda f, tasks: ((t, f(t)) for t in tasks))
    trace = read_bytes(text_of(events), Keep.TIMES)
    assert (len(trace.host), len(trace.warnings)) == (300, 0)
    assert sum(decoded) < 6000  # These are the sample at the start, and the end of the list.


def test_one_damaged_event_among_those_costs_only_itself():
    events = [{"uid": n} | op("aten::mm", 10 * n, 5) for n in range(9)]
    trace = read_bytes(text_of(events).replace(b'"uid": 4,', b'"uid" 4 4,'))
    assert len(trace.host) == 8


@pytest.mark.parametrize("size", [700, 2**21])
def test_args_that_look_like_events_are_never_mended(monkeypatch, size):
    blob = [{"name": "x", "ph": "y", "v": n} for n in range(200)]
    events = [op("a", 0, 5), op("large", 10, 5, blob=blob), op("b", 20, 5)]
    mended = []
    monkeypatch.setattr(document, "PIECE_BYTES", size)
    monkeypatch.setattr(
        decode,
        "mend",
        lambda text, at, *rest, **more: mended.append(text[at:]) or mend(text, at, *rest, **more),
    )
    trace = read_bytes(text_of(events))
    assert list(trace.text(trace.host.name)) == ["a", "large", "b"]
    assert not trace.warnings
    assert not any(b'"large"' in text[:60] for text in mended)


@pytest.mark.parametrize(
    ("damaged", "meant"),
    [
        (b'"k": ,', {"k": None}),
        (b'"k": inf,', {"k": "inf"}),
        (rb'"k": "C:\work\a.py",', {"k": r"C:\work\a.py"}),
        (b'"k": "say "hi", twice",', {"k": 'say "hi", twice'}),
    ],
)
def test_the_sound_members_around_damage_stay_as_they_are(damaged, meant):
    around = {"dims": [[8, 4], []], "deep": [[[1]]], "inner": {"a": 1.5, "ts": 2}, "text": "a, b"}
    sound = op("aten::mm", 1, 2, mark=0, **around) | {"last": {"flat": [1, "x"]}}
    text = json.dumps(sound).encode().replace(b'"mark": 0,', damaged)
    notices = Notices()
    mended, end, _ = mend(text + b", {", 0, notices, is_event=True)
    assert json.loads(mended) == sound | {"args": meant | around}
    assert (end, len(notices)) == (len(text), 1)


def test_shapes_that_begin_late_in_the_file_are_kept(monkeypatch):
    monkeypatch.setattr(document, "PIECE_BYTES", 2**10)
    events = [op("a", 10 * n, 5) for n in range(60)]
    wanted = {"Input Dims": [[2]], "Input dims": [[3]], "Call stack": "f", "kernel": "k"}
    for n, (key, value) in enumerate((wanted | {"Module Hierarchy": "m"}).items(), 1):
        events[10 * n]["args"] = {key: value}
    traces = [read_bytes(text_of(events), keep) for keep in (Keep.SHAPES, Keep.DETAILS)]
    found, everything = ([one.details[n] for n in one.host.details] for one in traces)
    assert found == everything
    assert [n for n, details in enumerate(found) if details] == [10, 20, 30, 40, 50]


def test_each_level_keeps_its_details_and_equal_calls_share_theirs():
    events = []
    for n in range(1, 4):
        ids = {"External id": n, "Sequence number": n}
        events += [
            op("aten::mm", 100 * n, 50, **ids, **{"Input Dims": [[8, 4]], "Input type": ["float"]}),
            op("record_param_comms", 100 * n + 60, 5, **ids, **{"Collective name": "allreduce"}),
            launch(n, 100 * n + 5, grid=[2, 1, 1]),
            kernel("gemm", n, 100 * n + 9, 5, **{"registers per thread": 32}),
            event("cpu_op", "mark", 100 * n + 70, 0, **{"Call stack": "a.py(1): f"}) | {"ph": "i"},
        ]
    of_operators = [{}, {"shapes": [[8, 4]], "dtypes": ["float"]}, {"stack": ["a.py(1): f"]}]
    others = [{"collective": "allreduce"}, {"grid": [2, 1, 1]}, {"registers": 32}]
    levels = {Keep.TIMES: [{}], Keep.SHAPES: of_operators, Keep.DETAILS: of_operators + others}
    for keep in Keep:
        found = read_bytes(text_of(events), keep).details
        assert sorted(map(str, found)) == sorted(map(str, levels.get(keep, levels[Keep.DETAILS])))
