"""Damaged and hostile files: mended and counted, or turned down in one line."""

import gzip
import json
import random

import pytest

from profkit.analysis.summarize import summarize
from profkit.analysis.views import VIEWS, Request
from profkit.errors import ProfkitError
from profkit.formats import files, inputs
from profkit.formats.chrome import decode, document, mend, reader
from profkit.formats.keep import Keep
from profkit.render.terminal import Terminal
from support import (
    SAMPLES,
    alloc,
    by_name,
    kernel,
    launch,
    op,
    read_bytes,
    refusal,
    report,
    run,
    step,
    trace_of,
    write_trace,
)

EVENT = b'{"ph": "X", "cat": "cpu_op", "name": "%s", "pid": 1, "tid": 1, "ts": %d, "dur": 3%s}'
DAMAGE = {  # the name as written, what follows the duration, and the name that was meant
    "unescaped_quote": (b'say "hi", "a": 1', b"", 'say "hi", "a": 1'),
    "unescaped_backslash": (rb"C:\users\net.py", b"", r"C:\users\net.py"),
    "control_character": (b"two\nlines\x01", b"", "two\nlines\x01"),
    "invalid_utf8": (b"caf\xe9", b"", "caf\ufffd"),
    "bare_value": (b"odd", b', "args": {"a": -inf, "b": [nan]}', "odd"),
    "missing_value": (b"odd", b', "args": {"a": , "b": 1}', "odd"),
    "stray_comma": (b"odd", b', "args": {"a": [1, 2,], }', "odd"),
}


def listed(events):
    return b'{"traceEvents": [\n%s\n], "traceName": "x"}' % b",\n".join(events)


@pytest.mark.parametrize("keep", [Keep.TIMES, Keep.EVERYTHING])
@pytest.mark.parametrize("code", DAMAGE)
def test_damage_is_mended_wherever_a_batch_border_falls(code, keep, monkeypatch):
    written, after, meant = DAMAGE[code]
    monkeypatch.setattr("profkit.formats.pool.cores", lambda: 1)
    damaged = (0, 3, 4, 7)
    parts = [(written, after) if n in damaged else (b"sound", b"") for n in range(8)]
    text = listed(EVENT % (name, 10 * n, rest) for n, (name, rest) in enumerate(parts))
    for size in (*range(20, 260, 11), 10_000):
        monkeypatch.setattr(document, "PIECE_BYTES", size)
        trace = read_bytes(text, keep)
        names = [meant if n in damaged else "sound" for n in range(8)]
        assert trace.text(trace.host.name).tolist() == names, size
        assert [(notice.code, notice.count) for notice in trace.warnings] == [(code, 4)], size


@pytest.mark.parametrize("bracketed", [True, False])
@pytest.mark.parametrize("code", DAMAGE)
def test_events_that_are_damaged_alike_are_mended_as_each_is_alone(code, bracketed, monkeypatch):
    name, after, _ = DAMAGE[code]
    numbers = [b"0", b"7", b"007", b"12.50", b"1.", b"-3", b"2e3", b"9" * 25] * 3
    events = [
        EVENT % (name, n, b'%s, "id": %s' % (after, number)) for n, number in enumerate(numbers)
    ]
    text, calls = (b", " if bracketed else b"\n").join(events), []

    def decoded():
        calls.clear()
        batch, _, _, notices, _ = decode.decode(text, bracketed=bracketed, keep_rest=True)
        labels = [batch.labels[number] for number in batch.label]
        return labels, batch.ts.tolist(), list(map(bytes, [*batch.args, *batch.rest])), [*notices]

    monkeypatch.setattr(decode, "mend", lambda *a, **k: calls.append(a) or mend.mend(*a, **k))
    together = decoded()
    assert len(calls) < len(events) / 2
    monkeypatch.setattr(decode.Precedents, "add", lambda *_: None)
    assert decoded() == together
    assert len(calls) == len(events)


def test_text_that_looks_like_a_border_is_not_cut_at(monkeypatch):
    monkeypatch.setattr(document, "PIECE_BYTES", 64)
    inner = [{"name": "x", "ph": "X"}] * 20
    trace = trace_of([op("a", 10 * n, 5, inner=inner) for n in range(9)])
    assert (trace.text(trace.host.name).tolist(), len(trace.warnings)) == (["a"] * 9, 0)


