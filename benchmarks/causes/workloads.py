"""A slow and a fixed PyTorch workload for each cause. Each function returns one training step."""

import gc
import json
import re
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from itertools import count
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import nn
from torch.profiler import record_function
from torch.utils.data import DataLoader, Dataset

Step = Callable[[], object]


class Workload(NamedTuple):
    name: str
    cause: str
    make: Callable[[bool, str], Step]  # of whether it is fixed, and the device
    needs_gpu: bool
    ranks: int
    is_kept_aside: bool  # it played no part in choosing the method or its constants
    fix: str  # words of the advice, where a cause has several fixes and not all fit every machine


WORKLOADS: list[Workload] = []


def workload(
    cause: str, *, needs_gpu: bool = False, ranks: int = 1, aside: bool = False, fix: str = ""
) -> Callable[..., object]:
    def register(make: Callable[[bool, str], Step]) -> object:
        WORKLOADS.append(Workload(make.__name__, cause, make, needs_gpu, ranks, aside, fix))
        return make

    return register


def width_for(device: str) -> int:
    """Wide enough that a step takes tens of milliseconds."""
    return 512 if device == "cpu" else 4096


def mlp(width: int, layers: int, device: str) -> nn.Module:
    parts = [part for _ in range(layers) for part in (nn.Linear(width, width), nn.ReLU())]
    return nn.Sequential(*parts).to(device)


def trainer(device: str) -> tuple[Callable[[torch.Tensor], torch.Tensor], torch.Tensor]:
    """A function that trains on a batch and returns the loss, and a batch."""
    width = width_for(device)
    model = mlp(width, 4, device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)

    def train(batch: torch.Tensor) -> torch.Tensor:
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return train, torch.randn(160 if device == "cpu" else width, width, device=device)


def python_work(rounds: int) -> int:
    return sum(n * n % 7 for n in range(rounds))


class Batches(Dataset[torch.Tensor]):
    def __init__(self, batch: torch.Tensor, prepare: Step) -> None:
        self.batch, self.prepare = batch.cpu(), prepare

    def __len__(self) -> int:
        return 10_000

    def __getitem__(self, index: int) -> torch.Tensor:
        self.prepare()
        return self.batch.clone()


def loading(prepare: Step, workers: int, device: str) -> Step:
    train, batch = trainer(device)
    batches = iter(DataLoader(Batches(batch, prepare), batch_size=None, num_workers=workers))
    return lambda: train(next(batches).to(device)).item()


@workload("input_pipeline", fix="num_workers=")
def decoding(fixed: bool, device: str) -> Step:
    return loading(lambda: python_work(200_000), int(fixed), device)


@workload("input_pipeline", fix="num_workers=")
def slow_storage(fixed: bool, device: str) -> Step:
    return loading(lambda: time.sleep(0.03), 4 if fixed else 0, device)


@workload("input_pipeline", aside=True, fix="num_workers=")
def tokenizing(fixed: bool, device: str) -> Step:
    text = "The quick brown fox, 12 times, jumps over a lazy dog. " * 2500
    return loading(lambda: [*map(hash, re.findall(r"\w+|\S", text.lower()))], int(fixed), device)


def epochs(loader: DataLoader[torch.Tensor]) -> Iterator[torch.Tensor]:
    while True:
        yield from loader


@workload("input_pipeline")
def short_epochs(fixed: bool, device: str) -> Step:
    train, batch = trainer(device)
    loader = DataLoader([batch.cpu()] * 5, None, num_workers=2, persistent_workers=fixed)
    batches = epochs(loader)
    return lambda: train(next(batches).to(device)).item()


def every(period: int, work: Step) -> Step:
    steps = count(1)
    return lambda: next(steps) % period or work()


@workload("periodic_work")
def evaluation(fixed: bool, device: str) -> Step:
    train, batch = trainer(device)
    model = mlp(width_for(device), 4, device).requires_grad_(False)
    evaluate = every(5, lambda: [model(batch).abs().mean().item() for _ in range(20)])
    return lambda: (train(batch), fixed or evaluate())


@workload("periodic_work")
def garbage(fixed: bool, device: str) -> Step:
    train, batch = trainer(device)
    collect = every(5, gc.collect)
    return lambda: (train(batch), fixed or collect())


