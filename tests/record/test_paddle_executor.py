"""Paddle's profiler crashes when several threads record their first event at once."""

import json
import subprocess
import sys

import pytest

PROGRAM = """
import json, numpy, paddle, profkit
from paddle.nn.initializer import Constant
paddle.enable_static()

def losses(recorded):
    paddle.seed(1)
    main, startup = paddle.static.Program(), paddle.static.Program()
    with paddle.static.program_guard(main, startup):
        x = paddle.static.data("x", [64, 64])
        branches = [paddle.nn.Linear(64, 64, Constant(n / 100))(x) for n in range(8)]
        loss = paddle.mean(paddle.nn.Dropout(0.5)(paddle.add_n(branches)))
        paddle.optimizer.Adam(0.01).minimize(loss)
    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(startup)
    feed = {"x": numpy.ones((64, 64), "float32")}
    run = lambda: [float(executor.run(main, feed, [loss])[0]) for _ in range(4)]
    before = run()
    if not recorded:
        return before + run() + run()
    with profkit.record("run.pb"):
        during = run()
    return before + during + run()

print(json.dumps([losses(False), losses(True), paddle.get_flags("FLAGS_new_executor_serial_run")]))
"""


@pytest.mark.frameworks
def test_a_static_graph_runs_on_one_thread_only_while_it_is_recorded(tmp_path):
    import profkit

    done = subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr
    plain, recorded, flags = json.loads(done.stdout)
    assert recorded == plain
    assert not any(flags.values())
    rows = profkit.load(tmp_path / "run.pb").table("operators", group_by="thread")
    assert len({row["thread"] for row in rows if row["name"].startswith("pd_op.matmul")}) == 1
