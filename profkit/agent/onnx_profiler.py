"""ONNX Runtime's profiler. Each session has its own, which is on from the session's start until
it is ended, once and for all. So `start` has nothing to do, and `stop` ends them all.
"""

from __future__ import annotations

import json
import os
from contextlib import suppress
from glob import escape, glob
from itertools import count
from time import monotonic_ns
from typing import Any
from weakref import ref

from profkit.agent.options import Options

NAME, SUFFIX, IS_BOUND, CAN_PAUSE = "ONNX Runtime", ".sessions", False, False


class Profile:
    """What one session records."""

    def __init__(self, session: Any, prefix: str) -> None:
        self.session, self.prefix = ref(session), prefix
        self.running: list[None] = []  # one for each run that is under way
        self.ends: list[int] = []  # of its runs, by which its clock is set against ours

    @property
    def files(self) -> list[str]:
        return glob(f"{escape(self.prefix)}_*")


_profiles: dict[int, Profile] = {}  # by the id of the native session
_saved: list[Profile] = []  # those whose session is gone, which ended them
_numbers = count()
_used_gpu = False


def new_prefix(folder: str) -> str:
    return os.path.join(folder, f"{os.getpid()}-onnx{next(_numbers)}")


def add(session: Any, prefix: str) -> None:
    global _used_gpu
    _used_gpu |= any(one.startswith(("CUDA", "ROCM")) for one in session.get_providers())
    if earlier := _profiles.get(id(session)):
        _saved.append(earlier)
    _profiles[id(session)] = Profile(session, prefix)


def profile_of(session: Any) -> Profile | None:
    profile = _profiles.get(id(session))
    return profile if profile and profile.session() is session else None


def has_gpu() -> bool:
    return True  # a session's providers say so, and `record` checks for kernels in the end


def used_gpu() -> bool:
    return _used_gpu


def in_backward() -> bool:
    return False


def obstacle(options: Options, is_stepping: bool, all_threads: bool) -> str | None:
    return None if _profiles else "spent"


def start(options: Options, all_threads: bool) -> None:
    pass


def can_stop(to_resume: bool, is_urgent: bool) -> bool:
    return is_urgent or not any(one.running for one in list(_profiles.values()))


def stop(path: str | None) -> None:
    """`path` gets a list of the sessions' own files."""
    profiles = [*_saved, *_profiles.values()]
    _saved.clear()
    _profiles.clear()
    for profile in profiles:
        if session := profile.session():
            session.end_profiling()
    if path:
        listed = {os.path.basename(file): one.ends for one in profiles for file in one.files}
        with open(path, "w") as file:
            json.dump({name: ends for name, ends in listed.items() if ends}, file)


def drop() -> bool:
    stop(None)
    return True


def after_fork() -> None:
    """The child shares each session's open file with its parent, so it is given another."""
    _saved.clear()
    for key, profile in list(_profiles.items()):
        if not profile.session():
            del _profiles[key]
            continue
        shared, profile.running = profile.files, []
        profile.prefix = new_prefix(os.path.dirname(profile.prefix))
        for descriptor in map(int, os.listdir("/dev/fd")):
            with suppress(OSError):  # the listing's own descriptor is closed by now
                if any(os.path.samestat(os.fstat(descriptor), os.stat(one)) for one in shared):
                    with open(f"{profile.prefix}_.json", "wb") as own:
                        os.dup2(own.fileno(), descriptor)


def tick(name: str) -> tuple[int, int]:
    now = monotonic_ns()  # it has no ranges of the user's
    return now, now


def rank() -> tuple[int, int] | None:
    return None
