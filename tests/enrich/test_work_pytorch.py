"""The FLOPs of real recordings against PyTorch's own counter, on generated shapes."""

import random

import numpy as np
import pytest

from profkit.enrich.work import work_of
from profkit.formats import files
from profkit.formats.keep import Keep
from profkit.model.kinds import Kind

pytestmark = pytest.mark.frameworks


def product(torch, pick):
    m, k, n, batch = (pick.randint(2, 9) for _ in range(4))

    def weight(*dims):
        return torch.randn(*dims, requires_grad=True)

    return pick.choice(
        [
            lambda: weight(m, k) @ weight(k, n),
            lambda: weight(batch, m, k) @ weight(k, n),
            lambda: weight(2, batch, m, k) @ weight(batch, k, n),
            lambda: torch.baddbmm(weight(m, n), weight(batch, m, k), weight(batch, k, n)),
            lambda: torch.nn.functional.linear(torch.randn(batch, m, k), weight(n, k), weight(n)),
            lambda: torch.einsum("bmk,bnk->bnm", weight(batch, m, k), weight(batch, n, k)),
        ]
    )


def convolution(torch, pick):
    sides, transposed, groups = pick.randint(1, 3), pick.random() < 0.3, pick.choice([1, 1, 2])
    kind = getattr(torch.nn, f"Conv{'Transpose' * transposed}{sides}d")
    window, stride, dilation = ([pick.randint(1, n) for _ in range(sides)] for n in (3, 3, 2))
    inputs, outputs = (groups * pick.randint(1, 3) for _ in range(2))
    layer = kind(
        inputs, outputs, window, stride, pick.randint(0, 1), groups=groups, dilation=dilation
    )
    # PyTorch's counter forgets the groups in the gradient of the weight.
    layer.weight.requires_grad_(groups == 1)
    shape = pick.randint(1, 3), inputs, *(pick.randint(6, 9) for _ in range(sides))
    source = torch.randn(shape, requires_grad=pick.random() < 0.7)
    return lambda: layer(source)


def attention(torch, pick):
    batch, heads, queries, keys = (pick.randint(2, 6) for _ in range(4))
    shapes = [(batch, heads, length, 8) for length in (queries, keys, keys)]
    tensors = [torch.randn(shape, requires_grad=True) for shape in shapes]
    return lambda: torch.nn.functional.scaled_dot_product_attention(*tensors)


def test_flops_agree_with_pytorch_s_counter(tmp_path):
    import torch
    from torch.utils import flop_counter

    # The counter has formulas for fused attention, but lists only the GPU's operators.
    on_cpu = {
        torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: (
            lambda *shapes, **_: flop_counter.sdpa_flop_count(*shapes[:3])
        ),
        torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward: (
            lambda *shapes, **_: flop_counter.sdpa_backward_flop_count(*shapes[:4])
        ),
    }
    pick = random.Random(14)
    cases = [make(torch, pick) for make in [product, convolution, convolution, attention] * 60]
    expected = []
    for case in cases:
        with flop_counter.FlopCounterMode(display=False, custom_mapping=on_cpu) as counter:
            case().sum().backward()
        expected.append(counter.get_total_flops())
    with torch.profiler.profile(record_shapes=True) as profiler:
        for case in cases:
            with torch.profiler.record_function("case"):
                case().sum().backward()
    profiler.export_chrome_trace(str(tmp_path / "cases.json"))

    trace = files.read(tmp_path / "cases.json", Keep.DETAILS)
    flops = work_of(trace).flops
    ranges = np.flatnonzero(trace.host.is_a(Kind.RANGE))
    assert min(expected) > 0
    assert [np.nansum(flops[row : trace.stop[row]]) for row in ranges] == expected
