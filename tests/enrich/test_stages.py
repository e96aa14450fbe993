"""Forward is the training forward pass, wherever the program runs it."""

import pytest

from support import by_name, op, report, span, step, write_trace

BACKWARD = "autograd::engine::evaluate_function: AddmmBackward0"
STRATEGY = "[pl][profile][Strategy]SingleDeviceStrategy"


def numbered(name, at, time, sequence):
    return op(name, at, time, **({} if sequence is None else {"Sequence number": sequence}))


def stages(tmp_path, events, *options):
    path = write_trace(tmp_path / "t.json", events)
    rows = report("summarize", path, "--view=stages", *options)["tables"]["stages"]
    return {name: row["host_ns"] / 1000 for name, row in by_name(rows).items()}


@pytest.mark.parametrize("in_range", [False, True])
def test_evaluation_without_gradients_is_not_forward(tmp_path, in_range):
    events = [step(1, 0, 1000), op("aten::linear", 10, 500), numbered("aten::linear", 600, 100, 5)]
    events += [span("forward", 10, 500), span("forward", 600, 100)][: 2 * in_range]
    events = [*events[3:], *events[:3], numbered(BACKWARD, 700, 200, 5)]
    assert stages(tmp_path, events) == {"Forward": 100, "Backward": 200, "(other)": 700}


def test_evaluation_whose_gradients_are_never_computed_is_not_forward(tmp_path):
    events = [step(1, 0, 1000), numbered("aten::linear", 10, 500, 4)]
    events += [numbered("aten::linear", 600, 50, 5), op("aten::ones_like", 680, 20)]
    events += [numbered(BACKWARD, 700, 200, 5)]
    assert stages(tmp_path, events) == {"Forward": 100, "Backward": 200, "(other)": 700}


@pytest.mark.parametrize("annotated", [False, True])
def test_lightning_ends_its_steps_between_the_passes(tmp_path, annotated):
    events = []
    for n in range(4):
        at = 1000 * n
        events += [step(n, at + 300, 1000), span("Optimizer.step#Adam.step", at + 10, 900)]
        events += [span(f"{STRATEGY}.training_step", at + 50, 200)] * annotated
        events += [op("aten::linear", at + 50, 200), op(BACKWARD, at + 400, 400, tid=2)]
        events += [op("aten::_foreach_add_", at + 850, 20)]
    found = stages(tmp_path, events, "--steps=1:2")
    assert found == {"Forward": 400, "Backward": 800, "Optimization": 220, "(other)": 580}


def test_a_training_step_that_optimizes_by_hand_is_not_all_forward(tmp_path):
    events = [step(1, 0, 1000), span(f"{STRATEGY}.training_step", 10, 980)]
    events += [op("aten::linear", 50, 200), span(f"{STRATEGY}.backward", 300, 400)]
    events += [span("Optimizer.step#Adam.step", 800, 100)]
    found = stages(tmp_path, events)
    assert found == {"Forward": 200, "Backward": 400, "Optimization": 100, "(other)": 300}
