"""Inputs as typed values, and names that stay telling when they are shortened."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from profkit.enrich.names import function_of, shorten
from profkit.enrich.shapes import DType, Tensor, dtype_named, shapes
from profkit.model.trace import Trace
from support import SAMPLES, op, run, tables, trace_of


def test_pytorch_s_arguments_are_typed_and_parsed_once_for_equal_calls():
    args = {
        "Input Dims": [[8, 3], [], [], [], [[2], [4, 5]], [], []],
        "Input type": [
            "c10::BFloat16",
            "ScalarList",
            "Scalar",
            "long int",
            "TensorList",
            "Scalar",
            "",
        ],
        "Input Strides": [[1, 8], [], [], [], [[1], [5, 1]], [], []],
        "Concrete Inputs": ["", "[16, -1]", "True", "", "", "1.0000000000000001e-05", ""],
    }
    trace = trace_of([op("a", 0, 5, **args), op("a", 10, 5, **args, **{"Call stack": "f"})])
    found = shapes(trace)
    first, second = map(found.of, trace.host.details)
    assert first is second
    assert first.tensors == [
        Tensor((8, 3), DType("bfloat16", 2), (1, 8)),
        Tensor((), DType("int64", 8), ()),
        Tensor((2,), None, (1,)),
        Tensor((4, 5), None, (5, 1)),
    ]
    assert [one.value for one in first.arguments] == [None, (16, -1), True, None, None, 1e-5, None]
    assert (str(first), first.elements) == ("[8,3] [[2],[4,5]]", 46)


def test_paddle_s_arguments_have_names():
    details = {"shapes": {"Y": [[4], [2]], "X": [[8, 3]]}, "dtypes": {"X": ["FP16"]}}
    inputs = shapes(Trace(details=[details])).of(0)
    assert (str(inputs), inputs.tensors[0].dtype.name) == ("X=[8,3] Y=[4][2]", "float16")


@pytest.mark.parametrize(
    ("spellings", "name", "size"),
    [
        (["float", "Float", "FP32", "f32"], "float32", 4),
        (["c10::Half", "Half", "float16", "FP16"], "float16", 2),
        (["long", "long int", "Long", "INT64", "s64"], "int64", 8),
        (["c10::Float8_e4m3fn", "Float8_e5m2", "f8e4m3fn"], "float8", 1),
        (["unsigned char", "Byte", "u8"], "uint8", 1),
        (["c10::complex<float>", "ComplexFloat", "c64"], "complex64", 8),
    ],
)
def test_each_producer_s_spelling_of_a_type(spellings, name, size):
    assert set(map(dtype_named, spellings)) == {DType(name, size)}


_json = st.recursive(
    st.none() | st.integers() | st.floats() | st.text("[]1,-.eX²", max_size=6),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=12,
)


@given(st.dictionaries(st.sampled_from(["shapes", "dtypes", "strides", "values"]), _json))
def test_malformed_shapes_give_counts_that_fit_a_column(details):
    inputs = shapes(Trace(details=[details])).of(0)
    assert 0 <= inputs.elements <= 2**60
    assert all(type(size) is int for tensor in inputs.tensors for size in tensor.dims)


def test_tensile_s_kernels_keep_their_tile_and_what_differs():
    settings = "_".join(f"OPT{n}" for n in range(60))
    names = [
        f"Cijk_{layout}_BBS_BH_Bias_HAS_SAV_UserArgs_{tile}_MI16x16x1_{settings}_{last}_WG32_8_1"
        for layout, tile, last in [
            ("Alik_Bljk", "MT256x192x64", "GSU1"),
            ("Alik_Bljk", "MT256x192x64", "GSU8"),
            ("Alik_Bljk", "MT32x64x128", "GSU1"),
            ("Ailk_Bljk", "MT32x64x128", "GSU1"),
        ]
    ]
    assert shorten(names, 30) == [
        "Cijk_Alik…MT256x192x64…GSU1…",
        "Cijk_Alik…MT256x192x64…GSU8…",
        "Cijk_Alik_Bljk…MT32x64x128…",
        "Cijk_Ailk_Bljk…MT32x64x128…",
    ]


def test_mangled_names_show_their_function_and_what_differs():
    names = [
        f"_ZN4vllm18act_and_mul_kernelIN3c108BFloat16ELi{n}EEEvPT_PKS3_i.kd" for n in (128, 64)
    ]
    assert shorten(names, 40) == [f"act_and_mul_kernel<c10, BFloat16, {n}>" for n in (128, 64)]
    assert function_of(names[0]) == "vllm::act_and_mul_kernel"
    assert function_of("_Z20ncclKernel_AllReduceP11ncclDevComm") == "ncclKernel_AllReduce"
    assert function_of("_ZN12_GLOBAL__N_17softmaxEv") == "softmax"


@pytest.mark.parametrize("sample", ["run.pb", "mem_spike.json.gz"])
def test_headings_are_the_same_for_every_producer(sample):
    assert " own)" in run("summarize", SAMPLES / sample, "--view=operators").out
    rows = tables(SAMPLES / sample, "detail")["detail"]
    assert {row["cpu_of_parent_pct"] for row in rows if not row["depth"]} == {None}
