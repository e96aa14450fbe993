"""A server reads prompts and generates tokens in steps of different kinds, each judged apart."""

from dataclasses import replace

import numpy as np

from profkit.analysis.explain.replay import Replay
from profkit.enrich.steps import steps_of
from profkit.enrich.vocabulary import tokens_in
from profkit.model.kinds import PHASES, Role
from profkit.model.units import counted, time_text


def other_phases(replay: Replay) -> list[Replay]:
    """One for each phase but the commonest, unless the user chose a phase."""
    trace, times = replay.given, replay.scope.times
    if trace.phase:
        return []
    present = set(steps_of(trace).phase.tolist()) - set(times.steps.phase[replay.counted].tolist())
    replays = {role: Replay(replace(trace, phase=role)) for role in PHASES if role in present}
    return [one for role, one in replays.items() if one.scope.times.phase == role.name.lower()]


def time_a_token(replay: Replay) -> list[str]:
    times, host = replay.scope.times, replay.trace.host
    if not times.phase:
        return []
    names = replay.trace.text(host.name[times.steps.row[replay.counted]])
    tokens = np.array([tokens_in(name) for name in names])
    if not tokens.all():
        return []
    each = counted(round(tokens.mean()), "token")
    text = (
        f"A {times.phase} step handles {each}, at {time_text(replay.step_ns / tokens.mean())} each"
    )
    if times.phase == Role.DECODE.name.lower() and tokens.mean() > 1:
        text += f", and a request waits {time_text(replay.step_ns)} for its next"
    return [f"{text}."]
