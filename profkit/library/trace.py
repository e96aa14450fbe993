"""One recording, as `profkit.load` returns it."""

from collections.abc import Iterator
from functools import cached_property

from profkit.analysis.views import VIEWS
from profkit.driver.sources import Loaded, Source
from profkit.driver.summarize import described
from profkit.library.recording import Recording
from profkit.library.tables import Report, Table
from profkit.model import trace as model
from profkit.model.node import DeviceEvent, Node, Walker
from profkit.model.notices import Notice
from profkit.model.selection import Bounds, Selection

_FROM_EXPLAIN = ("findings", "breakdown", "idle", "critical_path")


class Trace(Recording):
    """One trace. Each table is also an attribute, such as `trace.operators`."""

    def __init__(self, loaded: Loaded) -> None:
        self._loaded, self._events, self._source = loaded, loaded.trace, Source((loaded,))
        self._walker = Walker(loaded.trace)

    def __repr__(self) -> str:
        return f"<Trace: {described(self._events)}>"

    def __getattr__(self, name: str) -> Table:
        if name in _FROM_EXPLAIN:
            return self._explained[name]
        if name not in VIEWS:
            raise AttributeError(f"'Trace' object has no attribute {name!r}")
        return self.table(name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *VIEWS, *_FROM_EXPLAIN})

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

    def select(
        self,
        *,
        steps: Bounds | None = None,
        window_ns: Bounds | None = None,
        step_name: str | None = None,
        phase: str | None = None,
    ) -> "Trace":
        """The trace as `--steps`, `--window`, `--step-name` and `--phase` choose it."""
        return Trace(self._loaded.select(Selection(steps, window_ns, step_name, phase)))

    @cached_property
    def _explained(self) -> Report:
        return self.explain()
