"""What the driver needs to know of whoever called it: the command line or the library."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import BinaryIO, ClassVar

from profkit.errors import ProfkitError
from profkit.formats import existing
from profkit.formats.existing import Content
from profkit.formats.inputs import Progress as Progress
from profkit.formats.outputs import whole_file
from profkit.model.notices import Notices
from profkit.model.units import TIME_UNITS
from profkit.render import FORMATS


@dataclass
class Caller(ABC):
    """The options that all commands share. Each has the meaning of the flag of the same name."""

    strict: bool = False
    scheduler: str | None = None
    format: str = "json"
    unit: str | None = None
    output: str | None = None
    force: bool = False

    reads_in_processes: ClassVar[bool] = False
    """Whether each of many traces gets a process of its own."""

    def __post_init__(self) -> None:
        if self.format not in FORMATS:
            raise ProfkitError(f"no format is called {self.format!r}: use {', '.join(FORMATS)}")
        if self.unit not in (None, *TIME_UNITS):
            raise ProfkitError(f"no unit is called {self.unit!r}: use {', '.join(TIME_UNITS)}")

    @abstractmethod
    def say(self, message: str) -> None:
        """Pass on news that is not part of the result."""

    @abstractmethod
    def show_warnings(self, subject: str, notices: Notices) -> None: ...

    @abstractmethod
    def spell(self, switch: str) -> str:
        """Say how this caller turns a switch on, as in `--force` or `force=True`."""

    def progress(self, total_bytes: int | None) -> AbstractContextManager[Progress | None]:
        return nullcontext()

    @property
    def output_file(self) -> str | None:
        """The output, unless it is a stream that no check of files applies to."""
        return self.output

    @property
    def terminal_encoding(self) -> str | None:
        """The encoding of the terminal, if the output goes to one."""
        return None

    def open_output(self, replace: bool = True) -> AbstractContextManager[BinaryIO]:
        assert self.output is not None
        return whole_file(self.output, replace=replace)

    def warn(self, subject: str, notices: Notices, *, already_shown: bool = False) -> None:
        if not already_shown:
            self.show_warnings(subject, notices)
        if self.strict and notices:
            raise ProfkitError(
                f"{subject}: stopped, because {self.spell('strict')} allows no warning"
            )

    def check_output(self, inputs: Iterable[str], *replaceable: Content) -> None:
        """Check all that can be known of the output before the long work starts."""
        if path := self.output_file:
            existing.refuse_to_overwrite(path, inputs)
            existing.check_writable(path)
            if not self.force:
                existing.refuse_to_replace(path, replaceable, self.spell("force"))
