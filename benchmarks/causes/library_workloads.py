"""Slow and fixed workloads on models of transformers and torchvision, where those are installed.

The weights are random, so nothing is downloaded.
"""

import io
from collections.abc import Callable
from importlib.util import find_spec
from itertools import count

import torch
from torch import nn
from torch.utils.data import DataLoader
from workloads import Batches, Step, every
from workloads import workload as any_workload

VOCABULARY = 256


def workload(cause: str, library: str, *, aside: bool = False) -> Callable[..., object]:
    return any_workload(cause, aside=aside) if find_spec(library) else lambda make: make


def scale(device: str) -> int:
    """A GPU needs this much more work for a step of tens of milliseconds."""
    return 1 if device == "cpu" else 32


def language_model(kind: str, device: str, attention: str = "sdpa", **sizes: float) -> nn.Module:
    from transformers import AutoConfig, AutoModel

    config = AutoConfig.for_model(kind, vocab_size=VOCABULARY, num_hidden_layers=2, **sizes)
    config.use_cache = False
    return AutoModel.from_config(config, attn_implementation=attention).to(device).eval()


def tokens(batch: int, length: int, device: str) -> torch.Tensor:
    return torch.randint(VOCABULARY, (batch * scale(device), length), device=device)


def inference(model: nn.Module, batch: torch.Tensor) -> Step:
    return torch.no_grad()(lambda: model(batch))


def vision_trainer(
    name: str, device: str, **options: bool
) -> tuple[nn.Module, Callable[..., None]]:
    from torchvision.models import get_model

    model = get_model(name, num_classes=10).to(device)
    optimizer = torch.optim.Adam(model.parameters(), **options)

    def train(batch: torch.Tensor) -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    return model, train


def images(device: str) -> torch.Tensor:
    return torch.randn(2 * scale(device) ** 2, 3, 32, 32, device=device)


@workload("unfused_kernels", "transformers")
def llama_compiled(fixed: bool, device: str) -> Step:
    model = language_model(
        "llama", device, hidden_size=64, intermediate_size=128, num_attention_heads=2
    )
    return inference(torch.compile(model) if fixed else model, tokens(128, 32, device))


@workload("unfused_attention", "transformers")
def llama_attention(fixed: bool, device: str) -> Step:
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 4}
    model = language_model("llama", device, "sdpa" if fixed else "eager", **sizes)
    batch = tokens(2, 384, device)
    return lambda: model(batch).last_hidden_state.sum().backward()


@workload("unfused_kernels", "transformers")
def gpt2_compiled(fixed: bool, device: str) -> Step:
    model = language_model("gpt2", device, n_embd=64, n_head=2, bos_token_id=0, eos_token_id=0)
    return inference(torch.compile(model) if fixed else model, tokens(64, 64, device))


@workload("unfused_attention", "transformers")
def bert_attention(fixed: bool, device: str) -> Step:
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 8}
    model = language_model("bert", device, "sdpa" if fixed else "eager", **sizes)
    return inference(model, tokens(2, 512, device))


@workload("recompilation", "transformers")
def bert_lengths(fixed: bool, device: str) -> Step:
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 10**4
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2}
    layer, steps = language_model("bert", device, **sizes).encoder.layer[0], count()
    compiled = torch.no_grad()(torch.compile(layer, backend="eager", dynamic=False))
    states = torch.randn(8 * scale(device), 512, 64, device=device)
    return lambda: compiled(states[:, : 64 if fixed else 16 + next(steps) // 5].clone())


@workload("unfused_kernels", "torchvision")
def resnet_adam(fixed: bool, device: str) -> Step:
    train, batch = vision_trainer("resnet18", device, fused=fixed)[1], images(device)
    return lambda: train(batch)


@workload("periodic_work", "torchvision")
def resnet_checkpoints(fixed: bool, device: str) -> Step:
    (model, train), batch = vision_trainer("resnet18", device, fused=True), images(device)
    save = every(5, lambda: [torch.save(model.state_dict(), io.BytesIO()) for _ in range(3)])
    return lambda: (train(batch), fixed or save())


@workload("input_pipeline", "torchvision")
def augmentation(fixed: bool, device: str) -> Step:
    """Fixed, the photos were made small once, so the loader has next to nothing to do."""
    from torchvision.transforms import v2

    train, batch = vision_trainer("squeezenet1_1", device, fused=True)[1], images(device)
    photos, shrink = torch.rand(2, 3, 1024, 1024), v2.Compose([v2.GaussianBlur(3), v2.Resize(32)])
    batches = iter(DataLoader(Batches(batch, lambda: fixed or shrink(photos)), batch_size=None))
    return lambda: train(next(batches).to(device))


def vit(device: str, attention: str, side: int, **sizes: int) -> tuple[nn.Module, torch.Tensor]:
    model = language_model("vit", device, attention, image_size=side, patch_size=8, **sizes)
    return model, torch.randn(2 * scale(device), 3, side, side, device=device)


@workload("unfused_attention", "transformers", aside=True)
def vit_attention(fixed: bool, device: str) -> Step:
    sizes = {"hidden_size": 192, "intermediate_size": 384, "num_attention_heads": 6}
    return inference(*vit(device, "sdpa" if fixed else "eager", 192, **sizes))


@workload("unfused_kernels", "transformers", aside=True)
def vit_adamw(fixed: bool, device: str) -> Step:
    sizes = {"hidden_size": 512, "intermediate_size": 2048, "num_attention_heads": 8}
    model, batch = vit(device, "sdpa", 24, **sizes)
    optimizer = torch.optim.AdamW(model.parameters(), fused=fixed or None)
    return lambda: (
        optimizer.zero_grad(),
        model(batch).pooler_output.sum().backward(),
        optimizer.step(),
    )


@workload("unfused_kernels", "transformers", aside=True)
def gemma_compiled(fixed: bool, device: str) -> Step:
    sizes = {"hidden_size": 96, "intermediate_size": 192, "head_dim": 32}
    model = language_model("gemma", device, num_attention_heads=3, num_key_value_heads=3, **sizes)
    return inference(torch.compile(model) if fixed else model, tokens(96, 48, device))


@workload("unfused_kernels", "torchvision", aside=True)
def focal_loss(fixed: bool, device: str) -> Step:
    from torchvision.ops import sigmoid_focal_loss

    train, batch = vision_trainer("squeezenet1_1", device, fused=True)[1], images(device)
    scores, targets = torch.rand(2, 20_000 * scale(device), 80, device=device)
    loss = torch.compile(sigmoid_focal_loss) if fixed else sigmoid_focal_loss
    return lambda: (train(batch), loss(scores, targets, reduction="sum"))


@workload("periodic_work", "transformers", aside=True)
def llama_validation(fixed: bool, device: str) -> Step:
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 4}
    model, batch = language_model("llama", device, **sizes), tokens(4, 128, device)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    validate = every(5, lambda: [inference(model, batch)() for _ in range(12)])

    def step() -> None:
        optimizer.zero_grad()
        model(batch).last_hidden_state.square().mean().backward()
        optimizer.step()
        if not fixed:
            validate()

    return step


@workload("casts", "transformers", aside=True)
def llama_autocast(fixed: bool, device: str) -> Step:
    sizes = {"hidden_size": 768, "intermediate_size": 2048, "num_attention_heads": 12}
    model = language_model("llama", device, **sizes).to(torch.bfloat16 if fixed else torch.float32)
    run = inference(model, tokens(1, 8, device))
    return torch.autocast(device, torch.bfloat16, enabled=not fixed)(run)
