"""Lines and layers of small traces. Times are microseconds."""

import json
from binascii import crc32

import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from profkit.analysis.layers import layers as layers_view
from profkit.analysis.lines import lines as lines_view
from profkit.analysis.views import Request
from profkit.enrich import own_code, source_files
from profkit.enrich.code import code_of, has_stacks, line_during
from profkit.enrich.frames import FUNCTION, GRADIENT, LAYER, LINE, SAMPLE
from profkit.enrich.scopes import scope_of
from profkit.formats import schemas
from profkit.formats.xplane import programs
from profkit.model import intervals
from support import (
    alloc,
    by_name,
    event,
    kernel,
    launch,
    op,
    report,
    run,
    step,
    trace_of,
    write_trace,
)

GRAD = "autograd::engine::evaluate_function: "


def python(name, ts, dur, **more):
    return event("python_function", name, ts, dur, **more)


def noted(category, name, ts, dur=0):
    role = ":module" * (category == LAYER)
    return event(f"{category},profkit:frame{role}", name, ts, dur)


def sample(line, ts, function="forward"):
    return noted(SAMPLE, f"train.py({line}): {function}", ts)


def layer(name, ts, dur, line=None, forward=None):
    frames = [noted(LINE, f"train.py({line}): forward", ts, dur)] * bool(line)
    frames += [noted(LAYER, name, ts + 0.01, dur - 0.02)]
    inner = noted(FUNCTION, f"train.py({forward}): forward", ts + 0.02, dur - 0.04)
    return frames + [inner] * bool(forward)


def numbered(name, ts, dur, sequence, **more):
    return op(name, ts, dur, **{"Sequence number": sequence}, **more)


