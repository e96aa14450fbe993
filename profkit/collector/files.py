"""Which processes get a trace of their own, under which names, and writing them."""

import os
import shlex
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from profkit.agent.journal import CALL, JOURNAL_SUFFIX, MODEL_KIND, say
from profkit.agent.options import SNAPSHOT_MARK, SNAPSHOT_SUFFIX
from profkit.collector.process import Process
from profkit.collector.segments import has_operators, obstacles
from profkit.enrich.recorded import RECORDED, remarks
from profkit.enrich.steps import steps_of
from profkit.errors import ProfkitError
from profkit.formats import files, packing, paddle_terms, wire
from profkit.formats.existing import Content, content_of
from profkit.formats.journal.log import Log
from profkit.formats.outputs import whole_file
from profkit.model.kinds import Kind
from profkit.model.notices import Notices
from profkit.model.trace import Trace


class Written(NamedTuple):
    path: str
    producer: str
    steps: list[int]  # the first and the last, if any
    step_source: int
    operators: int
    spans: int
    kernels: int
    in_warm_up: bool
    stop_reason: str
    remarks: list[str]
    warnings: Notices


def make_folder(output: str, force: bool) -> str:
    """Journals go beside the output, where they can be found if nobody lives to convert them."""
    if files.output_format(output)[0] not in ("pb", "json"):
        raise ProfkitError(f"{output}: record to .pb or .json, which `profkit convert` can read")
    target = Path(os.path.realpath(output))
    if target.is_dir():
        raise ProfkitError(f"{output}: cannot write: it is a folder")
    if target.exists() and not os.access(target, os.W_OK):
        raise ProfkitError(f"{output}: cannot write: permission denied")
    if not force and not _may_replace(output):
        raise ProfkitError(f"{output}: this is not an earlier recording; --force replaces it")
    try:
        return tempfile.mkdtemp(prefix=f"{target.name[:100]}.recording-", dir=target.parent)
    except FileNotFoundError:
        raise ProfkitError(f"{output}: cannot write: its folder does not exist") from None
    except OSError as error:
        raise ProfkitError(f"{output}: cannot write: {error.strerror}") from error


def _may_replace(path: str) -> bool:
    """Only an earlier recording: `-o config.json` may name a file that the program needs."""
    if (content := content_of(path)) == Content.OWN_TRACE:
        with suppress(ProfkitError):
            return msgspec.json.encode(RECORDED).strip(b"{}") in _header(path)
    return content == Content.NOTHING


def _header(path: str) -> bytes:
    """The part of a trace of profkit's that has its info."""
    with files.opened(path) as source:
        if not source.head.startswith(b"{"):
            for number, wire_type, size in wire.fields(source):
                field = wire.take(source, size) if wire_type == wire.LENGTH else b""
                if number == paddle_terms.MANIFEST_FIELD:
                    return packing.decompress(bytes(field))
        return bytes(source.head)


def _keep_snapshots(folder: Path, logs: list[Log], output: str, force: bool) -> list[str]:
    """Of the GPUs that ran out of memory. No file but an earlier one of these is replaced."""
    kept = []
    logs = [log for log in logs if log.facts["out_of_memory"]]
    for log, path in zip(logs, _paths(output, logs), strict=True):
        path = split_suffix(path)[0] + SNAPSHOT_SUFFIX
        while not force and not _may_replace_snapshot(Path(path)):
            path = f"{path.removesuffix(SNAPSHOT_SUFFIX)}.profkit{SNAPSHOT_SUFFIX}"
        with whole_file(path) as file:
            file.write((folder / log.last("out_of_memory")).read_bytes())
        kept.append(path)
    return kept


