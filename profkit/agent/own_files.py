"""Which source files are the program's own, and the names that the journal gives their lines."""

from __future__ import annotations

import os
import sys
from binascii import crc32
from stat import S_ISREG

from profkit.agent.home import raise_if_theirs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from profkit.agent.journal import Journal

MAX_SOURCE_BYTES = 2**22

_PYTHON = os.path.dirname(os.__file__)
_PROFKIT = os.path.dirname(os.path.dirname(__file__))
_FOLDER_NAMES = ("site-packages", "dist-packages", "torchinductor_", "torch_compile_cache")
_OFTEN_CHECKED_OUT = ("torch", "paddle", "jax", "transformers")


answers: dict[str, bool] = {}
"""Of `is_own`, for code that cannot afford a call."""


def is_own(path: str) -> bool:
    if path not in answers:
        answers[path] = _is_own(path)
    return answers[path]


def _is_own(path: str) -> bool:
    """Not Python's, an installed package's or a compiler's. Code from a string has no file."""
    packages = (getattr(sys.modules.get(name), "__path__", ()) for name in _OFTEN_CHECKED_OUT)
    folders = (_PYTHON, _PROFKIT, *(folder for paths in packages for folder in paths))
    if path.startswith(("<", *(folder + os.sep for folder in folders))):
        return False
    return not any(part.startswith(_FOLDER_NAMES) for part in path.split(os.sep))


class Names:
    """Spells lines as PyTorch does, and notes each file's checksum when it is first named."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._short: dict[str, str] = {}
        self.sampled: dict[tuple[str, int], int] = {}
        """The journal's label for each line that a sample has met."""

    def of(self, path: str, line: int, function: str) -> str:
        if path not in self._short:
            short = self._short[path] = _shortened(whole := os.path.abspath(path))
            try:
                if S_ISREG(os.stat(path).st_mode):  # reading a pipe would take the program's input
                    with open(path, "rb") as file:
                        checksum = crc32(file.read(MAX_SOURCE_BYTES))
                    self._journal.note(source=[short, checksum, whole])
            except (OSError, ValueError) as error:
                raise_if_theirs(error)
        return f"{self._short[path]}({line}): {function}"


def _shortened(path: str) -> str:
    """From the folder that the program started in, or else from the home folder."""
    home = os.path.join(os.path.expanduser("~"), "")
    if path.startswith(_START) and not (home.startswith(_START) and home != _START):
        return path[len(_START) :]
    return os.path.join("~", path[len(home) :]) if path.startswith(home) else path


try:
    _START = os.path.join(os.getcwd(), "")
except OSError:  # it has been deleted
    _START = os.sep
