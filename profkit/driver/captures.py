"""Find the captures of a trace's graphs, and tie its replays to them."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace

from profkit.enrich.graphs.captures import Graph, graphs_in
from profkit.enrich.graphs.graft import grafted
from profkit.enrich.graphs.replays import replayed, ties
from profkit.enrich.recorded import RECORDED
from profkit.enrich.steps import steps_of
from profkit.enrich.window import cut
from profkit.errors import ProfkitError
from profkit.formats import files, folders
from profkit.formats.keep import Keep
from profkit.model.notices import Notices
from profkit.model.trace import Trace, Window

_FOLDERS = ("capture_traces", "graph_capture_profile")
_RANK = re.compile(r"(?i)(?<![a-z])(?:rank|tp)[-_]?(\d{1,6})(?!\d)")


def tied(trace: Trace, path: str, named: Sequence[str]) -> Trace:
    """With the operators of its replays. Captures that the user named replace those beside it."""
    replays, warnings = len(set(trace.device.launch[replayed(trace)].tolist())), Notices()
    places = named or [folder for folder in _beside(path) if replays]
    own = graphs_in(trace) if replays else []
    graphs = own + [g for place in places for g in _read(place, trace, bool(named), warnings)]
    if not places and not graphs:
        return trace
    found = ties(trace, graphs, len(own)) if replays else []
    where = ", ".join(os.path.basename(os.path.abspath(place)) for place in places)
    if not replays:
        warnings.add("capture_unused", f"the trace replays no graph, so {where} was not used")
    elif not graphs:
        message = f"no graph was captured in {where}, so the replays have no operators"
        warnings.add("replay_untied", message, replays)
    else:
        message = f"replays match no graph in {where or 'this trace'}, so they have no operators"
        warnings.add("replay_untied", message, replays - len(found))
    message = "replays have operators but no shapes, since the captures leave their size open"
    warnings.add("replay_size_unknown", message, sum(not tie.is_sure for tie in found))
    result = grafted(trace, graphs, found) if found else trace
    result = replace(result, warnings=Notices([*trace.warnings, *warnings]))
    if own and RECORDED.items() <= trace.info.extra_info.items():
        # `record` keeps a capture from before the steps for this alone.
        starts = steps_of(result).start
        if len(starts) and own[0].end <= starts[0]:
            return cut(result, Window(int(starts[0]), result.span.end + 1), by_launch=True)
    return result


def _beside(path: str) -> list[str]:
    places = (os.path.join(os.path.dirname(path), name) for name in _FOLDERS)
    return [place for place in places if path != "-" and os.path.isdir(place)]


def _read(place: str, trace: Trace, is_named: bool, warnings: Notices) -> list[Graph]:
    """The graphs of the trace's own rank, or else of the lowest one, which has the same."""
    paths, damaged = folders.search([place], list) if os.path.isdir(place) else ([place], [])
    rank_of = {path: _rank_in(path) for path in paths}
    ranks = sorted({rank for rank in rank_of.values() if rank is not None})
    rank = trace.info.rank if trace.info.rank in ranks else next(iter(ranks), None)
    graphs = []
    for path in (path for path in paths if rank_of[path] in (rank, None)):
        try:
            graphs += graphs_in(files.read(path, Keep.DETAILS), os.path.basename(path))
        except ProfkitError as error:
            damaged.append(folders.Failure.of(path, error))
    if damaged and is_named:
        raise ProfkitError(f"{damaged[0].path}: {damaged[0].cause}")
    if damaged:
        message = f"left out the capture {os.path.basename(damaged[0].path)}: {damaged[0].cause}"
        warnings.add("unreadable_capture", message, len(damaged))
    return graphs


def _rank_in(path: str) -> int | None:
    return int(found[1]) if (found := _RANK.search(os.path.basename(path))) else None
