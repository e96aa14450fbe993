import io
import sys
import time

import pytest

from profkit.cli import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "_REDRAW_SECONDS", 0.01)
    monkeypatch.setenv("TERM", "xterm")
    yield
    progress.end()


def wait_for(text):
    deadline = time.monotonic() + 60
    while text not in sys.stderr.getvalue():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_each_stage_shows_and_leaves_nothing_behind(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    with progress.reading(2_000_000) as update:
        update(1_000_000)
        wait_for("1.0 MB of 2.0 MB")
    wait_for("Working")
    with progress.cleared():
        assert sys.stderr.getvalue().endswith("\x1b[2K")
    progress.show("Writing")
    wait_for("Writing")
    progress.end()
    shown = sys.stderr.getvalue()
    time.sleep(0.03)
    assert shown.endswith("\x1b[2K") and sys.stderr.getvalue() == shown


def test_a_log_gets_no_progress(monkeypatch):
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    with progress.reading(None) as update:
        update(5)
        time.sleep(0.05)
    assert not sys.stderr.getvalue()
