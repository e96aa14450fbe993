"""Budgets, the gate on memory, and their settings in pyproject.toml."""

import pytest
from loops import GPU_MODEL, MODEL, Alloc, Op, Range, Sync, loop

from support import refusal, report, run, write_trace

MIB = 2**20


@pytest.fixture(autouse=True)
def traces(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_trace("cpu.json", loop((Range("forward", 50, MODEL), MODEL[0])))
    write_trace("gpu.json", loop((*GPU_MODEL, Alloc(8 * MIB), Sync(), Op("aten::cat", 980))))


@pytest.mark.parametrize(
    ("trace", "what", "value", "enough", "short"),
    [
        ("cpu.json", "step", 14_050_000, "14.05ms", "14ms"),
        ("cpu.json", "calls:aten::mm", 2, "2", "1"),
        ("cpu.json", "time:aten::mm", 8_000_000, "8ms", "7.9ms"),
        ("cpu.json", "time:forward", 9_950_000, "10ms", "9ms"),
        ("gpu.json", "time:aten::mm", 4_000_000, "4ms", "1ms"),
        ("gpu.json", "time:conv_kernel", 2_500_000, "3ms", "2ms"),
        ("gpu.json", "idle", 10, "10%", "9%"),
        ("gpu.json", "idle", 1_100_000, "2ms", "1ms"),
        ("gpu.json", "peak-memory", 8 * MIB, "8MiB", "8MB"),
        ("gpu.json", "peak-memory:cpu", 8 * MIB, "1GiB", "1MiB"),
    ],
)
def test_each_budget(trace, what, value, enough, short):
    [row] = report("diff", trace, f"--budget={what}={enough}")["tables"]["gates"]
    assert (row["name"], row["value"], row["passed"]) == (what, value, True)
    out = run("diff", trace, trace, f"--budget={what}={short}", status=1).out
    assert out.startswith(f"FAIL: over the limit on {what}.")


@pytest.mark.parametrize(
    ("budget", "cause"),
    [
        ("calls:aten::mmm=3", "the closest is aten::mm"),
        ("idle=5%", "no device work"),
        ("peak-memory=1GB", "profile_memory=True"),
    ],
)
def test_a_budget_that_matches_nothing_is_an_error(budget, cause):
    assert cause in refusal("diff", "cpu.json", "--budget", budget)


@pytest.mark.parametrize("budget", ["step", "step=5", "stpe=5ms", "calls=3", "calls:mm=-1", "=3"])
def test_a_budget_that_cannot_be_read(budget):
    assert "--budget" in run("diff", "cpu.json", "--budget", budget, status=2).err


def peaks(name, size):
    return write_trace(name, loop(lambda number: (*MODEL, Alloc(size(number) * MIB))))


def test_the_gate_on_memory():
    base, grown = peaks("base.json", lambda n: 100), peaks("grown.json", lambda n: 110)
    for limit, status in (("5%", 1), ("10%", 0), ("9MiB", 1)):
        result = report("diff", base, grown, "--fail-above-memory", limit, status=status)
        assert result["tables"]["peaks"][0]["delta_bytes"] == 10 * MIB
    run("diff", grown, base, "--fail-above-memory=0")
    run("diff", base, peaks("leak.json", lambda n: 100 + n), "--fail-above-memory=5%", status=1)
    assert (
        "cannot be judged" in run("diff", base, "cpu.json", "--fail-above-memory=5%", status=2).err
    )


def test_one_long_batch_is_no_growth_where_batches_vary():
    base = peaks("base.json", lambda n: 60 + 10 * (n % 4))
    run("diff", base, peaks("new.json", lambda n: 130 if n == 3 else 70), "--fail-above-memory=5%")
    run("diff", base, peaks("new.json", lambda n: 120 + n % 4), "--fail-above-memory=5%", status=1)


SETTINGS = """
[tool.profkit]
fail-above = "3%"
[tool.profkit.budgets]
step = "20ms"
calls."aten::mm" = 1
"""


def test_settings_come_from_the_nearest_pyproject_and_flags_win(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_bytes(SETTINGS.replace("\n", "\r\n").encode("utf-8-sig"))
    (tmp_path / "below").mkdir()
    monkeypatch.chdir("below")
    gates = report("diff", "../cpu.json", "../cpu.json", status=1)["tables"]["gates"]
    assert [(row["name"], row["passed"]) for row in gates] == [
        ("added time", True),
        ("step", True),
        ("calls:aten::mm", False),
    ]
    run("diff", "../cpu.json", "--budget=calls:aten::mm=2")
    run("diff", "../cpu.json", "../cpu.json", "--no-config")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            SETTINGS.replace("fail-above", "fail_above").encode(),
            "no setting is called 'fail_above'",
        ),
        (SETTINGS.replace('"20ms"', "20").encode(), "needs a number and a unit"),
        (SETTINGS.replace("step", "steps").encode(), "'steps' is not a budget"),
        (SETTINGS.encode("utf-16"), "UTF-8"),
        (b"[tool.profkit", "not valid TOML"),
        (b"tool.profkit = 3", "must be a table"),
        (b"[project]", "sets no gate"),
    ],
)
def test_bad_settings_are_refused(tmp_path, text, cause):
    (tmp_path / "gates.toml").write_bytes(text)
    assert cause in refusal("diff", "cpu.json", "cpu.json", "--config", "gates.toml")
