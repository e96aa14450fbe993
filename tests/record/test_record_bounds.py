"""The steps of computations that other threads run later, and the cost of recording them."""

from unittest import mock

import numpy as np

from profkit.agent.options import Options
from profkit.collector import dispatch, slowdown
from profkit.collector.segments import Segment
from profkit.enrich import build
from profkit.model.events import HostEvents
from profkit.model.kinds import Kind
from profkit.model.trace import Thread, Trace


def running_ahead(module="jit_step"):
    """A call is traced, three are dispatched by 40, and a wait lasts until the last has run."""
    host = HostEvents.of(
        start=[0, 10, 20, 30, 50, 15, 100, 200, 250],
        end=[5, 18, 28, 38, 305, 99, 199, 249, 299],
        name=[1, 1, 1, 1, 2, 3, 3, 3, 3],
        kind=[Kind.INTERNAL] * 5 + [Kind.OPERATOR] * 4,
        thread=[0] * 5 + [1] * 4,
        correlation=[-1] * 5 + [7, 8, 9, 9],
        details=[0] * 5 + [1] * 4,
    )
    names, details = ["", "PjitFunction(step)", "wait", "dot"], [{}, {"hlo_module": module}]
    return build.assemble(Trace(names, details, [Thread(1, 1), Thread(1, 2)], host=host))


def test_a_step_is_done_when_its_computation_is_whatever_its_program_is_called():
    for module in ("jit_step", "jit__unknown"):
        done = dispatch.when_done(running_ahead(module), np.array([19, 29, 39, 400]))
        assert done.tolist() == [100, 200, 300, 400]


def test_each_step_gets_its_part_of_a_long_wait():
    trace = running_ahead()
    split = dispatch.with_waits_split(trace, trace.host.thread == 0, np.array([100, 200, 300]))
    waits = split.host.take(split.host.name == 2)
    assert (waits.start.tolist(), waits.end.tolist()) == ([50, 101, 201, 301], [99, 199, 299, 305])


def test_a_long_load_or_compilation_belongs_to_the_step_that_follows():
    def ends(is_call, *done):
        long = HostEvents.of(start=[50], end=[1000])
        returns = np.array([20, 30, 1010])
        return dispatch.clear_of(long, np.array([is_call]), np.array(done), returns).tolist()

    assert ends(False, 60, 70, 1020) == [20, 49, 1020]
    assert ends(True, 40, 70, 1020) == [40, 49, 1020]
    assert ends(False, 40, 70, 1020) == [40, 70, 1020]
    assert ends(False, 60, 990, 1020) == [49, 990, 1020]


def test_a_host_that_runs_ahead_of_its_work_gives_no_figure_for_the_cost():
    ends = np.arange(1, 31) * 10
    facts = {"token": [], "prompt": []}
    log = mock.Mock(value=ends, step_rows=np.arange(30), options=Options(), facts=facts)
    log.last.return_value = 1
    recording = np.arange(3, 13), [Segment(None, 0, 145, "steps", "JAX")]
    assert slowdown.measured(log, *recording, ends * 100) is None
    assert slowdown.measured(log, *recording, ends) == (10, 10, 15)
