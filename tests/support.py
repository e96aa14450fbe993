"""Small traces in PyTorch's dialect, and the command line. Times are microseconds."""

import io
import json
import os
import subprocess
import sys
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import profkit
from profkit.cli import main
from profkit.formats import files
from profkit.formats.keep import Keep

ROOT = Path(__file__).resolve().parent.parent
SAMPLES = ROOT / "sample_traces"
SHARED = ROOT.parent / "shared" / "traces"


def event(cat, name, ts, dur, pid=1, tid=1, **args):
    return dict(ph="X", cat=cat, name=name, pid=pid, tid=tid, ts=ts, dur=dur, args=args)


def op(name, ts, dur, **more):
    return event("cpu_op", name, ts, dur, **more)


def span(name, ts, dur, **more):
    return event("user_annotation", name, ts, dur, **more)


def step(number, ts, dur, **more):
    return span(f"ProfilerStep#{number}", ts, dur, **more)


def launch(correlation, ts, dur=1, name="cudaLaunchKernel", **more):
    return event("cuda_runtime", name, ts, dur, correlation=correlation, **more)


def kernel(name, correlation, ts, dur, device=0, stream=7, cat="kernel", **args):
    return event(cat, name, ts, dur, pid=device, tid=stream, correlation=correlation, **args)


def alloc(ts, change, total, address, gpu=None, tid=1):
    args = {"Bytes": change, "Total Allocated": total, "Addr": address}
    args |= {"Device Type": int(gpu is not None), "Device Id": -1 if gpu is None else gpu}
    return dict(ph="i", cat="cpu_instant_event", name="[memory]", pid=1, tid=tid, ts=ts, args=args)


def write_trace(path, events, **header):
    Path(path).write_text(json.dumps({"schemaVersion": 1, **header, "traceEvents": events}))
    return path


def read_bytes(data, keep=Keep.EVERYTHING):
    """The model's Trace of a file's bytes."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        return files.read(file.name, keep)


def trace_of(events, **header):
    return read_bytes(json.dumps({"schemaVersion": 1, **header, "traceEvents": events}).encode())


def loaded(events):
    """The library's Trace of these events."""
    with tempfile.TemporaryDirectory() as folder:
        return profkit.load(write_trace(Path(folder, "trace.json"), events))


def by_name(rows, key="name"):
    return {row[key]: row for row in rows}


class Done(NamedTuple):
    status: int
    out: str
    err: str


def _checked(status, out, err, expected):
    done = Done(status, out.decode(errors="replace"), err.decode(errors="replace"))
    assert "Traceback" not in done.err, done.err
    assert expected is None or done.status == expected, done
    return done


def run(*args, status=0):
    """Run the command line in this process, which is quick."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with (
        mock.patch.object(sys, "argv", ["profkit", *map(str, args)]),
        mock.patch.dict(os.environ, COLUMNS="80"),
        redirect_stdout(out),
        redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            code = stop.code or 0
    return _checked(code, out.buffer.getvalue(), err.buffer.getvalue(), status)


def run_process(*args, status=0, stdin=b"", **options):
    """Run the command line in a process of its own, for pipes and signals."""
    command = [sys.executable, "-m", "profkit", *map(str, args)]
    done = subprocess.run(command, input=stdin, capture_output=True, timeout=300, **options)
    return _checked(done.returncode, done.stdout, done.stderr, status)


def report(*args, status=0):
    return json.loads(run(*args, "--format", "json", status=status).out)


def tables(path, *views):
    """The JSON tables of `summarize`."""
    return report("summarize", path, *(f"--view={view}" for view in views))["tables"]


def refusal(*args):
    """The one line with which a command turns down bad input."""
    done = run(*args, status=2)
    assert not done.out
    assert done.err.count("\n") == 1, done.err
    return done.err
