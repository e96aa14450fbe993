"""`cost`: measure every run of some traces, and report on them."""

import os
from collections.abc import Iterable, Sequence

from profkit.analysis.cost import VIEWS
from profkit.analysis.cost.report import Costs
from profkit.analysis.cost.samples import Samples
from profkit.analysis.views import Request
from profkit.driver import sources
from profkit.driver.caller import Caller
from profkit.driver.reports import check_views, chosen_views, deliver
from profkit.driver.sources import Source, about
from profkit.errors import ProfkitError
from profkit.formats.existing import Content
from profkit.formats.files import StrPath
from profkit.formats.folders import traces_in
from profkit.formats.keep import Keep
from profkit.formats.program import read_program
from profkit.model.notices import Notices
from profkit.model.table import Report


class Costing:
    """The options are checked before `measure`, so that a command can be recorded in between.

    `program` is a file or a list of operator types, and `run` names the range that is one run.
    The output may not be one of `other_inputs`, such as the arguments of that command.
    """

    def __init__(
        self,
        program: StrPath | Iterable[str] | None,
        run: str | None,
        caller: Caller,
        other_inputs: Sequence[str] = (),
    ) -> None:
        self._caller, self._warnings = caller, Notices()
        self._names: list[str] = []
        self._inputs = [path for path in other_inputs if path != "-"]
        if isinstance(program, str | os.PathLike):
            self._inputs.append(os.fspath(program))
            program = read_program(program)
        if other_inputs:
            caller.check_output(self._inputs, Content.TEXT)
        self._samples = Samples(run, program)

    def measure(self, all_sources: Sequence[Source]) -> None:
        traces = [one for source in all_sources for one in _traces_of(source)]
        self._names += [source.name for source in all_sources]
        self._inputs += [path for one in traces for path in one.paths]
        if self._inputs.count("-") > 1:
            raise ProfkitError("standard input can be read only once")
        self._caller.check_output(self._inputs, Content.TEXT)
        for one in traces:
            self._add(one)
        self._costs = Costs(self._samples)
        self._caller.warn("cost", self._costs.warnings)

    def _add(self, source: Source) -> None:
        loaded = sources.read_whole(source, Keep.SHAPES, self._caller)
        if loaded.whole.is_snapshot:
            raise ProfkitError(
                f"{loaded.path}: a memory snapshot has no operators or times to cost; "
                "`profkit summarize` says what holds its memory"
            )
        self._warnings.extend(loaded.whole.warnings)
        parts = [*loaded.parts, source.selection]
        with about(loaded.path):
            self._samples.add(loaded.whole, os.path.basename(loaded.path), parts)

    def report(self, views: Sequence[str], request: Request, caller: Caller) -> Report:
        views = checked_views(views, caller)
        caller.check_output(self._inputs, Content.TEXT)
        for_people = caller.format not in ("json", "csv")
        report = self._costs.report(views, request, self._warnings, for_people)
        return deliver(report, "cost", self._names, caller)


def checked_views(views: Sequence[str], caller: Caller) -> tuple[str, ...]:
    check_views(views, list(VIEWS))
    return chosen_views(views, caller, "ops")


def _traces_of(source: Source) -> list[Source]:
    found = (traces_in(item) if isinstance(item, str) else [item] for item in source.items)
    return [source._replace(items=(item,)) for items in found for item in items]