@pytest.fixture
def view(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def rows(events, name, *options, **sources):
        header = {"profkit": {"info": {"sources": sources}}} if sources else {}
        found = report(
            "summarize", write_trace("t.json", events, **header), f"--view={name}", *options
        )
        return by_name(found["tables"][name])

    return rows


def microseconds(rows, key):
    return {name: round(row[key] / 1000) for name, row in rows.items() if row[key]}


def training(ts=0, first=0):
    """`Net.forward` begins on line 10, and is called from line 30."""
    shapes = {"Input Dims": [[2, 3], [3, 4]], "Input type": ["float", "float"]}
    return [
        step(first, ts, 1000),
        *layer("Net (Net)", ts + 10, 400, line=30, forward=10),
        *layer("Net.blocks.0 (Linear)", ts + 20, 100, line=11),
        numbered("aten::mm", ts + 30, 80, first, **shapes),
        alloc(ts + 40, 32, 32, 1 + first),
        *layer("Net.blocks.1 (Linear)", ts + 130, 100, line=12),
        numbered("aten::mm", ts + 140, 60, first + 1, **shapes),
        numbered("aten::sort", ts + 240, 100, first + 2),
        numbered("aten::relu", ts + 350, 50, first + 3),
        numbered(f"{GRAD}SortBackward0", ts + 500, 10, first + 2),
        numbered(f"{GRAD}MmBackward0", ts + 520, 120, first + 1),
        op(f"{GRAD}torch::autograd::AccumulateGrad", ts + 650, 5),
        numbered(f"{GRAD}MmBackward0", ts + 660, 160, first),
    ]


def test_layers_have_their_names_and_the_backward_work_of_their_calls(view):
    rows = view(training(), "layers")
    assert [(name, row["depth"]) for name, row in rows.items()] == [
        *[("Net", 0), ("blocks", 1), ("blocks.0", 2), ("blocks.1", 2)]
    ]
    forward = {"Net": 400, "blocks": 200, "blocks.0": 100, "blocks.1": 100}
    assert microseconds(rows, "forward_ns") == forward
    backward = {"Net": 295, "blocks": 285, "blocks.0": 160, "blocks.1": 125}
    assert microseconds(rows, "backward_ns") == backward
    first = rows["blocks.0"]
    assert (first["flops"], first["allocated_bytes"], first["class"]) == (48, 32, "Linear")


def test_repeated_blocks_fold_and_one_step_can_be_chosen(view):
    events = [*training(), *training(1000, 10)]
    folded = view(events, "layers", "--group-by=block", "--steps=10")["blocks.*"]
    assert (folded["copies"], folded["calls"], folded["backward_ns"]) == (2, 2, 285_000)


def test_only_layers_of_one_class_fold_and_two_models_keep_their_names_apart(view):
    names = ["G.0 (Conv)", "G.1 (ReLU)", "G.2 (Conv)", "G.3 (ReLU)", "D.0 (Conv)", "T.head (Conv)"]
    events = [one for n, name in enumerate(names) for one in layer(name, 10 * n, 5)]
    rows = view([*events, op("aten::mm", 0, 60)][::-1], "layers", "--group-by=block")
    assert set(rows) == {"G", "G.*[Conv]", "G.*[ReLU]", "D", "D.0", "T", "head", "(no layer)"}


def test_a_sample_in_one_step_places_that_operator_in_every_step(view):
    events = [*training(), *training(1000, 10), sample(13, 300), sample(14, 1360)]
    trace = trace_of(events)
    code, rows = code_of(trace), np.flatnonzero(trace.is_operator)
    assert not has_stacks(trace)
    assert not code.is_guess[rows].any()
    lines = [int(name.removeprefix("train.py:")) for name in code.line_names(rows)]
    assert lines == [11, 12, 13, 14, 13, 12, 12, 11] * 2
    assert code.place(rows[[1, 5, 7]]) == "blocks.1 at train.py:12"


def test_an_operator_that_no_sample_saw_is_called_a_guess(view):
    rows = view([*training(), sample(13, 300), sample(30, 405)], "lines")
    assert rows["train.py:11"]["backward_ns"] == 160_000
    assert rows["train.py:13"]["guessed_pct"] > 25  # which got the relu, and not its caller's line
    assert "in no sample" in run("summarize", "t.json", "--view=lines").out.replace("\n", " ")


def test_python_time_is_shared_out_and_a_late_sample_keeps_its_wait(view):
    seen = [sample(5, 1000), sample(5, 3000), sample(6, 50_000), sample(7, 52_000)]
    events = [step(0, 0, 53_000), *seen]
    assert microseconds(view(events, "lines"), "python_ns") == {
        "train.py:6": 44_000,
        "train.py:5": 7000,
        "train.py:7": 2000,
    }
    gap = intervals.of(np.array([0]), np.array([5_000_000]))
    assert line_during(trace_of(events), gap) == "train.py:5"


def test_device_time_follows_the_launch_and_a_waiting_thread_counts_once(view):
    events = [
        *(step(0, 0, 400), *layer("Net (Linear)", 0, 100, line=3), sample(4, 300, "<module>")),
        *(numbered("aten::mm", 10, 50, 1), launch(1, 20), kernel("gemm", 1, 30, 70)),
        numbered(f"{GRAD}MmBackward0", 200, 150, 1, tid=2),
        *(launch(2, 210, tid=2), kernel("gemm", 2, 220, 140)),
    ]
    rows = view(events, "lines")
    assert microseconds(rows, "cpu_ns") == {"train.py:3": 250, "train.py:4": 150}
    assert microseconds(rows, "device_ns") == {"train.py:3": 210}
    assert microseconds(view(events, "layers"), "backward_ns") == {"Net": 140}


def test_a_layer_that_runs_again_in_the_backward_pass_keeps_that_time(view):
    events = [
        *(*layer("Net.a (Linear)", 0, 20), numbered("aten::mm", 5, 10, 1)),
        *(*layer("Net.b (Linear)", 30, 20), numbered("aten::mm", 35, 10, 2)),
        numbered(f"{GRAD}MmBackward0", 100, 100, 2),
        *(*layer("Net.a (Linear)", 110, 40), op("aten::mm", 115, 30)),
    ]
    assert microseconds(view(events, "layers"), "backward_ns") == {"Net": 100, "a": 30, "b": 70}


def test_gradients_without_numbers_go_by_their_marks(view):
    def paddle(name, ts, dur, kind="operator"):
        return event(f"profkit:{kind}", name, ts, dur)

    events = [
        *(*layer("Net.q (Linear)", 0, 20, line=1), paddle("matmul", 5, 10)),
        *(*layer("Net.k (Linear)", 30, 20, line=2), paddle("matmul", 35, 10)),
        paddle("Gradient Backward", 100, 100, "stage:backward"),
        *(paddle("matmulgrad", 110, 10), noted(GRADIENT, "Net.q (Linear)", 110, 10)),
        *(paddle("matmulgrad", 130, 50), noted(GRADIENT, "Net.k (Linear)", 130, 50)),
    ]
    assert microseconds(view(events, "layers"), "backward_ns") == {"Net": 60, "q": 10, "k": 50}
    assert microseconds(view(events, "lines"), "backward_ns") == {
        "train.py:1": 10,
        "train.py:2": 50,
    }


def test_pytorchs_own_stacks_give_functions_and_classes(view):
    events = [
        python("/home/alice/job/train.py(3): main", 0, 100),
        python("nn.Module: Linear_0", 10, 50),
        python("torch/nn/modules/linear.py(130): forward", 11, 48),
        *(numbered("aten::mm", 20, 30, 1), numbered(f"{GRAD}MmBackward0", 70, 20, 1)),
    ]
    (row,) = view(events, "lines").values()
    assert (row["file"], row["line"], row["cpu_ns"]) == ("~/job/train.py", 3, 100_000)
    linear = view(events, "layers")["Linear_0"]
    assert (linear["forward_ns"], linear["backward_ns"]) == (50_000, 20_000)


def test_a_trace_without_them_says_how_to_record_them(view):
    assert view([op("aten::mm", 0, 5)], "lines") == {}
    assert run("summarize", "t.json", "--view=lines", "--view=layers").out.count("with_stack") == 2


SOURCE = b"def forward(x):\n    return x + 1\n"


@pytest.mark.parametrize(
    ("frame", "checksum", "text"),
    [
        ("job/train.py(2): forward", crc32(SOURCE), "return x + 1"),
        ("job/train.py(2): forward", crc32(b"edited since"), None),
        ("../outside.py(2): forward", crc32(SOURCE), "return x + 1"),
        ("job/train.py(1): forward", None, "def forward(x):"),
        ("job/train.py(1): other", None, None),
        ("job/train.py(1): <module>", None, None),
        ("../outside.py(1): forward", None, None),
        ("job/link.py(1): forward", None, None),
        ("job/notes.txt(2): forward", crc32(SOURCE), None),
    ],
)
def test_text_comes_only_from_the_programs_source(
    view, tmp_path, monkeypatch, frame, checksum, text
):
    (job := tmp_path / "here/job").mkdir(parents=True)
    for path in (job / "train.py", job / "notes.txt", tmp_path / "outside.py"):
        path.write_bytes(SOURCE)
    (job / "link.py").symlink_to(tmp_path / "outside.py")
    monkeypatch.chdir(job.parent)
    said = noted(LINE, frame, 0, 10) if checksum else python(frame, 0, 10)
    sources = {frame.partition("(")[0]: (checksum, [])} if checksum else {}
    rows = view([said, op("aten::mm", 1, 5)], "lines", **sources)
    assert [row["text"] for row in rows.values()] == [text]


@pytest.mark.parametrize(
    ("file", "is_own"),
    [
        *[(file, True) for file in ("train.py", "models/gpt.py", "/srv/job/a.py", r"C:\job\a.py")],
        ("<ipython-input-3-ab12>", True),
        *[(file, False) for file in ("torch/nn/a.py", "json/encoder.py", "<frozen os>", "a.cpp")],
        ("/opt/env/lib/python3.11/site-packages/unknown/a.py", False),
        (r"C:\Python311\Lib\typing.py", False),
        ("/tmp/torchinductor_root/ab/cab.py", False),
        ("/src/vllm/v1/engine/core.py", False),
    ],
)
def test_whose_file_it_is(file, is_own):
    assert own_code.is_own(file) == is_own


def test_labels_have_the_folders_that_tell_files_apart():
    lines = [own_code.Line(file, 1, "f") for file in ("a/x/m.py", "a/y/m.py", "m.py", "a/n.py")]
    assert own_code.labels(lines) == ["x/m.py:1", "y/m.py:1", "m.py:1", "n.py:1"]


@pytest.mark.parametrize(
    ("details", "name", "is_backward"),
    [
        ({"tf_op": "jit(step)/transpose(jvp(Net))/Dense_0/dot_general"}, "Net.Dense_0", True),
        ({"tf_op": "jit(f)/jit(main)/while/body/attn/bqd,bkd->bqk/dot_general:"}, "attn", False),
        ({"tf_op": "jit(step)/jvp(a/b)/jit(relu)/max"}, "a.b", False),
        ({"tf_op": "jit(step)/sub"}, None, False),
        ({"long_name": "gradient_tape/model/dense/MatMul:MatMul"}, "model.dense", True),
        ({"long_name": "%a = f32[2] add(%b, %c), metadata={op_name='x/y'}"}, None, False),
        ({"node": "/layer1/layer1.0/conv1/Conv"}, "layer1.0.conv1", False),
        ({"node": "Conv_12"}, "Conv_12", False),
        (
            {"module": "TOP(Net)::forward.up(Seq)::forward.0(Linear)::forward.aten::mm"},
            "up.0",
            False,
        ),
        ({"node": 5, "layers": "x", "tf_op": None}, None, False),
    ],
)
def test_scopes(details, name, is_backward):
    chain, found = scope_of(details)
    assert (chain[-1][0] if chain else None, found) == (name, is_backward)


def test_onnx_runtimes_nodes(tmp_path):
    def node(name, ts, dur):
        return event("Node", f"{name}_kernel_time", ts, dur, op_name="MatMul")

    events = [
        node("/up/MatMul", 1, 5),
        node("/down/MatMul", 7, 2),
        event("Session", "model_run", 0, 10),
    ]
    (tmp_path / "t.json").write_text(json.dumps(events))
    run("convert", tmp_path / "t.json", tmp_path / "t.pb")
    rows = report("summarize", tmp_path / "t.pb", "--view=layers")["tables"]["layers"]
    assert microseconds(by_name(rows), "forward_ns") == {"up": 5, "down": 2}


def test_a_fusion_belongs_to_its_product_and_to_the_users_line():
    def program(path):
        product = {"opcode": b"dot", "metadata": {"op_name": path, "stack_frame_id": 2}}
        last = {"opcode": b"add", "metadata": {"op_name": b"jit(f)/add"}}
        fusion = {"name": b"fusion.1", "opcode": b"fusion", "called_computation_ids": [7]}
        index = {
            "file_names": [b"/home/alice/net.py", b"/env/site-packages/flax/linear.py"],
            "function_names": [b"apply"],
            "file_locations": [
                {"file_name_id": n, "function_name_id": 1, "line": 9} for n in (1, 2)
            ],
            "stack_frames": [
                {"file_location_id": 1},
                {"file_location_id": 2, "parent_frame_id": 1},
            ],
        }
        parts = [{"id": 7, "instructions": [product, last]}, {"id": 8, "instructions": [fusion]}]
        module = {"name": b"jit_f", "computations": parts, "stack_frame_index": index}
        stat = schemas.message("xla_programs", "Stat")(bytes_value={"hlo_module": module})
        return stat.SerializeToString()

    line, up = "~/net.py(9): apply", program(b"jit(f)/up/dot")
    assert programs.origins([up, b"\xff"]) == {"jit_f": {"fusion.1": ("jit(f)/up/dot", line)}}
    assert programs.origins([up, program(b"jit(f)/down/dot")]) == {
        "jit_f": {"fusion.1": ("", line)}
    }


@seed(17)
@settings(max_examples=40, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.sampled_from("osl "), st.integers(1, 3), st.integers(2, 30)), max_size=12)
)
def test_every_moment_has_one_line_and_a_sample_is_believed(parts):
    events, seen, now = [sample(9, 1)], {}, 5
    for kind, line, length in parts:
        if kind == "l":
            events += layer(f"Net.{line} (Linear)", now, length, line=line)
        if kind != " ":
            events += [op(f"aten::op{line}", now + 0.5, length - 1)]
        if kind == "s":
            events += [sample(line, now + 1)]
        if kind in "sl":
            seen[1000 * now + 500] = f"train.py:{line}"
        now += length
    trace = trace_of([step(0, 0, now), *events])
    rows = np.flatnonzero(np.isin(trace.host.start, list(seen)))
    assert list(code_of(trace).line_names(rows)) == list(seen.values())
    assert sum(lines_view(trace, Request())["cpu_ns"]) == 1000 * now


