"""`convert`: write one trace in another format, or the ranks of a job as one timeline."""

import os

from profkit.driver import sources
from profkit.driver.caller import Caller
from profkit.driver.sources import Source
from profkit.errors import ProfkitError
from profkit.formats import files, folders
from profkit.formats.compression import Codec
from profkit.formats.keep import Keep
from profkit.model.notices import Notices
from profkit.model.selection import Selection


def convert(source: Source, to: str | None, caller: Caller) -> None:
    """Write to the caller's output, in the format `to` or else the one that its suffix names."""
    target = caller.output_file
    if not target and not to:
        raise ProfkitError("say which format to write to stdout: --to json or --to pb")
    file_format, codec = files.output_format(target or "", to)
    if caller.terminal_encoding and file_format in ("pb", "parquet"):
        raise ProfkitError(f"{to} is binary, and stdout is a terminal: name a file")
    if source.is_many:
        _write_job(source, file_format, codec, caller)
        return
    if source.paths:  # A trace in memory may be saved again, if that leaves the file as it is.
        caller.check_output(source.paths)
    _write_trace(source, file_format, codec, caller)


def _write_trace(source: Source, file_format: str, codec: Codec | None, caller: Caller) -> None:
    trace = sources.read(source, Keep.EVERYTHING, caller).trace
    notices = Notices()  # A closed pipe ends the block early, and quietly.
    with caller.open_output(caller.force) as file, files.compressed(file, codec) as stream:
        notices = files.write_stream(trace, stream, file_format)
    caller.show_warnings(caller.output_file or "standard output", notices)


def _write_job(source: Source, file_format: str, codec: Codec | None, caller: Caller) -> None:
    from profkit.analysis.ranks.digest import digest
    from profkit.driver.many import Found
    from profkit.driver.timeline import Timeline

    target = caller.output_file
    if target and os.path.isfile(target) and not folders.is_merged(target):
        # After `convert *.json`, the last rank stands where the output should.
        raise ProfkitError(
            f"{target}: the file exists and is no merged timeline, so even "
            f"{caller.spell('force')} does not replace it; end with the name of a new file"
        )
    caller.check_output(())
    # Whole traces set the clocks, since a step or two may hold too few collectives.
    whole = source._replace(selection=Selection(step_name=source.selection.step_name))
    found = Found(whole, digest, caller)
    if found.lone_trace:
        _write_trace(source.only(found.lone_trace), file_format, codec, caller)
        return
    if file_format != "json":
        raise ProfkitError(
            f"ranks merge into JSON only; write that, and convert it to {file_format}"
        )
    timeline = Timeline(source, found.latest_job(lambda one: one), caller)
    with caller.open_output(caller.force) as file, files.compressed(file, codec) as stream:
        timeline.write(stream)
