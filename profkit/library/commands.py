"""A function for each command. Its keywords are the command's options.

Each imports its own driver, since `profkit.load` would otherwise wait for all of them.
"""

import os
from collections.abc import Mapping
from typing import Unpack

from profkit.driver.summarize import summarize as run_summarize
from profkit.errors import ProfkitError
from profkit.library import arguments
from profkit.library.arguments import (
    Comparison,
    Explanation,
    Saving,
    StrPath,
    Summary,
    Traces,
    Words,
)
from profkit.library.tables import Report
from profkit.model import limits


def summarize(traces: Traces, view: Words = (), **options: Unpack[Summary]) -> Report:
    """Show where the time and memory went, in the default report or in the named views."""
    source, caller = arguments.source(traces, options), arguments.caller(options, Summary)
    request = arguments.request(options)
    return Report(run_summarize(source, arguments.several(view), request, caller), caller)


def explain(traces: Traces, *what_ifs: str, **options: Unpack[Explanation]) -> Report:
    """Say why the step is slow, and answer questions such as "gemm=2x"."""
    from profkit.driver.explain import explain as run_explain

    source, caller = arguments.source(traces, options), arguments.caller(options, Explanation)
    views, top = arguments.several(options.get("view", ())), arguments.request(options).top
    return Report(run_explain(source, what_ifs, views, top, caller), caller)


def diff(base: Traces, new: Traces | None = None, **options: Unpack[Comparison]) -> Report:
    """Compare two sides, or hold one against budgets. A gate that fails raises nothing."""
    from profkit.driver.diff import diff as run_diff

    sides = [arguments.source(side, options) for side in ((base,) if new is None else (base, new))]
    caller, rows = arguments.caller(options, Comparison), arguments.request(options)
    config = options.get("config") or False
    config = config if isinstance(config, bool) else os.fspath(config)
    return Report(run_diff(sides, _gates(options), config, caller, rows.top, rows.filter), caller)


def save_baseline(traces: Traces, path: StrPath, **options: Unpack[Saving]) -> None:
    """Write one side of a comparison to a small file, as `profkit diff --save` does."""
    from profkit.driver.diff import save_baseline as run_save_baseline

    run_save_baseline(arguments.source(traces, options), arguments.caller(options, Saving, path))


def convert(
    traces: Traces, path: StrPath, *, to: str | None = None, **options: Unpack[Saving]
) -> None:
    """Write a trace in another format, or the ranks of a job as one timeline."""
    from profkit.driver.convert import convert as run_convert

    run_convert(arguments.source(traces, options), to, arguments.caller(options, Saving, path))


def _gates(options: Comparison) -> limits.Gates:
    time, memory = options.get("fail_above"), options.get("fail_above_memory")
    budgets = options.get("budgets") or ()
    if isinstance(budgets, Mapping):
        budgets = [f"{label}={limit}" for label, limit in budgets.items()]
    try:
        return limits.Gates(
            None if time is None else limits.time_limit(str(time)),
            None if memory is None else limits.size_limit(str(memory)),
            tuple(map(limits.written_budget, arguments.several(budgets))),
        )
    except ValueError as error:
        raise ProfkitError(str(error)) from None