def test_a_sample_that_waited_for_the_next_operator_says_nothing_of_the_time_before(view):
    events = [step(0, 0, 5000), step(1, 5000, 5000), sample(5, 2000), sample(6, 8950)]
    for ts in (4000, 9000):
        events += layer("Net (Linear)", ts, 1000, line=6)
    assert microseconds(view(events, "lines"), "cpu_ns") == {"train.py:5": 8000, "train.py:6": 2000}


def test_a_guess_looks_past_a_function_that_has_returned():
    source = b"def log(x):\n    print(x)\nwhile True:\n    x = randn(2)\n    log(net(x))"
    events = [step(0, 0, 900), sample(2, 100, "log"), op("aten::randn", 500, 5)]
    sources = {"train.py": (0, source_files.calls_in(source_files.parse(source)))}
    events += [op("aten::other", 550, 5), *layer("Net (Net)", 600, 50, line=5)]
    trace = trace_of(events, profkit={"info": {"sources": sources}})
    assert code_of(trace).line_names(np.flatnonzero(trace.is_operator))[0] == "train.py:4"


def test_an_operator_that_no_sample_saw_goes_to_the_next_line_that_names_it():
    source = b"""def forward(self, x):
    y = self.norm(x).view(-1)
    a = (y @ y.T) * 0.5
    a = a.softmax(-1)
    y = a @ y
    y = self.out(y)
    return x + y.view(-1)"""
    names = ["view", "numpy_T", "matmul", "mul", "softmax", "matmul", "", "view", "add", "odd"]
    events = [step(0, 0, 200), *layer("Net (Net)", 0, 200, line=30, forward=1)]
    events += [*layer("Net.norm (Norm)", 5, 10, line=2), *layer("Net.out (Linear)", 80, 5, line=6)]
    events += [op(f"aten::{name}", 20 + 10 * n, 5) for n, name in enumerate(names) if name]
    sources = {"train.py": (0, source_files.calls_in(source_files.parse(source)))}
    trace = trace_of(events, profkit={"info": {"sources": sources}})
    code = code_of(trace)
    lines = [code.lines[number].number for number in code.line[trace.is_operator]]
    assert lines == [2, 3, 3, 3, 4, 5, 7, 7, 7]
    assert code.is_guess[trace.is_operator].all()


