"""Small programs for the gate's benchmark. Each step takes about 10 ms on one core."""

import gc
import random
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional


@dataclass
class Program:
    model: nn.Module
    batch: Callable[[int], torch.Tensor]  # of a length
    lengths: tuple[int, ...]  # each step draws one
    seed: int | None = None  # without one, every run draws other lengths
    optimizer: type | None = torch.optim.SGD
    accumulate: int = 1
    shapes: bool = True
    marks: bool = True
    untidy: bool = False  # it logs, collects garbage, starts cold and may end on a partial batch


class Outputs(nn.Module):
    def __init__(self, recurrent):
        super().__init__()
        self.recurrent = recurrent

    def forward(self, batch):
        return self.recurrent(batch)[0]


def mlp():
    model = nn.Sequential(nn.Linear(256, 768), nn.GELU(), nn.LayerNorm(768), nn.Linear(768, 256))
    return Program(model, lambda length: torch.randn(length, 256), (256,))


def cnn():
    first = nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)
    model = nn.Sequential(*first, nn.Conv2d(16, 32, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1))
    return Program(model, lambda length: torch.randn(length, 3, 32, 32), (16,), shapes=False)


def transformer():
    model = nn.TransformerEncoderLayer(96, 4, 384, dropout=0, batch_first=True)
    return Program(model, lambda length: torch.randn(6, length, 96), tuple(range(32, 97, 8)), 0)


def gru():
    model = Outputs(nn.GRU(128, 256))
    return Program(model, lambda length: torch.randn(4, length, 128), (64,), untidy=True)


def embedding():
    model = nn.Sequential(nn.EmbeddingBag(3000, 128), nn.Linear(128, 512), nn.Tanh())
    return Program(model, lambda length: torch.randint(3000, (length, 20)), (512,), marks=False)


def accumulating():
    model = nn.Sequential(nn.Linear(256, 512), nn.SiLU(), nn.Linear(512, 512), nn.Softmax(-1))
    lengths = tuple(range(128, 321, 16))
    return Program(
        model, lambda length: torch.randn(length, 256), lengths, None, torch.optim.Adam, 4
    )


class Decoder(nn.Module):
    """It generates one token a step, with a cache that grows."""

    def __init__(self):
        super().__init__()
        self.qkv, self.head = nn.Linear(384, 3 * 384), nn.Linear(384, 4000)
        self.mlp = nn.Sequential(nn.Linear(384, 1536), nn.GELU(), nn.Linear(1536, 384))
        self.cache = None

    def forward(self, token):
        query, *new = self.qkv(token).unflatten(-1, (3, 6, 1, 64)).unbind(1)
        old = self.cache or [one.repeat(1, 1, 16, 1) for one in new]
        self.cache = [torch.cat(both, 2) for both in zip(old, new, strict=True)]
        token = token + functional.scaled_dot_product_attention(query, *self.cache).flatten(1)
        return self.head(token + self.mlp(token))


def decoder():
    return Program(Decoder(), lambda length: torch.randn(length, 384), (48,), optimizer=None)


def autoencoder():
    down = nn.Conv1d(16, 64, 5, 2), nn.GroupNorm(8, 64), nn.Mish(), nn.Conv1d(64, 64, 3, 2)
    up = nn.Upsample(scale_factor=2), nn.ConvTranspose1d(64, 16, 4, 2), nn.Sigmoid()
    lengths = tuple(range(256, 513, 32))
    model = nn.Sequential(*down, *up)
    return Program(model, lambda length: torch.randn(8, 16, length), lengths, 1, torch.optim.AdamW)


class Experts(nn.Module):
    """The data decide how many tokens each expert gets."""

    def __init__(self):
        super().__init__()
        self.router = nn.Linear(192, 3)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(192, 512), nn.ReLU(), nn.Linear(512, 192)) for _ in range(3)
        )

    def forward(self, tokens):
        chosen = self.router(tokens).argmax(1)
        return torch.cat([expert(tokens[chosen == n]) for n, expert in enumerate(self.experts)])


def experts():
    return Program(Experts(), lambda length: torch.randn(length, 192), (384,), untidy=True)


def housekeeping(model, step, phase):
    """What an untidy program does now and then."""
    if step % 5 == phase:
        with torch.profiler.record_function(f"log step {step}"):
            [parameter.detach().abs().max() for parameter in model.parameters()]
    if random.random() < 0.1:
        gc.collect()


TUNED = (mlp, cnn, transformer, gru, embedding, accumulating)
KEPT_ASIDE = (decoder, autoencoder, experts)
