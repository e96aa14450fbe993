"""Which calls of a language model read a prompt, and which add a token.

Inside Hugging Face's `generate` that is known. A loop of the program's own shows it by the lengths
of what it feeds the model. No value is read, which would make a GPU wait.
"""

from __future__ import annotations

import threading
from collections.abc import Mapping
from functools import wraps
from time import monotonic_ns
from typing import Any
from weakref import WeakKeyDictionary

from profkit.agent import home, session, wrappers
from profkit.agent.options import MODEL

_TOKEN_NAMES = ("decoder_input_ids", "input_ids", "inputs_embeds")
# With these, a call of the model no longer stands for one token.
_SPECULATIVE = ("assistant_model", "prompt_lookup_num_tokens", "assistant_early_exit")
# Texts that merely differ in length seldom look like decoding this many times in a row.
_CALLS_OF_PROOF = 3


class _Thread(threading.local):
    in_generate = False


_thread = _Thread()


class Loop:
    """The calls of one model. With a cache, a prompt is followed by calls with one token. Without,
    each call is a token longer than the last, until the text is cut to the model's longest."""

    def __init__(self) -> None:
        self._length = self._prompt_length = 0
        self._is_growing: bool | None = None  # until the first token after a prompt
        self.is_proven = False
        self.unproven: list[int] = []  # the times of the latest prompt and of the calls after it

    def adds_a_token(self, length: int) -> bool:
        before, self._length = self._length, length
        is_cut = bool(self._is_growing) and self.is_proven and length == before
        grows = before > 0 and self._is_growing is not False and (length == before + 1 or is_cut)
        is_cached = length == 1 and self._prompt_length > 1 and not self._is_growing
        if grows or is_cached:
            self._is_growing = grows
        else:
            self._prompt_length, self._is_growing = length, None
        return grows or is_cached


_loops: WeakKeyDictionary[session.Session, dict[int, Loop]] = WeakKeyDictionary()


def named_tokens(inputs: Mapping[str, Any]) -> Any:
    return next((inputs[name] for name in _TOKEN_NAMES if inputs.get(name) is not None), None)


def call_begins(key: int, length: int | None) -> None:
    """A model is called with this many tokens for each text, or with no tokens."""
    if not (now := session.current) or not length or _thread.in_generate:
        return
    loop = _loops.setdefault(now, {}).setdefault(key, Loop())
    adds_a_token = loop.adds_a_token(length)
    if not loop.is_proven:
        loop.unproven = [*loop.unproven * adds_a_token, monotonic_ns()]
        loop.is_proven = len(loop.unproven) > _CALLS_OF_PROOF
        if loop.is_proven:
            now.journal.note(prompt=loop.unproven[0])
            for time in loop.unproven[1:]:
                now.journal.note(token=time)
            now.schedule.await_prompt()
    elif adds_a_token:
        now.journal.note(token=monotonic_ns())
    else:
        now.prompt_begins()


def follow_generate(module: Any) -> None:
    original = module.GenerationMixin.generate

    @wraps(original)
    def generate(*args: Any, **kwargs: Any) -> Any:
        if _thread.in_generate or wrappers.thread.in_model:
            return original(*args, **kwargs)
        try:
            home.shielded(lambda: _generate_begins(kwargs))
            return original(*args, **kwargs)
        finally:
            _thread.in_generate = wrappers.thread.generates = False

    module.GenerationMixin.generate = generate


def _generate_begins(settings: Mapping[str, Any]) -> None:
    _thread.in_generate = True
    is_plain = all(settings.get(name) is None for name in _SPECULATIVE)
    if (now := session.current) and is_plain and now.schedule.counts(MODEL):
        wrappers.thread.generates = True
        now.model_begins()
        now.prompt_begins()
