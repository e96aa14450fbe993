"""What kind of work each kernel does: by its operator first, and by its name otherwise."""

import re
from functools import lru_cache

import numpy as np

from profkit.enrich.derived import derived
from profkit.enrich.names import LONGEST_NAME, function_of
from profkit.enrich.work.known import operators_of
from profkit.enrich.work.operators import Category as Category
from profkit.model import tree
from profkit.model.arrays import CACHE_SIZE, Ints, lookup
from profkit.model.details import Details
from profkit.model.kinds import Kind, Role
from profkit.model.trace import Trace

# The first match decides. Inductor's and XLA's names also list the operators nearby, `fbgemm` is
# no product, and cuDNN has batch norms too.
_BY_NAME = (
    (Category.ELEMENTWISE, r"^triton_(?:poi|for)_"),
    (Category.REDUCTION, r"^triton_(?:red|per|spl)_"),
    (Category.COPY, r"reshape_and_cache|concat_and_cache|kv_?cache\w*(?:copy|store)|store_kv"),
    (
        Category.ATTENTION,
        r"flash_?(?:fwd|bwd|attn)|fmha|attn_(?:fwd|bwd)|attention|reduce_segments|sdpa|merge_attn"
        r"|(?:prefill|decode)with\w*kvcache|mla_|^bwd_(?:kernel_(?:dk_dv|dq|fuse)|preprocess)"
        r"|^_fwd_(?:grouped_)?kernel_stage|paged_?attn|^pa_",
    ),
    (
        Category.CONVOLUTION,
        r"fprop|[dw]grad|conv(?!er[ts])|scudnn|[sh]884cudnn|s1688cudnn|winograd|nchwtonhwc"
        r"|nhwctonchw|igemm_(?:fwd|bwd|wrw)|im2\w*col|col2im|fft2d",
    ),
    (
        Category.MATMUL,
        r"(?<!fb)gemm|gemv|nvjet_|cijk_|splitkreduce|matmul|(?<![a-z])bmm_|marlin|machete"
        r"|cublas\w*(?:lt|matmul)|^triton_tem_|fused_moe_kernel|fmoe|^wvsplitk|^dot(?:[._]|$)",
    ),
    (Category.NORMALIZATION, r"(?:layer|rms|batch|group|instance)_?norm|bn_[fb]w|gammabeta"),
    (Category.INDEXING, r"embedding(?<!rotary_embedding)|index|gather|scatter|sort|top_?k"),
    (Category.REDUCTION, r"reduce|reduction|softmax|pool|scan"),
    (Category.COPY, r"memcpy|memset|copy|fill|transpose|concat|permute"),
    (
        Category.ELEMENTWISE,
        r"elementwise|multi_tensor_apply|eigenmetakernel|and_mul|rotary|rope|quant|dropout|gelu"
        r"|silu|swiglu|broadcastkernel|^loop_\w*fusion|^wrapped_"
        r"|(?:add|subtract|multiply|divide|exponential|tanh|select|convert|maximum)_fusion",
    ),
)
_XLA_WORDS = {"loop fusion": Category.ELEMENTWISE, "data formatting": Category.COPY}
_COPIES_BY_ELEMENT = re.compile(r"direct_copy|FillFunctor|copy_kernel")


@lru_cache(CACHE_SIZE)
def category_named(kernel: str) -> Category:
    """The function's own name counts before its template's arguments, which can name anything."""
    kernel = kernel[:LONGEST_NAME]
    if _COPIES_BY_ELEMENT.search(kernel):
        return Category.COPY
    for text in dict.fromkeys((function_of(kernel).lower(), kernel.lower())):
        for category, pattern in _BY_NAME:
            if re.search(pattern, text):
                return category
    return Category.OTHER


def _stated(details: Details) -> Category:
    """XLA's word for an operator on a TPU, where a product runs as a convolution."""
    word = details.get("hlo_category")
    if not isinstance(word, str):
        return Category.OTHER
    if word.startswith("convolution"):
        made_by = str(details.get("tf_op")).rpartition("/")[2].lower()
        return Category.CONVOLUTION if made_by.startswith("conv") else Category.MATMUL
    return _XLA_WORDS.get(word) or category_named(word)


@derived
def host_category_of(trace: Trace) -> Ints:
    """For each host row, the category of the nearest known operator or collective."""
    own = operators_of(trace).category
    own[trace.host.role == Role.COLLECTIVE] = Category.COMMUNICATION
    found: Ints = lookup(own, tree.nearest(trace.host.parent, own >= 0), Category.OTHER)
    if not trace.has_device_work:
        # A compiler names its operators as it would name kernels.
        rows = np.flatnonzero((found == Category.OTHER) & (trace.operator_of >= 0))
        operator = trace.operator_of[rows]
        is_leaf = ~tree.holds(trace.stop, np.flatnonzero(own >= 0))[operator]
        rows, operator = rows[is_leaf], operator[is_leaf]
        is_unknown = (own[operator] < 0) & trace.host.is_a(Kind.OPERATOR)[operator]
        names = trace.host.name[operator[is_unknown]]
        found[rows[is_unknown]] = trace.name_codes(names, category_named)
    return found


@derived
def category_of(trace: Trace) -> Ints:
    """For each device event. A kernel is communication here exactly if it is everywhere else."""
    device = trace.device
    found: Ints = lookup(host_category_of(trace), device.owner, Category.OTHER)
    is_kernel, exchanges = device.is_a(Kind.KERNEL), device.role == Role.COLLECTIVE
    found[is_kernel & (found == Category.COMMUNICATION)] = Category.OTHER
    found[is_kernel & exchanges] = Category.COMMUNICATION
    found[~is_kernel & (found == Category.OTHER)] = Category.COPY
    stated = np.array(list(map(_stated, trace.details)), np.int8)[device.details]
    found = np.where((found == Category.OTHER) & is_kernel, stated, found)
    rows = np.flatnonzero(found == Category.OTHER)
    found[rows] = trace.name_codes(device.name[rows], category_named)
    return found