def _may_replace_snapshot(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return SNAPSHOT_MARK.encode() in file.read(2 * len(SNAPSHOT_MARK))
    return not path.exists()


def write_traces(folder: str, output: str, failed: bool, force: bool) -> list[Written]:
    """Convert the journals in `folder`. It is removed, unless a trace could not be written."""
    if not os.path.isdir(folder):
        raise ProfkitError(f"{output}: the recording is lost: the program removed {folder}")
    logs = _read_logs(Path(folder))
    if framework := next(filter(None, (log.last("no_gpu") for log in logs)), None):
        shutil.rmtree(folder, ignore_errors=True)
        raise ProfkitError(f"a GPU was asked for, but {framework} finds none")
    written = []
    try:
        for path in _keep_snapshots(Path(folder), logs, output, force) if failed else ():
            say(f"a GPU ran out of memory; to see why: profkit summarize {shlex.quote(path)}")
        processes = _with_a_trace([Process(log, Path(folder)) for log in logs])
        # An empty trace tells why it is empty, but is not worth an earlier recording.
        if not processes and not failed and (force or content_of(output) == Content.NOTHING):
            waited = [log for log in logs if log.facts["began"] or log.facts["held_back"]]
            processes = [Process(log, Path(folder), is_idle=True) for log in waited[:1]]
        for path in _paths(output, [process.log for process in processes]):
            process = processes.pop(0)  # lets go of each rank's events in turn
            written.append(_write(process, process.trace(failed), path, force))
    except ProfkitError as error:
        raise ProfkitError(f"{error}; what was recorded is kept in {folder}") from error
    shutil.rmtree(folder, ignore_errors=True)
    if not written and not failed and (reasons := [r for log in logs for r in obstacles(log)]):
        raise ProfkitError(f"nothing was recorded, because {reasons[0]}")
    return written


def _read_logs(folder: Path) -> list[Log]:
    logs = []
    for path in folder.glob(f"*{JOURNAL_SUFFIX}"):
        with suppress(ProfkitError):  # a process that died on its first record
            logs.append(Log(path.read_bytes()))
    return sorted(logs, key=lambda log: log.process["start"])


def _with_a_trace(processes: list[Process]) -> list[Process]:
    """Those that ran steps, else operators, and each rank. Launchers and workers get none."""
    candidates = [one for one in processes if not one.log.facts["loader_worker"]]
    tests: tuple[Callable[[Process], object], ...] = (
        lambda one: one.log.step_source,
        lambda one: has_operators(one.segments),
        lambda one: one.log.has_spans,
    )
    chosen: list[Process] = []
    for test in tests[:2]:
        chosen = chosen or list(filter(test, candidates))
    for test in tests:
        for one in candidates:
            if one.log.rank not in {None, *(other.log.rank for other in chosen)} and test(one):
                chosen.append(one)
    if not chosen:
        busy = [one for one in processes if one.log.has_spans or len(one.log.rows(CALL))]
        chosen, processes = busy[:1], busy
    by_pid = {one.log.process["pid"]: one for one in processes}
    for one in processes:
        if chosen and one not in chosen and (one.log.has_spans or len(one.log.rows(CALL))):
            _owner(one, by_pid, chosen).helpers.append(one.log)
    return sorted(chosen, key=lambda one: (one.log.rank or 0, one.log.process["start"]))


def _owner(helper: Process, by_pid: dict[int, Process], chosen: list[Process]) -> Process:
    ancestor: Process | None = helper
    for _ in by_pid:
        ancestor = ancestor and by_pid.get(ancestor.log.process["parent"])
        if ancestor and ancestor in chosen:
            return ancestor
    return next((one for one in chosen if one.log.rank == helper.log.rank), chosen[0])


def split_suffix(output: str) -> tuple[str, str]:
    """`run.json.gz` is `run` and `.json.gz`."""
    file_format, codec = files.output_format(output)
    at = len(output) - len(f".{file_format}{codec.suffix if codec else ''}")
    return output[:at], output[at:]


def _paths(output: str, logs: list[Log]) -> list[str]:
    if len(logs) == 1 and (logs[0].last("rank") or [0, 1])[1] <= 1:
        return [output]
    (stem, suffix), seen, paths = split_suffix(output), Counter[int | None](), []
    for rank in (log.rank for log in logs):
        tag = f"process{seen[rank]}" if rank is None else f"rank{rank}"
        again = f"-{seen[rank] + 1}" if seen[rank] and rank is not None else ""  # after a restart
        paths.append(f"{stem}.{tag}{again}{suffix}")
        seen[rank] += 1
    return paths


def _write(process: Process, trace: Trace, path: str, force: bool) -> Written:
    wanted = path
    while not force and not _may_replace(path):  # the program has written it since
        path = ".profkit".join(split_suffix(path))
    trace.warnings.extend(files.write(trace, path))
    if path != wanted:
        trace.warnings.add("name_taken", f"{wanted} is another file, and was left alone")
    log, host = process.log, trace.host
    stated = (label for one in (log, *process.helpers) for label in one.facts["label"])
    labels = {name for _, name, kind in stated if kind != MODEL_KIND}
    is_span = trace.name_matches(host.name, labels.__contains__) & ~host.is_a(Kind.MARK)
    was_bounded = bool(process.segments) or log.options.chosen_steps
    was_bounded &= "events_lost" not in process.warnings
    return Written(
        path,
        trace.info.producer,
        steps_of(trace).number[[0, -1]].tolist() if len(steps_of(trace)) else [],
        log.step_source,
        int(np.count_nonzero(host.is_a(Kind.OPERATOR) & ~is_span)),
        int(np.count_nonzero(is_span)),
        int(np.count_nonzero(trace.device.is_a(Kind.KERNEL))),
        was_bounded and log.step_source > 0 and not len(process.kept),
        process.stop_reason,
        remarks(trace),
        trace.warnings,
    )