def test_a_shared_layer_and_a_compiled_region_count_for_each_caller(view):
    events = layer("Net (Net)", 0, 400)
    for ts, name in ((10, "enc"), (200, "dec")):
        events += [*layer(f"Net.{name} (Block)", ts, 100), op("aten::mm", ts + 30, 10)]
        events += layer("Net.enc.Rope (Rope)", ts + 10, 50)
        events += layer("Net.enc.Rope.inner (Linear)", ts + 20, 30)
        events += layer("Net.enc.GraphModule (GraphModule)", ts + 70, 20)
    rows = view(events, "layers")
    each = {"": 100, ".Rope": 50, ".Rope.inner": 30}
    expected = {block + name: time for block in ("enc", "dec") for name, time in each.items()}
    assert microseconds(rows, "total_ns") == {"Net": 400} | expected
    assert {row["calls"] for row in rows.values()} == {1}


def test_a_reentrant_checkpoint_shares_its_backward_work_among_its_lines(view):
    def block(ts, first):
        return [
            *layer("Net.block (Block)", ts, 100, line=12, forward=20),
            *layer("Net.block.up (Linear)", ts + 1, 60, line=21),
            numbered("aten::mm", ts + 2, 50, first),
            *layer("Net.block.down (Linear)", ts + 62, 30, line=22),
            numbered("aten::mm", ts + 63, 20, first + 1),
        ]

    events = [
        step(0, 0, 1000),
        *layer("Net (Net)", 10, 200, line=30, forward=10),
        *layer("Net.emb (Embedding)", 20, 10, line=11),
        numbered("CheckpointFunction", 40, 120, 1),
        *block(50, 2),
        numbered(f"{GRAD}CheckpointFunctionBackward", 300, 500, 1),
        numbered("CheckpointFunctionBackward", 301, 498, 1),
        *block(310, 10),
        numbered(f"{GRAD}MmBackward0", 420, 100, 11),
        numbered(f"{GRAD}MmBackward0", 520, 200, 10),
        op(f"{GRAD}torch::autograd::AccumulateGrad", 720, 50),
    ]
    backward = microseconds(view(events, "lines"), "backward_ns")
    assert backward == {"train.py:21": 300, "train.py:22": 120, "train.py:12": 80}


