"""The installed command against the right values for the reference traces."""

import os
import subprocess
import sys

import pytest

from support import SHARED

# `speed` is a benchmark, and so no test.
GROUPS = "paddle pytorch convert views cost record awkward formats diff explain ranks".split()  # noqa: SIM905
GROUPS += ["facts", "roofline", "released"]


@pytest.mark.shared
@pytest.mark.parametrize("group", GROUPS)
def test_group(group):
    settings = os.environ | {"PROFKIT": os.path.join(os.path.dirname(sys.executable), "profkit")}
    command = [sys.executable, SHARED.parent / "check", group]
    done = subprocess.run(command, env=settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
