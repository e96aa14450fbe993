"""What the name of a kernel, a copy or a runtime call means.

These names come from the device libraries, so they are the same whichever profiler wrote them.
"""

import re
from enum import Enum, IntEnum
from functools import cache, lru_cache

import numpy as np

from profkit.enrich.derived import derived
from profkit.enrich.names import LONGEST_NAME, function_of
from profkit.model.arrays import CACHE_SIZE, Ints, Mask
from profkit.model.details import Details
from profkit.model.kinds import Kind, Role
from profkit.model.trace import Trace


class Call(Enum):
    """Runtime calls by what they do, for CUDA, HIP, Intel's runtimes and MTIA."""

    LAUNCH = r"Launch(?:Cooperative)?Kernel|GraphLaunch|^urEnqueueKernelLaunch"
    GRAPH_LAUNCH = r"GraphLaunch"
    COPY = r"Memcpy"
    FILL = r"Memset"
    SYNC = r"Synchronize|^synchronize|^ur(?:EventWait|QueueFinish)$"
    DEVICE_SYNC = r"(?:Device|Ctx|Thread)Synchronize"
    STREAM_SYNC = r"StreamSynchronize"
    EVENT_SYNC = r"EventSynchronize"
    EVENT_RECORD = r"EventRecord"
    STREAM_WAIT = r"StreamWaitEvent"
    SYNCHRONOUS_COPY = r"^(?!ur|ze).*Memcpy(?!.*Async)"
    QUERY = r"(?:Event|Stream)Query"
    ALLOCATE = r"^(?:cuda|hip|cuMem)(?:Host)?(?:Malloc|Alloc)(?!Async|FromPool)"
    FREE = r"^(?:cuda|hip|cuMem)(?:Host)?Free(?!Async)"
    # Expandable segments grow and shrink by pages. Unmapping one does not wait for the device.
    MAP = r"^(?:cu|hip)Mem(?:Create|Map|SetAccess|AddressReserve)"
    UNMAP = r"^(?:cu|hip)Mem(?:Unmap|Release|AddressFree)"
    BEGIN_CAPTURE = r"StreamBeginCapture"
    END_CAPTURE = r"StreamEndCapture"


class Kernel(Enum):
    """Kernels by what their names admit."""

    MATRIX = r"(?i)gemm|scudnn|cijk_|[dw]grad|fprop|winograd|convolve"
    # No other precision helps these matrix kernels, or they only assist one.
    FIXED_PRECISION = (
        r"(?i)gemv|gemmk1|gemmsn|depthwise|[dzc]gemm|f64|double|splitk|postgsu|offsets|workspace"
        r"|reduce"
    )
    TURNS_LAYOUT = r"(?i)nchwToNhwc|nhwcToNchw|^batched_transpose_\d"
    HALF_GEMM = r"hgemm|gemm_b?fp?16|b?fp?16_sgemm"
    # CUTLASS names the elements in one load. The fast kernels load 16 bytes: 8 halves or 4 floats.
    # Doubles and complex numbers are always loaded one at a time.
    NARROW_LOADS = (
        r"tensorop(?!_[dzc]\d|_gz).*_align[12](?!\d)|tensorop_\w*(?:f16|_h\d+)\w*_align4(?!\d)"
    )


# These two are matched on the function alone. Its arguments can name anything, such as the
# `Allreduce` over a warp inside a softmax.
_EXCHANGES = re.compile(
    r"(?i:[nrxh]ccl|oneccl|msccl|^hcom_|deep_?ep::|[vc]shmem|userbuffers|cross_device_reduce"
    r"|multimem|quickreduce|symmetric_memory|^mori::|moeA2A)"
    r"|(?:(?<![a-z])a|A)ll_?(?:[Rr]educe|[Gg]ather|(?:[Tt]o|2)_?[Aa]ll)|[Rr]educe_?[Ss]catter"
)
# Work that stays on its device, even if a collective launched it or is in its name.
_STAYS_LOCAL = re.compile(
    r"(?i)^(?:at|phi|eigen|cub|thrust|rocprim|at_cuda_detail|cutlass)::|^triton_(?:poi|red|per)_"
    r"|deep_?ep::.*layout|gemm|^nvjet|^cijk_|checkfornan|^(?:loop|input|wrapped)_|fusion[_.\d]*$"
)

