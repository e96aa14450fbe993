"""The library's front door: `profkit.load` and what it returns. See docs/library.md."""

import warnings
from collections.abc import Iterator, Sequence

from profkit.analysis import summarize
from profkit.analysis.selection import Bounds, select
from profkit.analysis.views import VIEWS, Request
from profkit.formats import files
from profkit.formats.files import StrPath
from profkit.formats.keep import Keep
from profkit.model import trace as model
from profkit.model.node import DeviceEvent, Node, Walker
from profkit.model.notices import Notice
from profkit.model.table import Table


def load(path: StrPath) -> "Trace":
    """Read a trace in any format. Raises ProfkitError if the file cannot be read."""
    return Trace(files.read(path, Keep.EVERYTHING))


class Trace:
    """A recording. Each `summarize` view is also an attribute, such as `trace.operators`."""

    def __init__(self, events: model.Trace) -> None:
        self._events = events
        self._walker = Walker(events)

    def __repr__(self) -> str:
        return f"<Trace: {' '.join(summarize.headline(self._events))}>"

    def __getattr__(self, name: str) -> Table:
        if name not in VIEWS:
            raise AttributeError(f"'Trace' object has no attribute {name!r}")
        return self.table(name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *VIEWS})

    @property
    def metadata(self) -> model.Info:
        return self._events.info

    @property
    def warnings(self) -> list[Notice]:
        """What was repaired, dropped or doubtful."""
        return list(self._events.warnings)

    @property
    def roots(self) -> list[Node]:
        """The top-level host events, thread by thread in time order."""
        return self._walker.roots()

    def walk(self) -> Iterator[Node]:
        """Every host event, parents first."""
        return self._walker.walk(0, len(self._events.host))

    @property
    def device_events(self) -> list[DeviceEvent]:
        """Every device event in time order, also those whose launch was not recorded."""
        return list(map(self._walker.device_event, range(len(self._events.device))))

    def table(
        self,
        view: str,
        *,
        group_by: str | Sequence[str] = (),
        filter: str | None = None,
        sort: str | None = None,
        reverse: bool = False,
        top: int | None = None,
    ) -> Table:
        """One view of `profkit summarize`, with the options of the same names."""
        keys = (group_by,) if isinstance(group_by, str) else tuple(group_by)
        request = Request(keys, filter, (), sort, reverse, top)
        return summarize.summarize(self._events, [view], request).tables[0]

    def select(self, *, steps: Bounds | None = None, window_ns: Bounds | None = None) -> "Trace":
        """A part of the trace, as `--steps` and `--window` choose it."""
        return Trace(select(self._events, steps, window_ns))

    def save(self, path: StrPath, format: str | None = None) -> None:
        """Write the trace whole or not at all, as `format` or else the suffix says."""
        for notice in files.write(self._events, path, format):
            warnings.warn(f"{path}: {notice.message}", stacklevel=2)
