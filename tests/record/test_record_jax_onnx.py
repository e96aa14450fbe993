"""`profkit record` on JAX and ONNX Runtime, as people write programs for them."""

import os

import pytest
from recording import (
    JAX,
    ONNX,
    PROGRAMS,
    TEN_STEPS,
    by_step,
    operators,
    parents,
    python,
    record,
    record_fresh,
    steps,
)

import profkit

pytestmark = pytest.mark.frameworks
ONCE_A_STEP = dict.fromkeys(TEN_STEPS, 1)


def unchanged(folder, imports, case, **settings):
    script = PROGRAMS / f"{'jax' if imports == JAX else 'onnx'}_cases.py"
    done = record(folder, script, case, imports=imports, **settings)
    assert done.out == python(folder, script, case, imports=imports).out
    return done


@pytest.mark.parametrize(
    "case",
    [
        "donating",
        "running_ahead",
        "logging_now_and_then",
        "several_functions",
        "with_a_callback",
        "ahead_of_time",
        "mapped",
        "on_a_thread",
        "annotated",
        "checking_for_nans",
    ],
)
def test_each_step_of_jax_holds_its_own_computation(case, tmp_path):
    unchanged(tmp_path, JAX, case)
    calls = operators(tmp_path / "run.pb")
    for name in calls:
        counts = by_step(tmp_path / "run.pb", name)
        if case in ("running_ahead", "logging_now_and_then", "mapped", "several_functions"):
            # A host that loses its core inside a call takes the computations of that time with it.
            assert (list(counts), calls[name] >= 5) == (TEN_STEPS, True)
        else:
            assert counts == ONCE_A_STEP
    assert calls
    if case == "annotated":
        assert parents(tmp_path / "run.pb", "train#7") == {"ProfilerStep#7": 1}


def test_a_wait_for_data_stays_in_the_steps_of_jax(tmp_path):
    record(tmp_path, PROGRAMS / "jax_cases.py", "starved", imports=JAX)
    assert sum(row["step_ns"] for row in profkit.load(tmp_path / "run.pb").steps) > 4 * 50e6


@pytest.mark.parametrize(("imports", "name"), [(JAX, "JAX"), (ONNX, "ONNX Runtime")])
def test_the_programs_own_profiler_comes_first(imports, name, tmp_path):
    assert f"runs {name}'s profiler itself" in unchanged(tmp_path, imports, "own_profiler").err
    assert len(steps(tmp_path / "run.pb")) >= 20


@pytest.mark.parametrize(
    "case",
    ["several_sessions", "bound", "made_again", "gone_early", "after_a_failed_run", "forking"],
)
def test_each_step_of_onnx_runtime_holds_a_run_of_each_session(case, tmp_path):
    unchanged(tmp_path, ONNX, case)
    assert os.listdir(tmp_path) == ["run.pb"]
    names = {"Tanh", "Cos"} if case == "several_sessions" else {"Tanh"}
    assert operators(tmp_path / "run.pb").keys() == names
    for name in names:
        assert by_step(tmp_path / "run.pb", name) == ONCE_A_STEP


def test_threads_that_share_a_session(tmp_path):
    unchanged(tmp_path, ONNX, "on_threads")
    assert steps(tmp_path / "run.pb") == TEN_STEPS
    assert operators(tmp_path / "run.pb")["Tanh"] >= 6  # runs cross the borders of steps


def test_a_session_outlasts_a_long_wait_and_a_long_warm_up(tmp_path):
    program = "import time, onnx_cases as c; one = c.session(); time.sleep(0.4); c.loop(one)"
    record(tmp_path, program, imports=ONNX, options=["--max-seconds=0.1", "--skip=15", "--steps=3"])
    assert by_step(tmp_path / "run.pb", "Tanh") == {15: 1, 16: 1, 17: 1}


def test_a_loaders_worker_does_not_go_on_collecting_events(tmp_path):
    program = """
import os, onnx_cases as c
from profkit.agent import wrappers
options = c.onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
one = c.session(options=options)
if not os.fork():
    wrappers.become_loader_worker()
    c.loop(one)
    os._exit(bool(one._sess.end_profiling()))
c.loop(one)
assert os.wait()[1] == 0
"""
    record(tmp_path, program, imports=ONNX)
    assert by_step(tmp_path / "run.pb", "Tanh") == ONCE_A_STEP


def test_a_session_that_has_been_ended_says_what_to_do(tmp_path):
    program = """
import profkit, onnx_cases as c
one = c.session()
for _ in range(5):
    c.loop(one)
    profkit.step()
"""
    assert "give --step-on call" in record(tmp_path, program, imports=ONNX).err
    record(tmp_path, program, imports=ONNX, options=["--step-on=call"])
    assert by_step(tmp_path / "run.pb", "Tanh") == {3: 20, 4: 20}


def test_a_decoding_loop_around_a_session_has_phases(tmp_path):
    unchanged(tmp_path, ONNX, "decoding")
    phases = {row["step"]: row["phase"] for row in profkit.load(tmp_path / "run.pb").steps}
    assert phases == {n: "decode" if n % 8 else "prefill" for n in range(8, 18)}


def test_frameworks_that_are_imported_after_the_recorder_and_used_together(tmp_path):
    program = """
import jax_cases, onnx_cases, profkit, jax
one, step = onnx_cases.session(), jax.jit(jax_cases.loss)
for _ in range(15):
    with profkit.span("mine"):
        one.run(None, {"x": onnx_cases.BATCH})
    float(step(onnx_cases.BATCH, onnx_cases.BATCH))
"""
    record_fresh(tmp_path, "-c", program)
    trace = profkit.load(tmp_path / "run.pb")
    assert {node.parent.name for node in trace.walk() if node.name == "model_run"} == {"mine"}
    assert set(operators(tmp_path / "run.pb").values()) == {10}
    assert len(operators(tmp_path / "run.pb")) > 1
