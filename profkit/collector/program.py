"""Run the program with the recorder inside it, as if profkit were not in between."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from profkit import agent
from profkit.agent.options import OPTIONS_FILE, VARIABLE, Options
from profkit.agent.profilers import LIVE_SUFFIX
from profkit.errors import ProfkitError

_RELAYED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM")
_GROUP_SECONDS = 0.2  # schedulers signal a job's processes one by one
_STRAGGLER_SECONDS = 60
_PYTHON = re.compile(r"(?:python|pypy)[\d.]*t?(?:\.exe)?")
_QUIET_KINETO = {"KINETO_LOG_LEVEL": "6"}  # or it writes a line to stderr at each start and stop


def check_command(command: Sequence[str]) -> None:
    """Refuse a Python that is told to ignore the way in."""
    words = iter(command[1:] if _PYTHON.fullmatch(os.path.basename(command[0])) else ())
    for word in words:
        if not (found := re.match(r"-([bBdEiIOPqRsSuvx]*)([WXcm]?)(.*)", word)):
            return
        if flag := re.search("[IES]", found[1]):
            raise ProfkitError(
                f"python -{flag[0]} keeps profkit out of the program: leave the flag out, "
                "or use `with profkit.record(path)` in it"
            )
        if found[2] in ("c", "m"):
            return
        if found[2] and not found[3]:
            next(words, None)


def run(command: Sequence[str], folder: str, options: Options) -> int:
    """Returns the exit status as a shell gives it."""
    Path(folder, OPTIONS_FILE).write_text(json.dumps(vars(options)))
    path = [str(Path(agent.__file__).with_name("boot")), os.environ.get("PYTHONPATH")]
    ours = {VARIABLE: folder, "PYTHONPATH": os.pathsep.join(filter(None, path))}
    children: list[subprocess.Popen[bytes]] = []
    with _relaying_signals(children):
        environment = _QUIET_KINETO | dict(os.environ) | ours
        children.append(subprocess.Popen(command, env=environment, close_fds=False))
        status = children[0].wait()
    _wait_for_profilers(Path(folder))
    return 128 - status if status < 0 else status


@contextmanager
def _relaying_signals(children: list[subprocess.Popen[bytes]]) -> Iterator[None]:
    """Pass on the signals that came to this process alone.

    The program shares our process group, so that the terminal and job control work. Ctrl-C
    therefore reaches it directly, and nothing in a signal says so. A witness in the group does:
    it dies of a signal that came to all.
    """
    witness = _start_witness()

    def relay(number: int, frame: object) -> None:
        nonlocal witness
        if witness is None:  # Windows, where the console tells every process
            return
        seen, due = witness, time.monotonic() + _GROUP_SECONDS
        while seen.poll() is None and time.monotonic() < due:
            time.sleep(0.002)
        if seen.returncode is not None and seen is witness:
            _end(seen)
            witness = _start_witness()
        if seen.returncode != -number:
            for child in children:
                child.send_signal(number)

    numbers = [getattr(signal, name) for name in _RELAYED if hasattr(signal, name)]
    heard = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, relay) for number in heard}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        if witness:
            _end(witness)


def _start_witness() -> subprocess.Popen[bytes] | None:
    if sys.platform == "win32":
        return None
    quiet = subprocess.DEVNULL
    command = ["/bin/sh", "-c", "ulimit -c 0; read line"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet)


def _end(witness: subprocess.Popen[bytes]) -> None:
    witness.kill()
    witness.communicate()


def _wait_for_profilers(folder: Path) -> None:
    """A shell dies of SIGTERM at once, while the Python under it is still saving its trace."""
    due = time.monotonic() + _STRAGGLER_SECONDS
    for path in folder.glob(f"*{LIVE_SUFFIX}"):
        with suppress(KeyboardInterrupt):
            while _is_locked(path) and time.monotonic() < due:
                time.sleep(0.05)


def _is_locked(path: Path) -> bool:
    try:
        with path.open("r+b") as file:
            os.lockf(file.fileno(), os.F_TEST, 0)
    except OSError as error:
        return isinstance(error, BlockingIOError | PermissionError)
    return False
