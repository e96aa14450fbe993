"""Run and record programs that use a framework: in a fresh Python, or in a fork of a warm one."""

import atexit
import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path
from unittest import mock

import profkit
from profkit.agent.options import OPTIONS_FILE, VARIABLE
from profkit.collector import program
from profkit.enrich.steps import steps_of
from profkit.formats import files
from profkit.formats.keep import Keep
from support import ROOT, Done, run

PROGRAMS = ROOT / "tests/programs"
TEN_STEPS = list(range(3, 13))
ENVIRONMENT = os.environ | {
    "PYTHONPATH": os.pathsep.join(map(str, (PROGRAMS, ROOT))),
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "KINETO_LOG_LEVEL": "6",
    "ORT_DISABLE_TELEMETRY": "1",  # or ONNX Runtime reports to its maker, from a thread
}
TORCH, PADDLE, JAX = ("torch", "torch._dynamo"), ("paddle",), ("jax",)
TRANSFORMERS = (*TORCH, "transformers.models.llama.modeling_llama")
ONNX = ("onnxruntime", "onnx")


def fresh(folder, *args, status=0):
    command = [sys.executable, *map(str, args)]
    settings = {"cwd": folder, "env": ENVIRONMENT, "timeout": 240}
    done = subprocess.run(command, capture_output=True, text=True, **settings)
    assert done.returncode == status, done.stderr
    return Done(status, done.stdout, done.stderr)


def record_fresh(folder, *args, options=(), status=0):
    """For what depends on the way in, or on the order of imports."""
    ours = ("-m", "profkit", "record", "-o", "run.pb", *options)
    return fresh(folder, *ours, "--", sys.executable, *args, status=status)


@cache
def _server(framework):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    server = subprocess.Popen([sys.executable, PROGRAMS / "server.py"], env=ENVIRONMENT, **pipes)
    atexit.register(server.communicate)
    return server


def _in_a_fork(folder, script, args, imports, environment):
    """`script` is a path, or the text of a program."""
    server = _server(imports[0])
    with tempfile.TemporaryDirectory() as scratch:
        out, err, job = (Path(scratch, name) for name in ("out", "err", "job.py"))
        for path, text in ((out, ""), (err, ""), (job, str(script))):
            path.write_text(text)
        arguments = [script if isinstance(script, Path) else job, *args]
        request = {"arguments": arguments, "folder": folder, "environment": environment}
        request |= {"streams": [out, err], "imports": imports}
        print(json.dumps(request, default=str), file=server.stdin, flush=True)
        status = int(server.stdout.readline())
        return Done(128 - status if status < 0 else status, out.read_text(), err.read_text())


def python(folder, script, *args, imports=TORCH, status=0):
    done = _in_a_fork(folder, script, args, imports, {})
    assert done.status == status, done.err
    return done


def record(folder, script, *args, imports=TORCH, options=(), status=0, environment=()):
    """`profkit record -o run.pb`, in this process."""
    ran = []

    def run_program(_, recording, chosen):
        Path(recording, OPTIONS_FILE).write_text(json.dumps(vars(chosen)))
        ran.append(
            _in_a_fork(folder, script, args, imports, {VARIABLE: recording, **dict(environment)})
        )
        return ran[0].status

    with mock.patch.object(program, "run", run_program), contextlib.chdir(folder):
        done = run("record", "-o", "run.pb", *options, "--", "python", status=None)
    assert done.status == status, ran[0].err + done.err
    return Done(status, ran[0].out, ran[0].err + done.err)


def operators(path):
    rows = profkit.load(path).operators
    return {row["name"]: row["calls"] for row in rows if not row["name"].startswith("(")}


def steps(path):
    return [row["step"] for row in profkit.load(path).steps]


def by_step(path, name):
    """For each step's number, how many events of that name began in it, on any thread."""
    trace = files.read(path, Keep.TIMES)
    assert not trace.warnings
    found = steps_of(trace)
    counts = Counter(found.at(trace.host.start[trace.name_matches(trace.host.name, name.__eq__)]))
    return {number: counts[at] for at, number in enumerate(found.number.tolist())}


def parents(path, name):
    nodes = (node for node in profkit.load(path).walk() if node.name == name)
    return Counter(node.parent and node.parent.name for node in nodes)
