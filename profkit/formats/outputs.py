"""Files that are written whole or not at all."""

import filecmp
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from profkit.errors import ProfkitError

_OPEN_FILES = "/proc/self/fd"


@contextmanager
def whole_file(path: str | os.PathLike[str], *, replace: bool = True) -> Iterator[BinaryIO]:
    """Write beside `path` and rename on success. An OSError becomes a line naming the file.

    Without `replace`, a file that is there must be empty or hold the very same bytes.
    """
    try:
        target = Path(path)
        if target.exists() and not target.is_file():  # A device or a named pipe cannot be replaced.
            with target.open("wb") as stream:
                yield stream
            return
        target = Path(os.path.realpath(target))
        partial = target.with_name(f".profkit-{os.urandom(6).hex()}.part")
        try:
            with _new_file(partial, _mode_of(target)) as file:
                yield file
            if not replace and _would_be_lost(target, partial):
                raise ProfkitError(f"{path}: the file exists; force=True replaces it")
            partial.replace(target)
        finally:
            with suppress(OSError):
                partial.unlink()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise ProfkitError(f"{path}: cannot write: {error.strerror or error}") from error


def _mode_of(path: Path) -> int | None:
    return stat.S_IMODE(path.stat().st_mode) if path.exists() else None


def _would_be_lost(old: Path, new: Path) -> bool:
    return old.exists() and old.stat().st_size > 0 and not filecmp.cmp(old, new, shallow=False)


@contextmanager
def _new_file(path: Path, mode: int | None) -> Iterator[BinaryIO]:
    """Where Linux allows, it has no name until it is whole, so even SIGKILL leaves nothing."""
    nameless = _nameless(path.parent)
    with nameless or path.open("xb") as file:
        if mode is not None:  # A private file stays private.
            os.chmod(file.fileno() if nameless else path, mode)
        yield file
        file.flush()
        os.fsync(file.fileno())
        if nameless:  # Python follows the link only if it is given a descriptor.
            os.link(f"{_OPEN_FILES}/{file.fileno()}", path, src_dir_fd=file.fileno())


def _nameless(folder: Path) -> BinaryIO | None:
    if hasattr(os, "O_TMPFILE") and os.path.isdir(_OPEN_FILES):
        with suppress(OSError):  # Network file systems have no such files.
            return open(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None
