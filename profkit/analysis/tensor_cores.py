"""Whether a kernel ran on Tensor Cores or AMD matrix cores, as far as its name tells."""

import re
from enum import IntEnum
from functools import cache, lru_cache

import numpy as np

from profkit.model.arrays import Ints
from profkit.model.kinds import Kind
from profkit.model.trace import Trace


class Verdict(IntEnum):
    NO = 0
    YES = 1
    UNKNOWN = 2


# The first match decides.
_RULES = (
    # The small kernels that prepare or finish a matrix kernel carry its name or its arguments.
    (
        Verdict.NO,
        r"splitkv_combine|fwdcombine|dot_do_o|convert_dq|clear_dkv|bwdp(?:re|ost)process"
        r"|splitkreduce|postgsu|init_device_workspace|compute\w*offsetskernel|elementwise_kernel"
        r"|prepare_varlen|merge_attn_states",
    ),
    # Plain multiply-add, also where the name says xmma or cutlass.
    (Verdict.NO, r"[fd]fma|simt|fmha_cutlass\w*_sm50|fmha_cutlass\w_f32\w*_sm7"),
    (
        Verdict.YES,
        # NVIDIA: instruction shapes and names, then libraries that use nothing else.
        r"(?<![a-z0-9])[hsicdz](?:884|1688|16816|8816|8832|16832|16864|161616)|tensor_?op"
        r"|tensor\d+x\d+x\d+|(?<![a-z])(?:[hidqwu]|[whq]?g)mma|tcgen05|warpgroupsize|nvjet"
        r"|xmma\w*(?:gemm|conv|fprop|[dw]grad)\w*_(?:b?f16|tf32|i8|e[45]m[23])"
        r"|sm(?:90|1\d\d)\w*(?:tma|warp_?specialized)|deep_gemm|marlin|machete"
        r"|flash_(?:fwd|bwd)|flashattn(?:fwd|bwd)|fmha|native_sdpa|prefillwith\w*kvcache"
        # AMD: Tensile's MatrixInstruction, Composable Kernel's XDL, MIOpen's xdlops assembly.
        r"|^(?:custom_)?cijk_\w*_mi\d+x\d+|mfma|xdl|igemm_\w+_gtcx",
    ),
    (
        Verdict.NO,
        r"(?<![a-z0-9])[sdcz](?:gemm|cudnn)|gemv|gemmk1|gemmsn|^cijk_\w*_mt\d+x|depthwise"
        r"|[dw]grad(?:2d)?(?:_alg\d)?_engine|winograd|fft|^triton_(?:poi|red|per|for)_",
    ),
    (
        Verdict.UNKNOWN,
        r"gemm|conv(?!er[ts])|matmul|mm_|_mm|attn|attention|[dw]grad|fprop|moe|cutlass",
    ),
    (
        Verdict.NO,
        r"at::native::|at_cuda_detail::|cub::|rocprim::|thrust::|eigen::|phi::|[nr]ccl|elementwise"
        r"|reduc|softmax|norm|bn_|pool|copy|fill|index|gather|scatter|sort|topk|transpose|permute"
        r"|n(?:chw|hwc)to|embedding|rotary|rope|dropout|relu|gelu|silu|adam|sgd|cast|convert|pad"
        r"|cache|memset|memcpy",
    ),
)


@cache
def _patterns() -> list[tuple[Verdict, re.Pattern[str]]]:
    return [(answer, re.compile(pattern)) for answer, pattern in _RULES]


@lru_cache(2**12)
def verdict(kernel_name: str) -> Verdict:
    # MIOpen's SubTensorOp is no `tensorop`. Real names end well before the cut.
    name = kernel_name[:4096].lower().replace("subtensorop", "elementwise")
    return next((answer for answer, rule in _patterns() if rule.search(name)), Verdict.UNKNOWN)


def verdicts(trace: Trace) -> Ints:
    """One for each device event. Copies and fills are NO."""
    kernels = trace.device.is_a(Kind.KERNEL)
    by_name = np.zeros(len(trace.names), np.int8)
    used = np.flatnonzero(np.bincount(trace.device.name[kernels]))
    by_name[used] = list(map(verdict, trace.text(used)))
    return np.where(kernels, by_name[trace.device.name], Verdict.NO)
