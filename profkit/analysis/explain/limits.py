"""What was replayed, how well, and what the trace cannot tell."""

import numpy as np

from profkit.analysis.explain.causes import LEAST_SHARE, without_profiler
from profkit.analysis.explain.causes.host_work import quiet_end
from profkit.analysis.explain.examples import a_step
from profkit.analysis.explain.graph import Link
from profkit.analysis.explain.overhead import measured_slowdown
from profkit.analysis.explain.program import program_of
from profkit.analysis.explain.replay import Replay
from profkit.analysis.explain.scope import is_thinned
from profkit.analysis.steps import left_out
from profkit.enrich.launches import MOST_LOST_SHARE, SLACK_NS, lost_launches
from profkit.model import intervals
from profkit.model.kinds import Role
from profkit.model.units import counted, time_text

_WORTH_SAYING = 0.05  # a smaller share changes no conclusion


def headline(replay: Replay) -> list[str]:
    scope, took = replay.scope, time_text(replay.step_ns)
    times = scope.times
    if not scope.has_steps:
        lines = [f"The trace has no steps, so all {took} of it count as one."]
    else:
        (first, last), phase = times.steps.number[replay.counted][[0, -1]], times.phase
        step = f"{phase} step" if phase else "step"
        those = f"{replay.count:,} such steps from" if phase else "steps"
        many = f"A {step} takes {took}, the mean of {those} {first} to {last}."
        lines = [many if replay.count > 1 else f"{step.capitalize()} {first} took {took}."]
        own = (scope.end - scope.start)[replay.counted].mean()
        if abs(own - replay.step_ns) > _WORTH_SAYING * replay.step_ns:
            lines.append(
                "That is from the end of all earlier device work to the end of its own; "
                f"its range on the host lasts {time_text(own)}."
            )
        lines += left_out(times)
    recorded = replay.recorded.end - replay.recorded.start
    error = (np.abs(replay.unchanged_ns - recorded) / np.maximum(recorded, 1))[replay.counted].max()
    if error > LEAST_SHARE / 2:
        lines.append(f"The replay is off by up to {error:.0%}, so its savings are rough.")
    return [" ".join(lines), *scope.notes]


def limits(replay: Replay) -> list[str]:
    trace, work, (spans, link, _) = replay.trace, replay.work, replay.path
    notes, whole = [], replay.count * replay.step_ns
    if (added := without_profiler(replay)[1].mean()) >= LEAST_SHARE * replay.step_ns > 0:
        bare = f"which takes about {time_text(replay.step_ns - added)}"
        if measured := measured_slowdown(replay):
            bare = f"whose median step was measured at {time_text(measured.plain_ns)}"
        notes.append(
            f"The profiler itself adds about {time_text(added)} {a_step(replay)}. Savings are for "
            f"the program without it, {bare}."
        )
    if is_thinned(trace):
        notes.append(
            "Most backward operators lack their forward ones, so operators are missing from the "
            "trace. Idle time may be work that was left out, so its causes are not judged."
        )
    if (quiet := intervals.length(quiet_end(replay))) > _WORTH_SAYING * whole:
        notes.append(
            f"The last {time_text(quiet)} hold no event, and may be the profiler's own stop. "
            "Record more steps to tell."
        )
    unlinked = int(np.count_nonzero((work.events.launch < 0) & ~work.earlier))
    if len(work) and unlinked == len(work):
        notes.append(
            "No launches were recorded, so what the device waited for is a guess, and a cause "
            "may be missed. Record the runtime's calls too."
        )
    elif unlinked > _WORTH_SAYING * len(work):
        notes.append(f"{counted(unlinked, 'device event')} had no launch; theirs were inferred.")
    if len(work) and replay.scope.has_steps and len(replay.scope.start) == 1:
        notes.append("One step cannot show what overlapping it with the next would save.")
    is_lost = lost_launches(replay.given).is_lost
    if len(work) and is_lost.sum() > MOST_LOST_SHARE * len(is_lost):
        notes.append(
            f"{is_lost.mean():.0%} of the launches have no device event. "
            "The time in which their work may have run is not counted as idle."
        )
    if len(replay.held):
        notes.append("The time before the first device event went to work that was not recorded.")
    if abs(work.clock_shift) > SLACK_NS:
        shift = time_text(abs(work.clock_shift))
        notes.append(f"The device's clock disagrees with the host's, and was moved by {shift}.")
    unexplained = int((spans.end - spans.start)[link == Link.UNEXPLAINED].sum())
    if unexplained > _WORTH_SAYING * whole:
        notes.append(
            f"For {unexplained / whole:.0%} of the step a stream waited for something that is "
            "not in the trace. The replay keeps those waits as they were."
        )
    between = int((replay.recorded.start[1:] - replay.recorded.end[:-1])[replay.counted[1:]].sum())
    if between > _WORTH_SAYING * whole:
        notes.append(f"{time_text(between)} passed between the steps and is not explained here.")
    absent = {
        "device work": len(work),
        "a data loader": program_of(trace).serves
        or program_of(trace).generates
        or (replay.given.host.role == Role.DATALOADER).any(),
        "memory": len(replay.given.memory),
        "operators": trace.is_operator.any(),
    }
    if missing := [what for what, present in absent.items() if not present]:
        notes.append(f"Not in the trace, so not judged: {', '.join(missing)}.")
    return notes
