"""What kind of program a trace is of, so that advice fits it."""

import re
from typing import NamedTuple

from profkit.enrich.derived import derived
from profkit.enrich.steps import steps_of
from profkit.enrich.vocabulary import FUSED_UPDATE, OPTIMIZER_STEP
from profkit.model.kinds import PHASES, Kind, Role, among
from profkit.model.trace import Trace

COMPILE_GENERATION = (
    'give generate() a cache of fixed size (cache_implementation="static") and compile the '
    "model's forward with torch.compile."
)
_SERVER = re.compile(r"(?:.*/)?(?:vllm|sglang|sgl_kernel|tensorrt_llm)(?:/|::)")
_CAN_FUSE = ("Adam", "AdamW", "SGD", "Adagrad")
_OF_TORCH, _OF_JAX = ("aten::", "Torch-Compiled Region"), ("PjitFunction(", "jit(", "jit_")


class Program(NamedTuple):
    trains: bool
    serves: bool  # it is an inference server, which is tuned by its options and not by its code
    generates: bool  # it generates tokens in a loop of its own
    is_torch: bool
    is_jax: bool

    def advice(self, general: str, *, torch: str = "", jax: str = "", server: str = "") -> str:
        """What holds for any program, and then how to do that in this one's framework."""
        if self.serves and server:
            return server
        return f"{general} {torch if self.is_torch else jax if self.is_jax else ''}".strip()


@derived
def program_of(trace: Trace) -> Program:
    if trace.part:
        return program_of(trace.whole)
    trains = bool(among(trace.host.role, (Role.BACKWARD, Role.OPTIMIZATION)).any())
    has_engine = among(trace.host.role[trace.host.is_a(Kind.STEP)], PHASES).any()
    serves = (has_engine or any(map(_SERVER.match, trace.names))) and not trains
    generates = steps_of(trace).phase.any() and not serves and not trains
    is_torch, is_jax = (
        any(name.startswith(marks) for name in trace.names) for marks in (_OF_TORCH, _OF_JAX)
    )
    is_torch |= trace.info.producer == "PyTorch"
    is_jax |= trace.info.producer == "XLA" and bool(trace.info.version)
    return Program(trains, bool(serves), bool(generates), is_torch, is_jax)


def fusing_the_update(trace: Trace) -> str:
    """Advice for the optimizer that the trace names."""
    kinds = {found["kind"] for found in map(OPTIMIZER_STEP.fullmatch, trace.names) if found}
    if len(kinds) != 1:
        how = f"{', '.join(_CAN_FUSE[:-1])} and {_CAN_FUSE[-1]} take fused=True."
    elif (kind := kinds.pop()) not in _CAN_FUSE:
        how = f"If {kind} takes no fused=True, try torch.compile on its step, or a fused AdamW."
    elif any(map(FUSED_UPDATE.match, trace.names)):
        return f"{kind} is fused already. Look at its hooks, and give it fewer parameter groups."
    else:
        how = f"Give {kind} fused=True."
    return program_of(trace).advice("Update all weights in a few fused kernels.", torch=how)
