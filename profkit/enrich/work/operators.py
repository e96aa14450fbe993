"""What an operator's name means, for all producers: its category, and the rule for its work.

Names are compared in lower case and without underscores, so that one entry serves PyTorch's
`layer_norm`, Paddle's `layer_norm dygraph` and TensorFlow's `LayerNorm`.
"""

import re
from collections.abc import Callable
from enum import IntEnum
from functools import cache, lru_cache
from typing import NamedTuple

from profkit.enrich.identity import spelling_of
from profkit.enrich.work import arithmetic, traffic
from profkit.enrich.work.arithmetic import Attention
from profkit.enrich.work.call import Call, Cost
from profkit.enrich.work.traffic import Arguments, Elementwise, ForEach, Passes, Reduction
from profkit.model.arrays import CACHE_SIZE

Rule = Callable[[Call], Cost]


class Category(IntEnum):
    OTHER = 0
    MATMUL = 1
    CONVOLUTION = 2
    ATTENTION = 3
    COMMUNICATION = 4
    NORMALIZATION = 5
    REDUCTION = 6
    ELEMENTWISE = 7
    COPY = 8
    INDEXING = 9

    @property
    def label(self) -> str:
        return self.name.lower()


WITH_FLOPS = (Category.MATMUL, Category.CONVOLUTION, Category.ATTENTION)


class Operator(NamedTuple):
    category: Category  # OTHER leaves it to the names of its kernels
    rule: Rule | None = None
    is_in_place: bool = False
    holds_arguments: bool = False  # of the convolutions inside it


_SDPA = "scaleddotproduct"
_UNARY = (
    "abs|acosh?|asinh?|atanh?|bitwisenot|ceil|celu|cosh?|digamma|elu|erfc?|erfinv|exp2?|expm1"
    "|floor|frac|(?:fast|quick)?gelu|hard(?:shrink|sigmoid|swish|tanh)|leakyrelu|lgamma"
    "|log(?:1p|10|2|it|sigmoid(?:forward)?)?|mish|nantonum|neg|reciprocal|relu6?|round|r?sqrt"
    "|scale|selu|sgn|sigmoid|sign|silu|sinh?|softplus|softshrink|square|swish|tanh?|threshold"
    "|trunc|tri[lu]"
)
_BINARY = (
    "add|bias(?:add|gelu)|atan2|bitwise(?:and|or|xor|leftshift|rightshift)|clampm(?:in|ax)"
    "|copysign|(?:real|floor|true)?div(?:ide)?|fm(?:ax|in|od)|hypot|logaddexp|m(?:ax|in)imum|mod"
    "|mul(?:tiply)?|pow|prelu(?:kernel)?|remainder|r?sub(?:tract)?|xlogy|[lr]shift|polar|complex|binarycrossentropy|(?:mse|smoothl1|huber)loss"
)
_TERNARY = "addc(?:div|mul)|clamp|clip|lerp|maskedfill|where"
_COMPARISONS = (
    "eq|ne|[gl][te]|(?:not)?equal|(?:greater|less)(?:than|(?:or)?equal)?|is(?:nan|(?:pos|neg)?inf|finite)"
    "|(?:logical)?(?:and|or|xor|not)"
)
_BACKWARD = "(?:backward|grad)"
_NORMS = "(?:native|fused|cudnn|miopen|simplified)*(?:layer|batch|group|instance|rms)norm"

