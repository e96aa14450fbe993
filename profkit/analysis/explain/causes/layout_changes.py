"""Convolutions that turn their tensors to channels last, and their results back."""

from profkit.analysis.explain.causes import Suspect
from profkit.analysis.explain.examples import number, time_a_step, work_example
from profkit.analysis.explain.program import program_of
from profkit.analysis.explain.replay import Change, Replay
from profkit.enrich.vocabulary import Kernel, is_kernel


def find(replay: Replay) -> Suspect | None:
    turns = is_kernel(replay.trace, Kernel.TURNS_LAYOUT)[replay.work.rows]
    if not (seen := turns & replay.counted_work).any():
        return None
    example = work_example(replay, seen)
    return Suspect(
        f"Convolutions change the layout of their tensors in "
        f"{number(replay, int(seen.sum()), 'kernel')}, which take "
        f"{time_a_step(replay, replay.work.events.duration[seen])}. See {example}.",
        program_of(replay.trace).advice(
            "Keep the weights and the images with their channels last (NHWC).",
            torch="Call .to(memory_format=torch.channels_last) on the model and on its input.",
        ),
        (Change(work=turns),),
        example,
        least=(Change(0.5, work=turns),),
    )