QUEUES_COLLECTIVE = re.compile(r"[nrxh]ccl:|c10d::")
"""Host events that only queue a collective, and end before it does."""

SENDS_OR_RECEIVES = re.compile(r"(?:c10d::|[nrxh]ccl:|gloo:)(?:send|recv)")
HANDS_OVER = re.compile(r"_Send$|RemoteCall$")
"""TensorFlow's operators that pass work on, mostly to another process."""
DDP_FORWARD = "DistributedDataParallel.forward"
PACKS_BUFFERS = re.compile(r"aten::(?:un)?flatten_dense_tensors")
RUNS_NODE = "autograd::engine::evaluate_function"  # around a node and the hooks on its gradients
ONLY_RUNS_HOOKS = re.compile(r".*(?:autograd::AccumulateGrad|BackwardHookFunctionBackward)")
OPTIMIZER_STEP = re.compile(r"Optimizer\.step#(?P<kind>\w{1,40})\.step")
FUSED_UPDATE = re.compile(r".*fused_?(?:adam|adagrad|sgd)")
BATCHED_PRODUCT = re.compile(r"(?i)bmm|batch_?matmul")

COMPILES = re.compile(
    r"dynamo|entire_(?:frame|backward)_compile|.*\(dynamo_timed\)|backend_compile(?:_and_load)?"
    r"|lower_sharding_computation|XlaCompile"
)
CALLS_COMPILED = re.compile(r"PjitFunction\(")
COMPILED_REGION = re.compile(
    r"Torch-Compiled Region(?:: (?P<function>\S{1,20}?)/(?P<version>\d{1,9}))?"
)
RUNS_COMPILED = re.compile(r"Torch-Compiled Region|CompiledFunction(?:Backward)?$")
COLLECTS_GARBAGE = re.compile(r"Python GC|<built-in function collect>")
HAS_WORKERS = re.compile(r"MultiProcess")
"""In the name of a loader's range."""
SEEDS_LOADER = re.compile(r"aten::(?:empty|random_|item|randperm|to|resolve_conj|resolve_neg)")

# vLLM counts the tokens of prompts and of answers. SGLang decodes one for each request.
_TOKENS = re.compile(r"(?:context|new|generation|cached)_\d+\((?:sq)?(\d{1,9})|toks=(\d{1,9})")
_DECODED = re.compile(r"DECODE bs=(\d{1,9})|_0_(?:generation|cached)_(\d{1,9})$")

# A is a CUDA array, which lies on the device. Intel's M and S are plain and shared host memory.
_COPY_DIRECTIONS = {
    Role.HOST_TO_DEVICE: r"H(?:to|To|2)[DA]|\b[MS]2D|(?i:host_?to_?device)",
    Role.DEVICE_TO_HOST: r"[DA](?:to|To|2)H|\bD2[MS]|(?i:device_?to_?host)",
    Role.DEVICE_TO_DEVICE: r"[DA](?:to|To|2)[DA]|(?i:device_?to_?device)",
    Role.PEER_TO_PEER: r"P(?:to|To|2)P|Peer",
    Role.HOST_TO_HOST: r"H(?:to|To|2)H|\b[HMS]2[HMS]\b|(?i:host_?to_?host)",
}


class TensorCores(IntEnum):
    """Whether a kernel ran on Tensor Cores or AMD's matrix cores, as far as its name tells."""

    NO = 0
    YES = 1
    UNKNOWN = 2


