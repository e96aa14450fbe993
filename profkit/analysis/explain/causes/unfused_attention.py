"""Attention that writes its matrix of scores to memory, and reads it back several times."""

import numpy as np

from profkit.analysis.explain.calls import call_example, fewer_launches, is_counted, shortened
from profkit.analysis.explain.causes import Suspect
from profkit.analysis.explain.examples import number, time_a_step
from profkit.analysis.explain.program import program_of
from profkit.analysis.explain.replay import Remedy, Replay
from profkit.enrich.categories import Category
from profkit.enrich.fusion import unfused_attention
from profkit.enrich.roofline import SHORTEST_KERNEL_NS, roofline_of
from profkit.enrich.shapes import shapes
from profkit.enrich.work import work_of
from profkit.model import tree
from profkit.model.arrays import Array
from profkit.model.groups import Groups

_USUAL_SHARE, _BEST_SHARE = 0.35, 0.7  # of the peak FLOP/s, for fused attention kernels
_SHORTEST_NS = 3 * SHORTEST_KERNEL_NS


def find(replay: Replay) -> Suspect | None:
    trace, (members, group) = replay.trace, unfused_attention(replay.trace)
    if not (seen := is_counted(replay, members)).any():
        return None
    calls, groups = work_of(trace).calls, Groups(group)
    time, is_product = calls.time_ns[members], calls.category[members] == Category.MATMUL
    is_softmax = calls.category[members] == Category.REDUCTION
    now, products, softmax = (groups.sum(time, which) for which in (None, is_product, is_softmax))
    # What the products no longer write and read pays for the arithmetic of the softmax.
    likely, best = 1.0 * products, products / 2
    if len(replay.work):
        peak, flops = roofline_of(trace).peak_tflops[members], calls.flops[members]
        ideal = np.where(flops > 0, flops / (1000 * peak), np.nan)
        ideal = np.bincount(group, np.where(is_product, ideal, 0))
        likely, best = (
            np.fmin(np.maximum(ideal / share, _SHORTEST_NS), products)
            for share in (_USUAL_SHARE, _BEST_SHARE)
        )

    def taking(fused: Array) -> Remedy:
        return shortened(replay, members, (fused / np.maximum(now, 1))[group])

    example, launches = call_example(replay, members[seen]), fewer_launches(replay, members, group)
    largest = members[is_softmax][time[is_softmax].argmax()] if is_softmax.any() else members[0]
    scores = shapes(trace).distinct[calls.shape[largest]].tensors[:1]
    falls_back = trace.name_matches(trace.host.name, lambda name: "attention_math" in name)
    in_fallback = tree.nearest(trace.host.parent, falls_back)[calls.host[largest]] >= 0
    return Suspect(
        f"Attention runs as separate products and a softmax, "
        f"{number(replay, len(np.unique(group[seen])), 'time')} over, and takes "
        f"{time_a_step(replay, time[seen])}. It writes and reads all scores"
        f"{f', such as {scores[0]}' if scores else ''}. See {example}.",
        program_of(trace).advice(
            "Use a fused attention kernel, which never stores the scores.",
            torch="scaled_dot_product_attention is called, but falls back to its math backend. "
            "Under torch.nn.attention.sdpa_kernel(SDPBackend.FLASH_ATTENTION) it says why."
            if in_fallback
            else "Call torch.nn.functional.scaled_dot_product_attention, which in transformers is "
            'attn_implementation="sdpa".',
        ),
        (*taking(likely), *launches),
        example,
        least=taking(np.maximum(likely, products + softmax)),
        most=(*taking(best), *launches),
    )
