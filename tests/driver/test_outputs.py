"""No command replaces a trace unasked, or leaves a part of a file behind."""

import gzip
import json
import os
import signal
import subprocess
import sys

import pytest

import profkit
from profkit.formats.existing import Content, content_of
from support import ROOT, SAMPLES, op, refusal, run

SAMPLE = SAMPLES / "run.pb"
EVENTS = [op("a", 1, 1)]
TRACE = json.dumps({"traceEvents": EVENTS})
KEPT = {
    "paddle": (SAMPLES / "cnn_p331.pb").read_bytes(),
    "legacy": (SAMPLES / "legacy_p262.profile").read_bytes(),
    "own": (ROOT / "tests/data/version_1/paddle.pb").read_bytes(),
    "json": TRACE.encode(),
    "utf-16": TRACE.encode("utf-16"),
    "list": json.dumps(EVENTS).encode(),
    "lines": json.dumps(EVENTS[0]).encode(),
    "long header": json.dumps({"notes": "x" * 10**5, "traceEvents": EVENTS}).encode(),
    "gzip": gzip.compress(TRACE.encode()),
    "cut gzip": gzip.compress(TRACE.encode())[:12],
    "corrupt gzip": b"\x1f\x8b\x08\x00" + b"junk" * 20,
    "sqlite": b"SQLite format 3\x00" + bytes(100),
    "snapshot": b"\x80\x04\x95\x10\x00\x00",
}
WRITERS = [
    *((command, SAMPLE, "-o") for command in ("summarize", "explain", "cost")),
    ("diff", SAMPLE, SAMPLE, "-o"),
    ("diff", SAMPLE, "--save"),
    ("convert", SAMPLE),
]


@pytest.mark.parametrize("command", WRITERS, ids=lambda words: f"{words[0]}{len(words)}")
def test_a_trace_is_replaced_only_by_force(command, tmp_path):
    target = tmp_path / "kept.json"
    for kind, data in KEPT.items():
        target.write_bytes(data)
        assert "--force" in refusal(*command, target), kind
        assert target.read_bytes() == data
    run(*command, target, "--force")
    assert target.read_bytes() != data


@pytest.mark.parametrize("form", ["table", "json", "csv", "markdown", "html"])
def test_a_report_replaces_an_earlier_one(form, tmp_path):
    target = tmp_path / "report"
    run("summarize", SAMPLES / "mem_spike.json.gz", "--view=events", "--format", form, "-o", target)
    run("summarize", SAMPLE, "-o", target)
    assert target.read_text() == run("summarize", SAMPLE).out


def test_a_baseline_replaces_a_baseline_and_a_report_does_not(tmp_path):
    for _ in range(2):
        run("diff", SAMPLE, "--save", tmp_path / "base.json")
    assert "holds a baseline" in refusal("summarize", SAMPLE, "-o", tmp_path / "base.json")


@pytest.mark.parametrize("name", ["t.pb", "t.json", "t.pb.zst", "t.json.gz"])
def test_our_own_traces_are_told_from_those_of_others(name, tmp_path):
    run("convert", SAMPLE, tmp_path / name)
    assert content_of(tmp_path / name) == Content.OWN_TRACE
    assert content_of(SAMPLES / "cnn_p331.pb") == Content.DATA


@pytest.mark.parametrize("name", ["t.pb", "t.json.gz", "t.folded"])
def test_save_loses_no_file_and_can_be_run_again(name, tmp_path):
    trace, target = profkit.load(SAMPLE), tmp_path / name
    target.write_bytes(KEPT["paddle"])
    with pytest.raises(profkit.ProfkitError, match="force=True"):
        trace.save(target)
    assert (target.read_bytes(), os.listdir(tmp_path)) == (KEPT["paddle"], [name])
    target.chmod(0o600)
    trace.save(target, force=True)
    profkit.load(SAMPLE).save(target)
    assert (target.read_bytes() != KEPT["paddle"], target.stat().st_mode & 0o777) == (True, 0o600)


SIGNALLED = """
import os, sys
from profkit.cli import main
from profkit.formats import outputs
number, sync = int(sys.argv.pop()), os.fsync
if sys.argv.pop() == "named":
    outputs._nameless = lambda folder: None
os.fsync = lambda file: (os.kill(os.getpid(), number), sync(file))
main()
"""


def signalled_while_writing(command, target, number, files="named", **options):
    words = [*command, target, files, int(number)]
    return subprocess.run([sys.executable, "-c", SIGNALLED, *map(str, words)], **options).returncode


@pytest.mark.parametrize("command", WRITERS[3:], ids=lambda words: f"{words[0]}{len(words)}")
@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM, signal.SIGQUIT])
def test_a_signal_leaves_no_part_behind(command, number, tmp_path):
    assert signalled_while_writing(command, tmp_path / "t.json", number) == 128 + number
    assert not os.listdir(tmp_path)


def test_even_a_kill_leaves_no_part_where_files_can_be_nameless(tmp_path):
    try:
        os.close(os.open(tmp_path, os.O_TMPFILE | os.O_WRONLY))
    except (AttributeError, OSError):
        pytest.skip("this file system has no nameless files")
    assert signalled_while_writing(WRITERS[-1], tmp_path / "t.pb", signal.SIGKILL, "any") == -9
    assert not os.listdir(tmp_path)


def test_nohup_still_holds(tmp_path):
    nohup = {"preexec_fn": lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)}
    assert signalled_while_writing(WRITERS[-1], tmp_path / "t.pb", signal.SIGHUP, **nohup) == 0
    assert os.listdir(tmp_path) == ["t.pb"]