# The first entry that matches a whole name decides. A rule of None leaves the work unknown.
_FRAMEWORKS: dict[Category, dict[str, Rule | None]] = {
    Category.MATMUL: {
        r"mm|bmm|mv|v?dot|(?:fused|batch)?matmul(?:v\d)?|(?:fused)?gemm(?:epilogue)?": (
            arithmetic.product
        ),
        "baddbmm|addm[mv]|addmmactivation": arithmetic.biased_product,
        "addbmm": arithmetic.summed_products,
        "(?:mkldnn|mkl)?linear(?:pointwise|v2)?|fc": arithmetic.linear,
        "scaledmm(?:v2)?": arithmetic.scaled_product,
        "intmm": arithmetic.integer_product,
        "(?:matmul|linear)grad": arithmetic.product_gradients,
        r"(?:scaled)?groupedmm.*|weightint\dpackmm.*|(?:\w*quantize|qlinear)?matmul\w+"
        r"|einsum|(?:cudnn|miopen|mkldnn)rnn\w*|lstm|gru": None,
    },
    Category.CONVOLUTION: {
        r"(?:cudnn|miopen)\w*convolution\w*backward(?:input|weight)": (
            arithmetic.convolution_gradient
        ),
        r"\w*conv(?:olution|\dd|depthwise)\w*(?:backward|grad)\w*": (
            arithmetic.convolution_gradients
        ),
        r"\w*conv(?:olution|\dd)?transpose\w*": arithmetic.transposed_convolution,
        r"\w*conv(?:olution|\dd|depthwise|dilated)\w*|(?:fused|qlinear)?conv": (
            arithmetic.convolution
        ),
    },
    Category.ATTENTION: {
        "flashattentionforward": Attention(2, 8, window_at=11, offsets_at=3),
        "flashattentionbackward": Attention(2, 11, True, window_at=15, offsets_at=6),
        "efficientattentionforward": Attention(2, 9, window_at=13, offsets_at=4),
        "efficientattentionbackward": Attention(2, 14, True, window_at=18, offsets_at=6),
        "cudnnattentionforward": Attention(1, 10, offsets_at=4),
        f"cudnnattentionbackward|{_SDPA}cudnnattentionbackward": Attention(1, 14, True),
        f"{_SDPA}flashattention(?:forcpu)?": Attention(1, 4),
        f"{_SDPA}flashattentionbackward": Attention(1, 11, True),
        f"{_SDPA}flashattentionforcpubackward": Attention(1, 7, True),
        f"{_SDPA}(?:efficient|cudnn)attention": Attention(1, 6),
        f"{_SDPA}efficientattentionbackward": Attention(1, 11, True),
        f"{_SDPA}fusedattentionoverrideable": Attention(1, 5),
        f"{_SDPA}fusedattentionoverrideablebackward": Attention(1, 13, True),
        "flashattn": Attention(2, 5),
        r"flashattn(?:grad|unpadded|varlen|qkvpacked)\w*|memoryefficientattention(?:grad)?"
        r"|(?:packed|paged|multihead|groupquery|decodermasked\w*)?attention": None,
    },
    Category.NORMALIZATION: {
        rf"{_NORMS}(?:alization)?(?:legit\w*|withupdate|elemt|v\d)?{_BACKWARD}?(?:elemt|v\d)?"
        f"|skip{_NORMS}alization|weightnorminterface(?:backward)?": traffic.normalization,
    },
    Category.REDUCTION: {
        "(?:log|safe|masked)?softmax|cum(?:sum|prod)": Passes(2),
        "(?:log)?softmax(?:backwarddata|grad)": Passes(3),
        "(?:reduce)?(?:(?:nan)?sum|mean|prod|a?max|a?min|aminmax|arg(?:max|min)|all|any|logsumexp)"
        r"|(?:var|std)(?:mean)?|global(?:average|max)pool|pool\dd"
        "|batchnormstats|squaredl2norm|biasaddgrad": Reduction(),
        r"adaptive(?:avg|max)pool\dd": traffic.resized,
        "(?:linalgvector)?norm": Reduction(axes_at=2),
        r"(?:avg|average)pool(?:\dd)?": traffic.average_pooling,
        r"maxpool(?:\dd(?:withindices)?)?": traffic.max_pooling,
        rf"\w*pool(?:\dd)?(?:withindices)?{_BACKWARD}|batchnormbackwardreduce": Arguments(),
        "foreach(?:norm|max)": ForEach(writes=False),
        "crossentropywithsoftmax": Passes(2),
        r"\w*crossentropywith\w+|meangrad|sumgrad": None,
    },
    Category.COPY: {
        "copy": traffic.copy,
        "fill|zero": Passes(1),
        "cat|concat": traffic.concatenation,
        "foreach(?:copy|zero)": ForEach(reads=False),
        "flip|roll|assign|reorder(?:in|out)put": Passes(2),
        r"cast|full(?:like)?|arange|tocopy|clone|contiguous|localscalardense|memcpy\w*"
        "|chunkcat|splitwithsizescopy|stack|concatgrad|tile|repeat|im2col|col2im|pixel(?:un)?shuffle"
        r"|(?:constant|reflection|replication)?pad(?:\w?d(?:backward)?)?": None,
    },
    Category.ELEMENTWISE: {
        _UNARY: Elementwise(1),
        _BINARY: Elementwise(2),
        _TERNARY: Elementwise(3),
        _COMPARISONS: Elementwise(2, compares=True),
        "elubackward": Elementwise(6),
        "(?:(?:mse|smoothl1|huber)loss|logsigmoid|prelukernel|binarycrossentropy)backward": (
            Elementwise(3)
        ),
        f"(?:{_UNARY}|(?:native)?dropout){_BACKWARD}|maskedscale": Elementwise(2),
        "(?:add|subtract)grad": Arguments(),
        "(?:native|fused)dropout": traffic.dropout,
        "uniform|normal|bernoulli|exponential|random": Passes(1),
        "(?:fused|merged)?(?:adamw?|sgd|momentum|adagrad)": traffic.optimizer,
        r"(?:amp)?foreach\w+": ForEach(),
        rf"(?:{_BINARY}|{_TERNARY})grad|gaussian|randomuniform|apply\w+|glu(?:backward)?": None,
    },
    Category.INDEXING: {
        r"upsample\w+\dd(?:aa)?": traffic.resized,
        r"index\w*|\w*gather\w*|scatter\w*|embedding\w*|(?:arg)?sort|topk|kthvalue|nonzero|take"
        r"|put|masked(?:select|scatter)|unique\w*|searchsorted|bucketize|bincount|multinomial"
        r"|onehot|nllloss\w*|upsample\w+|gridsampler\w+|repeatinterleave|randperm": None,
    },
}