@workload("recompilation")
def growing_batches(fixed: bool, device: str) -> Step:
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 10**4
    model, steps = mlp(width_for(device), 4, device), count()
    compiled = torch.compile(lambda x: model(x).sum(), backend="aot_eager", dynamic=fixed)
    rows = torch.randn(10_000, width_for(device), device=device)
    return lambda: compiled(rows[: 100 + next(steps) // 5].clone()).backward()


@workload("recompilation", aside=True)
def changing_option(fixed: bool, device: str) -> Step:
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 10**4
    (train, batch), model, steps = trainer(device), mlp(width_for(device), 2, device), count()
    score = torch.compile(lambda x, name: {name: model(x).abs().mean()}, backend="eager")
    return lambda: (train(batch), score(batch, f"epoch {0 if fixed else next(steps) // 5}"))


@workload("unfused_kernels")
def gated_activation(fixed: bool, device: str) -> Step:
    def gate(values: torch.Tensor, gates: torch.Tensor) -> torch.Tensor:
        return (values * torch.sigmoid(1.702 * gates) + values).clamp(-5, 5) * 0.5

    train, batch = trainer(device)
    values, gates = torch.randn(2, 4 * width_for(device), 2048, device=device)
    gated = torch.compile(gate) if fixed else gate
    return lambda: (train(batch), gated(values, gates))


@workload("unfused_kernels")
def adam_update(fixed: bool, device: str) -> Step:
    model = mlp(2 * width_for(device), 4, device)
    optimizer = torch.optim.Adam(model.parameters(), fused=fixed or None)
    batch = torch.randn(32, 2 * width_for(device), device=device)
    return lambda: (optimizer.zero_grad(), model(batch).sum().backward(), optimizer.step())


@workload("unfused_attention")
def written_attention(fixed: bool, device: str) -> Step:
    length, dtype = (512, torch.float32) if device == "cpu" else (4096, torch.float16)
    query, key, value = torch.randn(3, 2, 8, length, 32, device=device, dtype=dtype)
    if fixed:
        return lambda: nn.functional.scaled_dot_product_attention(query, key, value)
    return lambda: (query @ key.mT / 32**0.5).softmax(-1) @ value


@workload("casts")
def autocast_inference(fixed: bool, device: str) -> Step:
    dtype, width = torch.bfloat16, 4 * width_for(device)
    model = mlp(width, 4, device).to(dtype if fixed else torch.float32)
    batch = torch.randn(1, width, device=device, dtype=dtype)

    def step() -> None:
        with torch.no_grad(), torch.autocast(device, dtype, enabled=not fixed):
            model(batch)

    return step


@workload("host_work")
def metrics(fixed: bool, device: str) -> Step:
    train, batch = trainer(device)

    def step() -> None:
        train(batch).item()
        with record_function("metrics"):
            python_work(0 if fixed else 200_000)

    return step


@workload("host_work", aside=True)
def json_log(fixed: bool, device: str) -> Step:
    train, batch = trainer(device)
    history = [{"step": step, "loss": 1 / (step + 1)} for step in range(6000)]
    return lambda: (train(batch).item(), fixed or json.dumps(history))


@workload("small_operators", aside=True)
def box_overlaps(fixed: bool, device: str) -> Step:
    (train, batch), boxes, target = trainer("cpu"), torch.rand(500, 4), torch.rand(4)

    def overlap(box: torch.Tensor) -> torch.Tensor:
        low, high = torch.maximum(box[..., :2], target[:2]), torch.minimum(box[..., 2:], target[2:])
        return (high - low).clamp(min=0).prod(-1)

    return lambda: (train(batch), overlap(boxes) if fixed else torch.stack([*map(overlap, boxes)]))


@workload("small_operators", aside=True)
def token_losses(fixed: bool, device: str) -> Step:
    (train, batch), scores = trainer("cpu"), torch.randn(1200, 100)
    labels, loss = torch.randint(100, (1200,)), nn.functional.cross_entropy
    if fixed:
        return lambda: (train(batch), loss(scores, labels, reduction="sum"))
    return lambda: (train(batch), sum(loss(scores[n], labels[n]) for n in range(len(labels))))


@workload("small_operators")
def sample_loop(fixed: bool, device: str) -> Step:
    train, batch = trainer("cpu")
    samples = torch.randn(1000, 64)

    def normalized(values: torch.Tensor) -> torch.Tensor:
        return (values - values.mean(-1, keepdim=True)) / values.norm(dim=-1, keepdim=True)

    return lambda: (train(batch), normalized(samples) if fixed else [*map(normalized, samples)])


@workload("small_operators")
def optimizer_loop(fixed: bool, device: str) -> Step:
    train, batch = trainer("cpu")
    parameters = [nn.Parameter(torch.randn(64)) for _ in range(300)]
    for parameter in parameters:
        parameter.grad = torch.randn(64)
    optimizer = torch.optim.Adam(parameters, fused=fixed)
    return lambda: (train(batch), optimizer.step())


@workload("exposed_communication", ranks=2, fix="async_op")
def all_reduce(fixed: bool, device: str) -> Step:
    train, batch = trainer(device)
    values = torch.randn(4 * width_for(device) ** 2, device=device)

    def step() -> None:
        pending = dist.all_reduce(values.zero_(), async_op=fixed)
        train(batch)
        if fixed:
            pending.wait()

    return step


@workload("exposed_communication", ranks=2)
def accumulation(fixed: bool, device: str) -> Step:
    """Fixed, it is a step that only accumulates, and so sends nothing."""
    train, batch = trainer(device)
    values = torch.zeros(16 * width_for(device) ** 2, device=device)
    return lambda: (train(batch), fixed or dist.all_reduce(values))


@workload("exposed_communication", ranks=2, aside=True, fix="no_sync")
def micro_batches(fixed: bool, device: str) -> Step:
    """Fixed, it is a micro-batch whose gradients stay on their rank."""
    model = nn.parallel.DistributedDataParallel(mlp(2 * width_for(device), 4, device))
    batch = torch.randn(32, 2 * width_for(device), device=device)

    def step() -> None:
        with model.no_sync() if fixed else nullcontext():
            model(batch).square().mean().backward()

    return step


@workload("memory_leak")
def kept_outputs(fixed: bool, device: str) -> Step:
    train, batch = trainer(device)
    kept: list[torch.Tensor] = []

    def step() -> None:
        kept.append(batch * train(batch))
        if fixed:
            kept.clear()

    return step


@workload("launch_bound", needs_gpu=True)
def tiny_layers(fixed: bool, device: str) -> Step:
    model, batch = mlp(64, 200, device).requires_grad_(False), torch.randn(8, 64, device=device)
    if not fixed or device == "cpu":
        return lambda: model(batch)
    model(batch)  # libraries must have started before a capture
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        model(batch)
    return graph.replay


@workload("host_syncs", needs_gpu=True)
def reading_the_loss(fixed: bool, device: str) -> Step:
    train, batch = trainer(device)
    total = torch.zeros((), device=device)

    def step() -> None:
        python_work(100_000)
        loss = train(batch)
        total.add_(loss if fixed else loss.item())

    return step


@workload("pageable_copy", needs_gpu=True)
def upload(fixed: bool, device: str) -> Step:
    train, batch = trainer(device)
    batch = batch.cpu().pin_memory() if fixed and device != "cpu" else batch.cpu()
    return lambda: train(batch.to(device, non_blocking=fixed))


@workload("exposed_copies", needs_gpu=True)
def prefetch(fixed: bool, device: str) -> Step:
    train, current = trainer(device)
    source = current.cpu() if device == "cpu" else current.cpu().pin_memory()
    buffers, streams = [current, current.clone()], getattr(torch, device)
    side = streams.Stream() if fixed else streams.current_stream()

    def step() -> None:
        side.wait_stream(streams.current_stream())
        with streams.stream(side):
            buffers[1].copy_(source, non_blocking=True)
        train(buffers[0])
        streams.current_stream().wait_stream(side)
        buffers.reverse()

    return step


@workload("no_tensor_cores", needs_gpu=True)
def full_precision(fixed: bool, device: str) -> Step:
    train, batch = trainer(device)
    precision = "high" if fixed else "highest"
    return lambda: (torch.set_float32_matmul_precision(precision), train(batch))


def convolutions(device: str, layout: torch.memory_format) -> Step:
    dtype, side = (torch.float32, 8) if device == "cpu" else (torch.float16, 112)
    model = nn.Sequential(*(nn.Conv2d(64, 64, 3, padding=1) for _ in range(8)))
    model = model.to(device, dtype, memory_format=layout)
    images = torch.randn(64, 64, side, side).to(device, dtype, memory_format=layout)
    return lambda: model(images).sum().backward()


@workload("layout_changes", needs_gpu=True)
def channels_first(fixed: bool, device: str) -> Step:
    return convolutions(device, torch.channels_last if fixed else torch.contiguous_format)


@workload("below_roof", needs_gpu=True)
def narrow_products(fixed: bool, device: str) -> Step:
    width = width_for(device)
    batch, weights = torch.randn(512, width, device=device), torch.randn(4096, width, device=device)
    parts = [weights] if fixed else weights.split(128)
    return lambda: [batch @ part.T for part in parts]


@workload("misaligned_gemm", needs_gpu=True)
def odd_vocabulary(fixed: bool, device: str) -> Step:
    width, dtype = width_for(device), torch.float32 if device == "cpu" else torch.float16
    head = nn.Linear(width, 8 * width - (not fixed), bias=False, device=device, dtype=dtype)
    batch = torch.randn(width, width, device=device, dtype=dtype)
    return lambda: head(batch).sum().backward()


@workload("allocator_churn", needs_gpu=True)
def emptying_the_cache(fixed: bool, device: str) -> Step:
    train, batch = trainer(device)
    return lambda: (train(batch), fixed or torch.cuda.empty_cache())