def test_a_file_cut_anywhere_keeps_the_events_before_the_cut():
    events = [EVENT % (b"op", 10 * n, b', "args": {"a": [1, "b"]}') for n in range(3)]
    text = listed(events)
    ends = [text.index(one) + len(one) for one in events]
    for size in range(ends[0], len(text)):
        trace = read_bytes(text[:size], Keep.TIMES)
        assert len(trace.host) == sum(end <= size for end in ends), size
        assert "cut_short" in trace.warnings, size


def test_a_cut_gzip_file_is_read_up_to_the_cut():
    whole = (SAMPLES / "mem_spike.json.gz").read_bytes()
    trace = read_bytes(whole[: len(whole) // 2])
    assert "cut_short" in trace.warnings
    assert 0 < len(trace.host) + len(trace.frames) < 7000


def test_a_lost_kernel_time_is_a_call_with_no_duration(tmp_path):
    events = [op("mm", 5e6, 9), launch(1, 5e6), launch(2, 5e6 + 2)]
    path = write_trace(tmp_path / "t.json", [*events, kernel("k", 1, 0, 0), kernel("k", 2, 5e6, 4)])
    found = report("summarize", path, "--view=kernels", "--view=devices")
    row = found["tables"]["kernels"][0]
    assert (row["calls"], row["total_ns"], row["min_ns"]) == (2, 4000, 4000)
    (device,) = found["tables"]["devices"]
    assert (device["idle_ns"], device["unrecorded_ns"]) == (3000, 2000)
    assert [warning["code"] for warning in found["warnings"]] == ["lost_device_time"]


def test_times_of_zero_do_not_stretch_the_trace_back_to_1970():
    epoch = 1_700_000_000_000_000
    trace = trace_of([op("mm", epoch, 9), launch(1, 0, 0), kernel("k", 1, epoch + 2, 4)])
    assert (trace.span.end - trace.span.start, "lost_host_time" in trace.warnings) == (9000, True)
    trace = trace_of([op("mm", 5, 9), kernel("k", 1, -epoch, 0)], baseTimeNanoseconds=1000 * epoch)
    assert (trace.span.end - trace.span.start, "lost_device_time" in trace.warnings) == (9000, True)
    assert not trace_of([op("job", 0, 10**12), op("late", 10**12 - 5, 1)]).warnings


def test_launch_ids_that_two_processes_share_are_doubted():
    events = [launch(1, 1), kernel("k", 1, 20, 5)]
    assert "ambiguous_launch" in trace_of([*events, launch(1, 3, pid=2)]).warnings
    assert not trace_of([*events, launch(1, 3, tid=2), launch(2, 3, pid=2)]).warnings


def test_a_producer_that_is_named_too_late_in_the_file_is_noticed():
    name = {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "/host:CPU"}}
    events = [{"ph": "X", "name": "dot", "pid": 1, "ts": ts, "dur": 1} for ts in range(4000)]
    assert "reordered" in trace_of([*events, name]).warnings
    assert not trace_of([name, *events]).warnings


def test_a_kernel_cannot_long_outlast_its_successor():
    trace = trace_of([kernel("k", 1, 100, 2_500_000), kernel("k", 2, 140, 10)])
    assert trace.device.duration.tolist() == [40_000, 10_000]
    assert "inflated_kernel" in trace.warnings


@pytest.mark.parametrize("duration", [-5_000_000, 7.5e15])
def test_an_operator_with_no_end_stops_with_the_trace(duration):
    trace = trace_of([op("open", 5_000_000, duration), op("last", 5_000_010, 5)])
    assert trace.host.duration.tolist() == [15_000, 5000]
    assert "open_slice" in trace.warnings


def test_strict_turns_a_warning_into_status_2(tmp_path):
    path = tmp_path / "t.json"
    path.write_bytes(listed([EVENT % (b'a"b', 1, b"")]))
    assert 'a"b' in by_name(report("summarize", path)["tables"]["operators"])
    assert not run("summarize", path, "--strict", status=2).out


SAMPLE_PB = (SAMPLES / "run.pb").read_bytes()
BAD = {
    "is empty": b"",
    "not a trace": b"step 1: loss 0.3\n",
    "no traceEvents": b'{"loss": 0.3}',
    "nothing in the JSON list": b"[1, 2, 3]",
    "several files": listed([EVENT % (b"a", 1, b"")]) * 2,
    "cut short": SAMPLE_PB[:5000],
    "corrupt": SAMPLE_PB[:200] + b"\xff" * 40 + SAMPLE_PB[240:],
    "gzip data is corrupt": b"\x1f\x8b\x08\x00" + b"junk" * 20,
    "limit of 500 levels": listed([EVENT % (b"a", 1, b', "args": ' + b"[" * 10**6)]),
}


@pytest.mark.parametrize("cause", BAD)
def test_bad_input_gets_one_line_with_the_file_and_the_cause(cause, tmp_path):
    path = tmp_path / "input.json"
    path.write_bytes(BAD[cause])
    for line in (refusal("summarize", path), refusal("convert", path, tmp_path / "out.pb")):
        assert "input.json" in line
        assert cause in line
    assert list(tmp_path.iterdir()) == [path]


def test_a_missing_file_is_named(tmp_path):
    assert "absent.pb: No such file" in refusal("summarize", tmp_path / "absent.pb")


def test_an_event_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(document, "PIECE_BYTES", 2**12)
    monkeypatch.setattr(reader, "MAX_EVENT_BYTES", 2**20)
    assert len(trace_of([op("a", 1, 1, text="x" * 2**19)]).host) == 1
    with pytest.raises(ProfkitError, match="over the limit of 1 MiB"):
        trace_of([op("a", 1, 1, text="x" * 2**21)])


def test_a_compression_bomb_is_refused(monkeypatch):
    monkeypatch.setattr(inputs, "RATIO_FROM_BYTES", 2**20)
    with pytest.raises(ProfkitError, match="expands more than"):
        read_bytes(gzip.compress(b"[" + b" " * 2**24))


def _seeds(folder):
    events = [step(1, 0, 90), op("mm", 10, 20, **{"Input Dims": [[2, 3]]}), launch(1, 12)]
    events += [kernel("gemm", 1, 20, 9, grid=[1, 1, 1]), alloc(15, 8, 8, 1), alloc(40, -8, 0, 1)]
    events += [{"ph": ph, "name": "x", "ts": 50, "id": 1, "args": {"v": 1}} for ph in "BEbeCM"]
    header = {"distributedInfo": {"rank": 0}, "deviceProperties": [{"id": 0, "numSms": 8}]}
    kineto = write_trace(folder / "seed.json", events, **header).read_bytes()
    seeds = {"kineto": kineto, "paddle": SAMPLE_PB}
    for suffix in ("json", "pb"):
        files.write(read_bytes(SAMPLE_PB), folder / f"own.{suffix}")
        seeds[f"own {suffix}"] = (folder / f"own.{suffix}").read_bytes()
    paddle_json = SAMPLES.parent / "tests/data/paddle/synthetic_gpu.json.gz"
    return seeds | {"paddle json": gzip.decompress(paddle_json.read_bytes())}


_VALUES = [None, True, -1, 0, 2**63, 2**70, -1e300, 0.5, "", "x", "9" * 30, [], [[]], {}, {"a": {}}]


def _with_odd_value(data, chance):
    whole = place = json.loads(data)
    while True:
        key = chance.choice(list(place) if isinstance(place, dict) else range(len(place)))
        if "traceEvents" in place and chance.random() < 0.8:
            key = "traceEvents"
        if not (place[key] and isinstance(place[key], dict | list)) or chance.random() < 0.03:
            place[key] = chance.choice(_VALUES)
            return json.dumps(whole).encode()
        place = place[key]


def mutated(data, chance):
    if data.startswith(b"{") and chance.random() < 0.5:
        for _ in range(4):
            data = _with_odd_value(data, chance)
        return data
    for _ in range(chance.randint(1, 3)):
        at, size = chance.randrange(len(data) + 1), chance.choice([0, 1, 1, 1, 3, 40])
        punctuation = bytes([chance.choice(b'"\\{}[],:9-')])
        put = chance.choice([b"", chance.randbytes(size), punctuation, punctuation])
        data = data[:at] + put + data[at + size :]
    return data


def fuzz(folder, seeds):
    """Returns how many inputs gave tables, and how many were refused."""
    outcomes = [0, 0]
    for name, data in _seeds(folder).items():
        for seed in seeds:
            print(name, seed)
            try:
                trace = read_bytes(mutated(data, random.Random(seed)), Keep(seed % 3))
            except ProfkitError:
                outcomes[1] += 1
                continue
            outcomes[0] += bool(list(Terminal(80).lines(summarize(trace, VIEWS, Request()))))
            if seed % 3 == Keep.EVERYTHING:
                for suffix in ("json", "pb"):
                    files.write(trace, folder / f"out.{suffix}")
                    assert len(files.read(folder / f"out.{suffix}", Keep.TIMES).host) == len(
                        trace.host
                    )
    return outcomes


def test_fuzzed_files_give_tables_or_a_refusal(tmp_path):
    assert min(fuzz(tmp_path, range(36))) > 10