# Operators that libraries add. These are searched for in the whole name, as it is spelt.
_LIBRARIES: tuple[tuple[str, Category, Rule | None], ...] = (
    (r"^triton_(?:poi|for)_", Category.ELEMENTWISE, traffic.compiled),
    (r"^triton_(?:red|per|spl)_", Category.REDUCTION, traffic.compiled),
    (r"^triton_tem_.*(?:attention|attn)", Category.ATTENTION, None),
    (r"^triton_tem_.*convolution", Category.CONVOLUTION, None),
    (r"^triton_tem_", Category.MATMUL, None),
    (
        r"^flash_attn::_flash_attn_forward$|^aiter::(?:mha|fmha_v3)_fwd$|^FlashAttnFunc$",
        Category.ATTENTION,
        Attention(2, 5, window_at=6),
    ),
    (r"^flash_attn::_flash_attn_backward$", Category.ATTENTION, Attention(2, 11, True, 12)),
    (r"^aiter::(?:mha|fmha_v3)_bwd$", Category.ATTENTION, Attention(2, 8, True, 9)),
    (
        r"^\w+::\w*(?:attention|attn|mha_)\w*$|^\w*(?:flash_attn|_fa\d_C)\w*::",
        Category.ATTENTION,
        None,
    ),
    (r"^cudnn-fmha", Category.ATTENTION, None),
    (r"^cudnn-conv", Category.CONVOLUTION, None),
    (r"^\w+::fused_add_rms_?norm$", Category.NORMALIZATION, Arguments(rewritten=2)),
    (r"^(?:_C|aiter|sgl_kernel)::\w*(?:rms|layer)_?norm", Category.NORMALIZATION, Arguments()),
    (r"^(?:_C|aiter|sgl_kernel)::\w*(?:_and_mul|_quant)$", Category.ELEMENTWISE, Arguments()),
    (r"^\w+::(?!\w*moe)\w*(?:gemm|scaled_mm)\w*$", Category.MATMUL, None),
)

_OWN_NAMESPACE = re.compile(r"(?:aten|prims|mkldnn|mkl|onednn)::")
_HOLDS_ARGUMENTS = re.compile(r"aten::(?:convolution(?:_backward)?|(?:cudnn|miopen)_\w+_backward)")
_LONGEST_KEY = 200  # all that matters in a name has been said by here


@cache
def _entries() -> list[tuple[re.Pattern[str], Category, Rule | None]]:
    return [
        (re.compile(names), category, rule)
        for category, rules in _FRAMEWORKS.items()
        for names, rule in rules.items()
    ]


@lru_cache(CACHE_SIZE)
def operator_named(name: str, producer: str, has_namespaces: bool) -> Operator | None:
    """None for an operator that is not known, which leaves the question to its parent.

    Where the framework's own operators have a namespace, a bare `Linear` is the user's function.
    """
    name = name[:_LONGEST_KEY]
    own = _OWN_NAMESPACE.match(name)
    bare = name[own.end() :] if own else name
    if not own:
        for pattern, category, rule in _LIBRARIES:
            if re.search(pattern, name):
                return Operator(category, rule)
    if own or not has_namespaces:
        key = spelling_of(producer).of_operator(bare).replace("_", "").lower()
        for entry, category, rule in _entries():
            if entry.fullmatch(key):
                is_in_place = bool(own) and bare.endswith("_") and not bare.endswith("__")
                return Operator(category, rule, is_in_place, bool(_HOLDS_ARGUMENTS.fullmatch(name)))
    return Operator(Category.OTHER) if own else None
