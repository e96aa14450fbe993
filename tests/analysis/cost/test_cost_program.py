"""`profkit cost --program`: reading the file, and lining it up with the events."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import profkit
from profkit.analysis.cost import match
from support import SAMPLES, loaded, op, refusal, report, run, span, step

PUSH_POP = SAMPLES / "push_pop.json"


def lined_up(program, *runs):
    """The nth call of a run takes n microseconds, so each time says which call was matched."""
    events = []
    for number, names in enumerate(runs):
        events.append(step(number, 1000 * number, 1000))
        events += [op(name, 1000 * number + 50 * n, n) for n, name in enumerate(names, 1)]
    return loaded(events).cost(program=program)


def matched(program, names):
    return [time and time // 1000 for time in lined_up(program, names).ops["cpu_ns"]]


def test_an_operator_that_never_ran_spoils_none_after_it():
    result = report("cost", PUSH_POP, "--program", SAMPLES / "program.txt")
    ops = result["tables"]["ops"]
    assert [row["cpu_ns"] for row in ops] == [520_000, 35_000, None, 105_000, 290_000, 65_000]
    assert [row["runs"] for row in ops] == [3, 3, 0, 3, 3, 3]
    assert [warning["code"] for warning in result["warnings"]] == ["not_measured"]
    run("cost", PUSH_POP, "--program", SAMPLES / "program.txt", "--strict", status=2)


@pytest.mark.parametrize(
    ("program", "ran", "calls"),
    [
        ("mrmam", "mram", [1, 2, None, 3, 4]),  # the one that never ran has namesakes
        ("rma", "mrma", [2, 3, 4]),  # and so has the one that is not listed
        ("mrm", "rmm", [2, 1, 3]),
        ("mrm", "mmrmrm", [1, 3, 2]),  # two passes in one run
        ("m", "mmm", [1]),
    ],
)
def test_neighbours_say_which_of_a_name_ran(program, ran, calls):
    assert matched(list(program), ran) == calls


def test_each_run_is_lined_up_by_itself():
    ops = lined_up(list("mrm"), "mrm", "rm").ops
    assert ops["runs"] == [1, 2, 2]


@pytest.mark.parametrize(
    ("line", "event"),
    [
        ("relu", "relu dygraph"),
        ("relu", "pd_op.relu_"),
        ("pd_op.relu", "pd_op.relu_"),
        ("relu", "aten::relu"),
        ("ReLU", "aten::relu_"),
        ("relu_grad", "Global_ReluGradNode"),
        ("relu_grad", "relu_grad grad_node"),
        ("conv2d_grad", "Conv2dGradNodeFinal"),
        ("ReluBackward0", "autograd::engine::evaluate_function: ReluBackward0"),
    ],
)
def test_a_line_matches_what_frameworks_make_of_it(line, event):
    cost = lined_up([line], ["relu6", event])
    assert (cost[0]["name"], cost[0]["event"]) == (line, event)
    assert cost.unlisted["name"] == ["relu6"]


def test_the_closest_spelling_wins():
    assert matched(["add", "add_"], ["aten::add_"]) == [None, 1]
    assert matched(["decoder.attention"], ["encoder.attention"]) == [None]


def test_in_a_plain_log_a_program_is_found_inside_the_ranges_around_it():
    events = [span("Executor::Run", 0, 90), span("mul", 1, 5), span("mul", 2, 1), span("gc", 9, 2)]
    cost = loaded(events).cost(program=["mul", "mul"])
    assert cost.ops["cpu_ns"] == [5000, None]
    assert (cost.unlisted["name"], cost.timers["name"][0]) == (["gc"], "Executor::Run")


def test_a_program_of_which_nothing_ran_says_what_did(tmp_path):
    (tmp_path / "p").write_text("conv2d\n")
    done = run("cost", PUSH_POP, "--program", tmp_path / "p")
    assert "nothing in the program ran: the trace has operators such as 'mul'" in done.err
    assert "Not in the program" in done.out


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_program_as_people_save_it(tmp_path, encoding):
    text = "# forward\r\n mul \r\n\r\nrelu\t# in place\rOptimizer.step#SGD.step\r\nü"
    (tmp_path / "p").write_bytes(text.encode(encoding))
    names = profkit.cost(PUSH_POP, program=tmp_path / "p").ops["name"]
    assert names == ["mul", "relu", "Optimizer.step#SGD.step", "ü"]


@pytest.mark.parametrize("name", ["push_pop.json", "run.pb", "mem_spike.json.gz", "absent", "."])
def test_what_is_no_program_is_refused(name):
    assert str(SAMPLES / name) in refusal("cost", PUSH_POP, "--program", SAMPLES / name)


_NAMES = st.lists(st.integers(0, 3), min_size=1, max_size=12)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(_NAMES, st.data())
def test_calls_keep_their_order_whichever_lines_did_not_run(program, data):
    ran = [name for name in program if data.draw(st.booleans())]
    texts = list("abcd")
    lines = match.Program(texts[name] for name in program)
    index = match.by_program(np.zeros(len(ran), int), np.array(ran, int), texts, lines).tolist()
    assert [program[line] for line in index] == ran
    assert index == sorted(set(index) - {-1})