def test_a_gradient_hook_keeps_the_time_that_it_was_sampled_in(view):
    events = [*training(), *training(1000, 10), sample(40, 700, "hook"), sample(13, 300)]
    events += [op("MmBackward0", ts + 790, 30) for ts in (0, 1000)]
    backward = microseconds(view(events, "lines"), "backward_ns")
    assert [backward[f"train.py:{line}"] for line in (40, 11, 12)] == [260, 60, 250]


def test_an_operator_at_the_top_of_the_loop_is_not_guessed_to_be_set_up(view):
    calls = [[0, 3, "randn"], [0, 29, "randn"], [0, 30, "model"]]
    rows = view([*training(), op("aten::randn", 1, 5)], "lines", **{"train.py": [0, calls]})
    assert "train.py:29" in rows
    assert "train.py:3" not in rows


def test_the_notes_on_layers_tell_what_is_unlinked_and_what_is_not_modelled():
    def notes(*more):
        return " ".join(layers_view(trace_of([*training(), *more]), Request()).notes)

    outside = numbered("aten::cdist", 420, 10, 7)
    assert "linked" not in notes(outside, numbered(f"{GRAD}CdistBackward0", 1000, 900, 7))
    assert "linked" in notes(op(f"{GRAD}CdistBackward0", 1000, 900))
    assert "FLOPs count only" in notes()


def test_an_operator_that_xla_has_merged_has_the_scope_of_its_first_name():
    merged = "jit(step)/head/mul;jit(step)/head/add"
    assert scope_of({"tf_op": merged}).chain == (("head", None),)
