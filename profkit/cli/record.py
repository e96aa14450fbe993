import math
import os
import shlex
import shutil
import time
from collections.abc import Iterator, Sequence
from glob import escape, glob
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from profkit.agent.options import CALL, MODEL, OPTIMIZER, STEP_SOURCES, Options
from profkit.cli.options import force_option
from profkit.cli.startup import start_numpy
from profkit.errors import ProfkitError

if TYPE_CHECKING:
    from profkit.collector.files import Written

_STEP_ENDS = {MODEL: "a model call", OPTIMIZER: "the optimizer", CALL: "profkit.step()"}
_JAX_STEP_ENDS = _STEP_ENDS | {MODEL: "a jitted call", OPTIMIZER: "a jitted call with gradients"}
_NOT_FOUND, _CANNOT_RUN = 127, 126  # as a shell has them
_STARTED = time.time()


def _step_count(_ctx: click.Context, _param: click.Parameter, text: str) -> int | None:
    if text != "all" and not (text.isdecimal() and int(text)):
        raise click.BadParameter("write a number above 0, or all")
    return None if text == "all" else int(text)


def _seconds(_ctx: click.Context, _param: click.Parameter, seconds: float) -> float:
    if not math.isfinite(seconds):
        raise click.BadParameter("write a number of seconds, or 0 for never")
    return seconds


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", metavar="-- COMMAND...", nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    type=click.Path(readable=False),
    help="The trace: .pb or .json, with .gz or .zst if you like. [default: run-DATE-TIME.pb]",
)
@click.option(
    "--skip",
    type=click.IntRange(0),
    metavar="N",
    default=Options.skip,
    help=f"Steps of warm-up to leave out. [default: {Options.skip}]",
)
@click.option(
    "--steps",
    metavar="N|all",
    default=str(Options.steps),
    callback=_step_count,
    help=f"Steps to keep. [default: {Options.steps}]",
)
@click.option("--stop", is_flag=True, help="End the program once the steps are recorded.")
@click.option(
    "--step-on",
    type=click.Choice(STEP_SOURCES),
    default=Options.step_on,
    help="What ends a step; call is profkit.step().",
)
@click.option(
    "--max-seconds",
    type=click.FloatRange(0),
    metavar="S",
    default=Options.max_seconds,
    callback=_seconds,
    help="Stop recording after this long without a step; 0 for never. "
    f"[default: {Options.max_seconds:g}]",
)
@click.option(
    "--device",
    type=click.Choice(("cpu", "gpu")),
    help="Leave the GPU out, or insist on one. [default: what the program uses]",
)
@click.option("--shapes/--no-shapes", default=True, help="Input shapes. [default: on]")
@click.option("--memory/--no-memory", default=True, help="Tensors' memory. [default: on]")
@click.option("--stacks", is_flag=True, help="Also record Python calls. Slow.")
@click.option("--host-memory", is_flag=True, help="Also record Python's and NumPy's memory. Slow.")
@click.option(
    "--memory-history",
    is_flag=True,
    help="Should a GPU run out of memory, tell which lines held it. Slows each allocation.",
)
@force_option
def record(command: Sequence[str], output: str | None, force: bool, **given: Any) -> int:
    """Run COMMAND unchanged, and save a trace of some of its steps.

    It records PyTorch, Paddle, JAX and ONNX Runtime through their own profilers, and profkit.span
    in any Python program. Each rank of a distributed job gets a file. The exit status is the
    program's.

    \b
    Examples:
      profkit record -o run.pb -- python train.py --epochs 3
      profkit record --steps 5 --stop -- torchrun --nproc-per-node 2 train.py
    """
    source_of = click.get_current_context().get_parameter_source
    is_given = {key: source_of(key) != ParameterSource.DEFAULT for key in ("skip", "steps", "stop")}
    chosen = any(is_given.values())
    options = Options(**given, chosen_steps=chosen, exact_skip=is_given["skip"])
    output = output or time.strftime("run-%Y%m%d-%H%M%S.pb")
    status, written = _run(command, output, options, force)
    if not written and not status:
        raise ProfkitError(
            "nothing was recorded, so no file was written; it takes a Python program that runs "
            "PyTorch, Paddle, JAX, ONNX Runtime or profkit.span"
        )
    from profkit.cli.output import say

    for line in _files_and_advice(output, written) if written else ():
        say(line)
    return status


