"""Output fits, says what it hides, and keeps text from a trace as text."""

import csv
import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from profkit.analysis.views import VIEWS
from profkit.enrich.names import shorten, width_of
from profkit.model.units import parse_size, parse_time, size_text, time_text
from profkit.render.bars import AS_ASCII, bars, sparkline
from support import SAMPLES, kernel, launch, op, run, span, write_trace

NAMES = ["\x1b[2Jwipe\x07", "[bold red]x[/]", "a|b`c", "=cmd()", "<img src=x>", "@all", "名前" * 40]


@pytest.fixture
def hostile(tmp_path):
    events = []
    for n, name in enumerate(NAMES):
        events += [span(name, 10 * n, 9), op(name, 10 * n + 1, 5), launch(n, 10 * n + 2)]
        events.append(kernel(name, n, 10 * n + 4, 3))
    return write_trace(tmp_path / "t.json", events, deviceProperties=[{"id": 0, "name": NAMES[0]}])


@pytest.mark.parametrize("style", ["table", "markdown", "json"])
def test_no_control_character_reaches_the_output(hostile, style):
    out = run("summarize", hostile, "--format", style, *(f"--view={view}" for view in VIEWS)).out
    assert out.replace("\n", "").isprintable()
    assert "[bold red]x[/]" in out


def test_json_holds_names_exactly(hostile):
    found = json.loads(run("summarize", hostile, "--view=kernels", "--format=json").out)
    assert {row["name"] for row in found["tables"]["kernels"]} == set(NAMES)


def test_csv_holds_no_formula(hostile):
    out = run("summarize", hostile, "--view=kernels", "--format=csv").out
    names = [row["name"] for row in csv.DictReader(io.StringIO(out))]
    assert {"'=cmd()", "'@all", "a|b`c"} < set(names)
    assert len(names) == len(NAMES)


def test_markdown_keeps_its_columns(hostile):
    out = run("summarize", hostile, "--view=kernels", "--format=markdown").out
    lines = [line.replace("\\|", "") for line in out.splitlines() if line.startswith("|")]
    assert len({line.count("|") for line in lines}) == 1
    assert "`<img src=x>`" in out


@pytest.mark.parametrize("name", ["run.pb", "cnn_p331.pb", "mem_spike.json.gz", None])
def test_every_view_fits_80_columns(name, hostile):
    path = SAMPLES / name if name else hostile
    for options in ([], [f"--view={view}" for view in VIEWS]):
        for unit in ([], ["--unit=ns"]):
            out = run("summarize", path, *options, *unit).out
            assert max(map(width_of, out.splitlines())) <= 80


def test_tables_say_what_they_hide_and_machine_formats_hide_nothing():
    arguments = ("summarize", SAMPLES / "mem_spike.json.gz", "--view=operators")
    count = len(run(*arguments, "--format=csv").out.splitlines()) - 2  # the header, the remainder
    assert f"{count - 20} more rows" in run(*arguments).out
    assert "more rows" not in run(*arguments, "--top=0").out


def test_one_unit():
    assert "1.141" in run("summarize", SAMPLES / "run.pb", "--view=kernels", "--unit=ms").out


@given(st.lists(st.text("ab<>(),: 名", max_size=60), max_size=12), st.integers(8, 40))
def test_shortened_names_fit_and_stay_distinct(names, width):
    short = shorten(names, width)
    assert len(set(short)) == len(set(names)) == len(set(zip(names, short, strict=True)))
    assert all(width_of(name) <= width for name in short)


def test_a_kernel_keeps_its_telling_arguments():
    form = "void at::native::elementwise_kernel<128, %d, at::native::gpu_kernel_impl<at::native::BinaryFunctor<float, float, at::native::%s<float> > >(at::TensorIteratorBase&)::{lambda(int)#1}>(int)"  # noqa: E501
    names = [form % (4, "MulFunctor"), form % (2, "MulFunctor"), form % (4, "DivFunctor")]
    assert shorten(names, 40) == [
        "elementwise_kernel<MulFunctor,4>",
        "elementwise_kernel<MulFunctor,2>",
        "elementwise_kernel<DivFunctor>",
    ]


def test_bars_and_sparklines():
    assert bars([8, 3, 0, None], 4) == ["████", "█▌", "", ""]
    assert sparkline(np.array([0, 1, 7, 0, 0, 0]), 3) == "▂█▁"
    assert run("summarize", SAMPLES / "run.pb").out.translate(AS_ASCII).isascii()


def test_units():
    assert [time_text(n) for n in (0, 999, 999_600, 12_340_000)] == [
        "0",
        "999 ns",
        "1.00 ms",
        "12.3 ms",
    ]
    assert size_text(3 * 2**29) == "1.50 GiB"
    assert (parse_time("1.5ms"), parse_size("2GB"), parse_size("1 MiB")) == (
        1_500_000,
        2 * 10**9,
        2**20,
    )
    with pytest.raises(ValueError, match="needs a number and a unit"):
        parse_time("15")


def test_markdown_names_no_user_or_host(tmp_path):
    events = [op("load (/home/ada/train.py:3)", 0, 5), op("get http://node7:80/x", 9, 5)]
    out = run("summarize", write_trace(tmp_path / "t.json", events), "--format=markdown").out
    assert "`load (~/train.py:3)`" in out
    assert "`get http://HOST/x`" in out


def test_a_backward_node_keeps_its_own_name_when_shortened():
    names = ["autograd::engine::evaluate_function: AddmmBackward0", "AddmmBackward0"]
    assert shorten(names, 24) == ["eval: AddmmBackward0", "AddmmBackward0"]
