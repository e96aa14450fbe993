"""Recordings of programs that generate text, and what a recording says of its own cost."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from recording import TEN_STEPS, TRANSFORMERS, by_step, record, steps

import profkit
from profkit.agent.generation import Loop
from support import run

frameworks = pytest.mark.frameworks

LLAMA = """
import time, torch
from transformers import LlamaConfig, LlamaForCausalLM
sizes = dict(hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1)
model = LlamaForCausalLM(LlamaConfig(vocab_size=50, **sizes)).eval()
def generate(length, tokens, **settings):
    prompt = torch.ones(1, length, dtype=int)
    model.generate(prompt, max_new_tokens=tokens, min_new_tokens=tokens, pad_token_id=0, **settings)
"""
OWN_MODEL = """
import time, torch, profkit
model = torch.nn.Embedding(2, 2)
def call(*lengths):
    for length in lengths:
        model(torch.ones(1, length, dtype=int))
"""


def phases(path):
    return {row["step"]: row["phase"] for row in profkit.load(path).steps}


def a_request(first, count=10):
    return {first: "prefill"} | dict.fromkeys(range(first + 1, first + count), "decode")


@frameworks
@pytest.mark.parametrize(
    ("program", "options", "wanted"),
    [
        ("generate(9, 20); generate(1, 20, num_beams=2); generate(9, 20)", [], a_request(20)),
        ("generate(9, 20)", [], a_request(0)),
        ("generate(9, 20); generate(9, 3)", [], a_request(0)),
        ("generate(9, 20); generate(9, 20)", ["--stop"], a_request(0)),
        ("generate(9, 20); generate(9, 20)", ["--skip=5", "--steps=2"], {5: "decode", 6: "decode"}),
        ("for _ in range(4): generate(9, 5)", [], a_request(5, 5) | a_request(10, 5)),
    ],
)
def test_generate_is_recorded_from_a_prefill(program, options, wanted, tmp_path):
    done = record(tmp_path, LLAMA + program, imports=TRANSFORMERS, options=options)
    assert phases(tmp_path / "run.pb") == wanted
    assert by_step(tmp_path / "run.pb", "aten::embedding") == dict.fromkeys(wanted, 1)
    assert ("(cold)" in done.err) == (0 in wanted)


@frameworks
def test_the_first_token_is_timed_from_its_request_and_not_from_the_one_before(tmp_path):
    program = """
model.register_forward_hook(lambda _, args, __: time.sleep(0.2 if args[0].shape[1] > 1 else 0))
for _ in range(2):
    with profkit.span("prefill"):
        call(9)
    call(*[1] * 15)
    time.sleep(1)
"""
    record(tmp_path, OWN_MODEL + program, options=["--max-seconds=0.5"])
    trace = profkit.load(tmp_path / "run.pb")
    assert phases(tmp_path / "run.pb") == a_request(16)
    assert 0.2e9 < trace.steps[0]["step_ns"] < 1e9
    assert not trace.warnings
    said = " ".join(run("summarize", tmp_path / "run.pb").out.split())
    found = re.search(r"first token: (\d+) ms; time a token after that: [\d.]+ [µm]s", said)
    assert int(found[1]) == round(trace.steps[0]["step_ns"] / 1e6)


@frameworks
@pytest.mark.parametrize(
    ("lengths", "wanted"),
    [
        ([*range(5, 12), *[11] * 9] * 2, a_request(16)),
        ([7, 1, 9, 10, 1, 1, 4, 4, 5, 6, 2] * 2, dict.fromkeys(TEN_STEPS)),
    ],
)
def test_a_loop_without_a_cache_has_phases_and_a_classifier_none(lengths, wanted, tmp_path):
    record(tmp_path, f"{OWN_MODEL}call(*{lengths})")
    assert phases(tmp_path / "run.pb") == wanted


@given(st.lists(st.tuples(st.integers(2, 40), st.integers(1, 9)), min_size=1), st.booleans())
def test_the_lengths_of_its_inputs_tell_a_loops_prompts(requests, is_cached):
    loop, length = Loop(), -1
    for prompt, tokens in requests:
        prompt += prompt == length + 1  # which nothing could tell from one more token
        assert not loop.adds_a_token(prompt)
        for number in range(1, tokens + 1):
            assert loop.adds_a_token(1 if is_cached else prompt + number)
        length = -1 if is_cached else prompt + tokens


SLOW_WHILE_RECORDED = """
for _ in range({}):
    time.sleep(0.1 if torch.autograd._profiler_enabled() else 0.005)
    model(torch.ones(1, dtype=int))
"""


@frameworks
def test_the_cost_of_recording_is_told_from_the_later_steps(tmp_path):
    done = record(tmp_path, OWN_MODEL + SLOW_WHILE_RECORDED.format(90), options=["--steps=3"])
    found = re.search(r"made a step ([\d.]+) times as long: 39 steps without it", done.err)
    assert 2 < float(found[1]) < 30
    assert steps(tmp_path / "run.pb") == [3, 4, 5]
    assert f"a step {found[1]} times" in run("summarize", tmp_path / "run.pb").out
    done = record(tmp_path, OWN_MODEL + SLOW_WHILE_RECORDED.format(9), options=["--steps=3"])
    assert "without it" not in done.err