def run_recorded(command: Sequence[str], output: str) -> tuple[int, list[str]]:
    """Record with the default options. Returns the program's exit status and the files written.

    It says what was recorded, but leaves the files and their warnings to the caller.
    """
    status, written = _run(command, output, Options(), force=False)
    return status, [one.path for one in written]


def _run(
    command: Sequence[str], output: str, options: Options, force: bool
) -> tuple[int, list["Written"]]:
    start_numpy()
    from profkit.cli import progress
    from profkit.cli.output import clean_termination, say
    from profkit.collector import files, program
    from profkit.formats.existing import refuse_to_overwrite

    program.check_command(command)
    refuse_to_overwrite(output, [word.rpartition("=")[2] for word in command if word != "-"])
    folder = files.make_folder(output, force)
    try:
        status = program.run(command, folder, options)
    except OSError as error:
        shutil.rmtree(folder, ignore_errors=True)
        is_script = command[0].endswith(".py") and os.path.isfile(command[0])
        cause = "not a command; put python before it" if is_script else error.strerror
        say(f"error: {error.filename or output}: {cause}")
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN, []
    try:
        with clean_termination():
            progress.show("Writing")
            written = files.write_traces(folder, output, status != 0, force)
    except (KeyboardInterrupt, SystemExit):
        say(f"stopped before the trace was written; what was recorded is kept in {folder}")
        raise
    for line in _what_was_recorded(written, options, status):
        say(line)
    if options.device == "gpu" and not status and not any(one.kernels for one in written):
        where = f": {written[0].path} has host events alone" if written else ""
        raise ProfkitError(f"a GPU was asked for, but no kernel was recorded{where}")
    return status, written


def _what_was_recorded(written: list["Written"], options: Options, status: int) -> Iterator[str]:
    from profkit.model.units import counted

    if not written:
        if status:
            yield "nothing was recorded, so no file was written"
        return
    one = written[0]
    counts = {"operator call": one.operators, "kernel": one.kernels, "span": one.spans}
    what = ", ".join(counted(count, noun) for noun, count in counts.items() if count)
    what = what or ("steps alone" if one.steps else "no operator or span")
    whose = f" in the first of {len(written)} processes" if len(written) > 1 else ""
    yield f"recorded {what}{whose}"
    if one.steps:
        first, last = one.steps
        steps = f"step {first}" if first == last else f"steps {first} to {last}"
        ends = _JAX_STEP_ENDS if one.producer == "XLA" else _STEP_ENDS
        yield f"kept {steps}; {ends[one.step_source]} ends a step"
        yield from (text[0].lower() + text[1:-1] for text in one.remarks)
    elif not one.step_source:
        yield "found no steps; call profkit.step() at the end of each iteration"
    if one.in_warm_up:
        yield f"these are cold: no step was recorded after the warm-up (--skip {options.skip})"
    if any(one.stop_reason == "cap" for one in written):
        yield f"stopped after {options.max_seconds:g} s without a step (--max-seconds)"
    if any(one.stop_reason == "size" for one in written):
        yield "stopped when the trace grew large without a step (--max-seconds 0 goes on)"


def _files_and_advice(output: str, written: list["Written"]) -> Iterator[str]:
    from profkit.cli.output import warn
    from profkit.collector.files import split_suffix
    from profkit.model.units import size_text

    paths = [one.path for one in written]
    for one in written:
        warn(one.path, one.warnings)
    size = size_text(sum(map(os.path.getsize, paths)))
    yield f"wrote {paths[0]}{f' to {paths[-1]}' if len(paths) > 1 else ''} ({size})"
    if len(paths) > 1:
        stem, suffix = split_suffix(output)
        ranks = glob(f"{escape(stem)}.rank*{suffix}")
        # Other nodes write beside us on a shared disk, so only files older than this run count.
        if stale := sorted(p for p in ranks if p not in paths and os.path.getmtime(p) < _STARTED):
            yield f"warning: {stale[0]} is left from an earlier run"
        elif set(paths) <= set(ranks):
            yield f"next: profkit explain {shlex.quote(stem)}.rank*{suffix}"
            return
    yield f"next: profkit summarize {shlex.quote(paths[0])}"
