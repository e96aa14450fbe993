"""Among the memory snapshots of a folder, the one that matters most."""

import os

from profkit.analysis.memory import peak_levels
from profkit.analysis.snapshot.pool import last_failures
from profkit.driver.caller import Caller
from profkit.driver.sources import Source
from profkit.formats import detect, files, folders
from profkit.model.trace import Trace


def fullest(source: Source, caller: Caller) -> Source:
    """One that ran out of memory, or else has the highest peak. Other sources stay as they are."""
    if not source.is_many or len(source.paths) < len(source.items):
        return source
    paths = list(folders.search(source.paths, list)[0])
    if len(paths) < 2 or not all(map(_is_snapshot, paths)):
        return source
    from profkit.driver.many import gather

    gathered = gather(source, _pressure, caller)
    caller.warn(source.name, gathered.notices(), already_shown=source.was_loaded)
    chosen = max(gathered.traces, key=lambda one: one.value)
    failed = sum(one.value[0] for one in gathered.traces)
    why = f"{failed:,} ran out of memory" if failed else "none ran out of memory"
    caller.say(
        f"of {len(gathered.traces):,} snapshots, {why}; this is {os.path.basename(chosen.path)}, "
        f"which has the highest peak{' among those' * bool(failed)}"
    )
    return source.only(chosen.path)


def _is_snapshot(path: str) -> bool:
    if not os.path.isfile(path):  # A pipe can be read only once.
        return False
    with files.opened(path) as stream:
        return detect.is_snapshot(stream)


def _pressure(trace: Trace) -> tuple[bool, int]:
    return bool(last_failures(trace)), max(peak_levels(trace).values(), default=0)
