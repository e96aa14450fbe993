"""The command line against the right values for the reference traces."""

import os
import shlex
import subprocess
import sys
import tempfile

import pytest

from support import ROOT, SHARED

pytestmark = pytest.mark.shared

# `speed`, `pace` and `growth` are benchmarks. tests/record has the kinds of program that `harm`
# and `code` record.
GROUPS = [
    *("paddle", "pytorch", "convert", "views", "cost", "awkward", "formats", "diff", "explain"),
    *("ranks", "facts", "roofline", "causes", "gate", "snapshots", "rocprof"),
]


@pytest.fixture(scope="module")
def warm_command():
    with tempfile.TemporaryDirectory() as folder:
        words = [ROOT / "tests/warm_command.py", f"{folder}/socket"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, *words], **pipes) as server:
            assert server.stdout.readline()
            yield shlex.join([sys.executable, "-I", "-S", *map(str, words)])


def check(group, command):
    words = [sys.executable, SHARED.parent / "check", group]
    settings = os.environ | {"PROFKIT": command}
    done = subprocess.run(words, env=settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("group", GROUPS)
def test_group(group, warm_command):
    check(group, warm_command)


@pytest.mark.parametrize("group", ["record", "released"])
def test_the_installed_command(group):
    check(group, os.path.join(os.path.dirname(sys.executable), "profkit"))