# The first match decides.
_TENSOR_CORE_RULES = (
    # The small kernels that prepare or finish a matrix kernel carry its name or its arguments.
    (
        TensorCores.NO,
        r"splitkv_combine|fwdcombine|dot_do_o|convert_dq|clear_dkv|bwdp(?:re|ost)process"
        r"|splitkreduce|postgsu|init_device_workspace|compute\w*offsetskernel|elementwise_kernel"
        r"|prepare_varlen|merge_attn_states",
    ),
    # Plain multiply-add, also where the name says xmma or cutlass.
    (TensorCores.NO, r"[fd]fma|simt|fmha_cutlass\w*_sm50|fmha_cutlass\w_f32\w*_sm7"),
    (
        TensorCores.YES,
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
        TensorCores.NO,
        r"(?<![a-z0-9])[sdcz](?:gemm|cudnn)|gemv|gemmk1|gemmsn|^cijk_\w*_mt\d+x|depthwise"
        r"|[dw]grad(?:2d)?(?:_alg\d)?_engine|winograd|fft|^triton_(?:poi|red|per|for)_",
    ),
    (
        TensorCores.UNKNOWN,
        r"gemm|conv(?!er[ts])|matmul|mm_|_mm|attn|attention|[dw]grad|fprop|moe|cutlass",
    ),
    (
        TensorCores.NO,
        r"at::native::|at_cuda_detail::|cub::|rocprim::|thrust::|eigen::|phi::|[nr]ccl|elementwise"
        r"|reduc|softmax|norm|bn_|pool|copy|fill|index|gather|scatter|sort|topk|transpose|permute"
        r"|n(?:chw|hwc)to|embedding|rotary|rope|dropout|relu|gelu|silu|adam|sgd|cast|convert|pad"
        r"|cache|memset|memcpy",
    ),
)


@cache
def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text)


@derived
def _runtime_calls(trace: Trace) -> Ints:
    return np.flatnonzero(trace.host.is_a(Kind.RUNTIME))


def is_call(trace: Trace, rows: Ints, *calls: Call) -> Mask:
    """Which of these runtime calls do any of those things."""
    pattern = _pattern("|".join(call.value for call in calls))
    return trace.name_matches(trace.host.name[rows], pattern.search)


def calls_to(trace: Trace, *calls: Call) -> Ints:
    """The host rows of the runtime calls that do any of these things."""
    rows = _runtime_calls(trace)
    return rows[is_call(trace, rows, *calls)]


def is_kernel(trace: Trace, kernel: Kernel) -> Mask:
    """One value for each device event."""
    search = _pattern(kernel.value).search
    return trace.name_matches(trace.device.name, lambda name: search(name[:LONGEST_NAME]))


@derived
def is_pageable(trace: Trace) -> Mask:
    """Which device events copy to or from host memory that is not pinned."""
    found = trace.device.is_a(Kind.COPY)
    used, position = np.unique(trace.device.details[found], return_inverse=True)
    stated = np.array([_says_pageable(trace.details[n]) for n in used.tolist()], bool)
    named = trace.name_matches(trace.device.name[found], _pattern("(?i)pageable").search)
    found[found] = named | stated[position]
    return found


def _says_pageable(details: Details) -> bool:
    return any(str(details.get(key)).lower() == "pageable" for key in ("src_kind", "dst_kind"))


def tokens_in(step_name: str) -> int:
    """How many tokens a server's step handles, or 0 if its name does not say."""
    counts = _TOKENS.findall(step_name) or _DECODED.findall(step_name)
    return sum(int(count) for found in counts for count in found if count)


def copy_direction(name: str) -> Role:
    found = (role for role, text in _COPY_DIRECTIONS.items() if _pattern(text).search(name))
    return next(found, Role.NONE)


@lru_cache(CACHE_SIZE)
def exchanges_data(kernel_name: str) -> bool | None:
    """None where the name does not tell, and the launching operator must."""
    function = function_of(kernel_name)
    if _STAYS_LOCAL.search(function):
        return False
    return True if _EXCHANGES.search(function) else None


@lru_cache(CACHE_SIZE)
def uses_tensor_cores(kernel_name: str) -> TensorCores:
    name = kernel_name[:LONGEST_NAME].lower()
    name = name.replace("subtensorop", "elementwise")  # MIOpen's SubTensorOp is no `tensorop`
    found = (answer for answer, text in _TENSOR_CORE_RULES if _pattern(text).search(name))
    return next(found, TensorCores.UNKNOWN)


@derived
def tensor_cores(trace: Trace) -> Ints:
    """One answer for each device event. For copies and fills it is NO."""
    kernels = trace.device.is_a(Kind.KERNEL)
    return np.where(kernels, trace.name_codes(trace.device.name, uses_tensor_cores), TensorCores.NO)
