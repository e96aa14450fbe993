"""The two ways into a recording: `profkit record`, and `with profkit.record(path)`."""

from __future__ import annotations

import os

from profkit.agent import session
from profkit.agent.journal import say
from profkit.agent.options import OPTIONS_FILE, STEP_SOURCES, VARIABLE, Options

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal

_from_the_parent = False


def record_this_process() -> None:
    global _from_the_parent
    from json import load

    folder = os.environ.get(VARIABLE, "")
    try:
        with open(os.path.join(folder, OPTIONS_FILE), "rb") as file:
            options = Options(**load(file))
    except OSError:
        return  # the parent has finished, and this process is a latecomer
    _from_the_parent = True
    session.Session(folder, options).start()


class record:
    """Record a `with` block, and write its trace to `path` however the block ends.

    The options are those of `profkit record`, but every step is kept unless `steps` is given.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        skip: int = 0,
        steps: int | None = None,
        step_on: Literal["auto", "optimizer", "model", "call"] = "auto",
        device: Literal["cpu", "gpu"] | None = None,
        shapes: bool = True,
        memory: bool = True,
        stacks: bool = False,
        host_memory: bool = False,
        force: bool = False,
    ) -> None:
        if step_on not in STEP_SOURCES or device not in (None, "cpu", "gpu"):
            raise ValueError(f"step_on is one of {STEP_SOURCES}, and device is 'cpu' or 'gpu'")
        if skip < 0 or (steps is not None and steps < 1):
            raise ValueError("skip is at least 0, and steps at least 1")
        self._path, self._force = os.path.abspath(path), force
        self._options = Options(
            skip=skip,
            steps=steps,
            chosen_steps=bool(skip or steps),
            exact_skip=True,
            max_seconds=None,
            step_on=step_on,
            device=device,
            shapes=shapes,
            memory=memory,
            stacks=stacks,
            host_memory=host_memory,
        )
        self._session: session.Session | None = None

    def __enter__(self) -> None:
        global _from_the_parent
        if session.current and not _from_the_parent:
            raise RuntimeError("a recording is already under way in this process")
        try:
            # Imported by name, since the layers above need NumPy and are not always there.
            self._files = __import__("profkit.collector.files", fromlist=["_"])
        except ImportError:
            say(f"{self._path} is not written: the spans go to the trace of `profkit record`")
            return
        folder = self._files.make_folder(self._path, self._force)
        if session.current:
            say("the program records itself, so `profkit record` steps aside")
            session.current.close()
        _from_the_parent = False
        self._session = session.Session(folder, self._options, lambda: self._save(True))
        try:
            self._session.start()
        except SystemExit:
            self._session.close()
            self._save(True)  # raises the error, which the journal has

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if self._session and self._session.pid == os.getpid():  # a forked child leaves it alone
            self._session.close()
            self._save(error is not None)

    def _save(self, failed: bool) -> None:
        assert self._session
        folder, self._session = self._session.folder, None
        traces = self._files.write_traces(folder, self._path, failed, self._force)
        if not traces:
            say(f"warning: nothing was recorded, so {self._path} was not written")
        for written in traces:
            for notice in written.warnings:
                say(f"warning: {written.path}: {notice.message}")
