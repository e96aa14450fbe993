"""Memory-bound operators in a row, each of which writes what the next one reads back."""

import numpy as np

from profkit.analysis.chains import names_of, operators_in, times_of
from profkit.analysis.explain.calls import fewer_launches, is_counted, shortened, work_in
from profkit.analysis.explain.causes import Suspect
from profkit.analysis.explain.causes.small_operators import SMALL_NS
from profkit.analysis.explain.examples import Example, number, quoted, time_a_step, when
from profkit.analysis.explain.program import fusing_the_update, program_of
from profkit.analysis.explain.replay import Change, Remedy, Replay
from profkit.enrich.code import code_of
from profkit.enrich.fusion import chains_of
from profkit.enrich.launches import LONGEST_DISPATCH_NS
from profkit.enrich.vocabulary import RUNS_COMPILED
from profkit.enrich.work import work_of
from profkit.model import intervals
from profkit.model.arrays import Ints, run_starts, sum_by

_MOST_NAMED = 3
_WORTH_COMPILING = 0.05  # of a step on a CPU, where compiled code has costs of its own
_WORTH_NAMING = 0.1  # of the saving


def find(replay: Replay) -> Suspect | None:
    trace = replay.trace
    (members, chain), left, optimizer = chains_of(trace)
    now, fused, longest = times_of(trace)
    # Fusing removes traffic and not arithmetic, so the slowest of the calls sets the pace.
    likely = np.where(optimizer >= 0, _at_usual_rate(replay, fused), np.maximum(fused, longest))
    best = np.where(np.isnan(left) | (optimizer >= 0), likely // 2, fused)
    if not len(replay.work):  # the time of tiny ones is not traffic: see `small_operators`
        likely = np.where(longest > SMALL_NS, likely, now)
    seen = is_counted(replay, members[run_starts(chain)]) & (likely < now)
    gain = np.where(seen, now - likely, 0)
    if gain.sum() <= (not len(replay.work)) * _WORTH_COMPILING * replay.step_ns * replay.count:
        return None
    is_fused, names = (likely < now)[chain], names_of(trace)

    def taking(time: Ints) -> Remedy:
        return shortened(replay, members[is_fused], (time / np.maximum(now, 1))[chain[is_fused]])

    by_name = sum_by(names.number, gain, len(names.values))
    first, *others = np.argsort(-by_name, kind="stable")[:_MOST_NAMED].tolist()
    named = [first, *(n for n in others if by_name[n] > _WORTH_NAMING * gain.sum())]
    places = ", ".join(
        f"{quoted(names.values[n])} ({time_a_step(replay, now[seen & (names.number == n)])})"
        for n in named
    )
    worst = int(np.argmax(gain * (names.number == first)))
    example = _example(replay, members[chain == worst])
    count = int(seen[chain].sum())
    spared = (
        f" Fusing also spares the host {number(replay, count - int(seen.sum()), 'launch call')}."
    )
    spared *= bool(len(replay.work))
    launches = fewer_launches(replay, members[is_fused], chain[is_fused])
    if not len(replay.work) and optimizer[worst] < 0:
        launches += _without_python(replay, members[chain == worst])
    return Suspect(
        f"{number(replay, count, 'memory-bound operator')} in "
        f"{number(replay, int(seen.sum()), 'chain')} take {time_a_step(replay, now[seen])}, and "
        f"each reads back what the last one wrote.{spared} Most is in {places}. See {example}.",
        _advice(
            replay,
            [names.values[n] for n in named],
            bool(optimizer[worst] >= 0),
            members[chain == worst],
        ),
        (*taking(likely), *launches),
        example,
        least=() if np.isnan(left).all() else taking((likely + now) // 2),
        most=(*taking(best), *launches),
    )


def _without_python(replay: Replay, worst: Ints) -> Remedy:
    """To compile the model that has this chain also removes the Python between its operators."""
    trace, layer = replay.trace, code_of(replay.trace).layer
    if not program_of(trace).is_torch or layer[work_of(trace).calls.host[worst[0]]] < 0:
        return ()
    rows = np.flatnonzero(trace.is_top_operator)
    start, end, thread = replay.host_spans(rows)
    is_inside = (layer[rows[:-1]] >= 0) & (layer[rows[1:]] >= 0) & (thread[:-1] == thread[1:])
    is_inside &= (end[:-1] < start[1:]) & (start[1:] - end[:-1] < LONGEST_DISPATCH_NS)
    return (Change(host=intervals.of(end[:-1], start[1:], thread[1:]).take(is_inside)),)


def _at_usual_rate(replay: Replay, fused: Ints) -> Ints:
    """An optimizer's update is all traffic. Fused, it goes at the rate of its median byte."""
    (members, chain), left, _ = chains_of(replay.trace)
    calls = work_of(replay.trace).calls
    moved = np.maximum(calls.moved_bytes[members], 0)
    pace = calls.time_ns[members] / np.maximum(moved, 1)
    order, total = np.lexsort((pace, chain)), sum_by(chain, moved, len(left))
    middle = np.searchsorted(np.cumsum(moved[order]), np.cumsum(total) - total // 2)
    usual = np.nan_to_num(left) * total * pace[order][middle]
    time: Ints = np.where(total > 0, np.minimum(usual, fused), fused).astype(np.int64)
    return time


def _example(replay: Replay, chain: Ints) -> Example:
    trace, rows = replay.trace, work_of(replay.trace).calls.host[chain]
    start, end = int(trace.host.start[rows[0]]), int(trace.host.end[rows].max())
    text = f"{operators_in(trace, chain)} {when(replay, start)}"
    if (launched := work_in(replay, chain)).any():
        events = replay.work.events
        start, end = int(events.start[launched].min()), int(events.end[launched].max())
    name = trace.names[trace.host.name[rows[0]]]
    return Example(text, start, end, name, code_of(trace).place(rows))


def _advice(replay: Replay, names: list[str], in_optimizer: bool, worst: Ints) -> str:
    trace, program = replay.trace, program_of(replay.trace)
    if in_optimizer:
        return fusing_the_update(trace)
    regions = replay.host_spans(trace.name_matches(trace.host.name, RUNS_COMPILED.match))
    first = replay.host_spans(work_of(trace).calls.host[worst[:1]])
    if not program.serves and intervals.covered_in_group(regions, first).any():
        return (
            "These run inside compiled code, but were not fused. Use torch.compile's default "
            "backend, inductor. If it is in use, TORCH_LOGS=output_code shows what it left out."
        )
    has_kernel = any("rmsnorm" in name.lower().replace("_", "") for name in names)
    return program.advice(
        "Fuse each chain into one kernel, with a compiler or a library's fused operator.",
        torch="Apply torch.compile to the model, or to those parts of it."
        + " torch.nn.functional.rms_norm is one operator." * has_kernel,
        server="Let the server compile the model (no --enforce-eager), or give these layers its "
        "fused operators.",
    )
