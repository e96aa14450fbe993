"""A slow and a fixed PyTorch workload for each cause. Each function returns one training step."""

import time
from collections.abc import Callable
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


WORKLOADS: list[Workload] = []


def workload(cause: str, *, needs_gpu: bool = False, ranks: int = 1) -> Callable[..., object]:
    def register(make: Callable[[bool, str], Step]) -> object:
        WORKLOADS.append(Workload(make.__name__, cause, make, needs_gpu, ranks))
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


@workload("input_pipeline")
def decoding(fixed: bool, device: str) -> Step:
    return loading(lambda: python_work(200_000), int(fixed), device)


@workload("input_pipeline")
def slow_storage(fixed: bool, device: str) -> Step:
    return loading(lambda: time.sleep(0.03), 4 if fixed else 0, device)


@workload("host_work")
def metrics(fixed: bool, device: str) -> Step:
    train, batch = trainer(device)

    def step() -> None:
        train(batch).item()
        with record_function("metrics"):
            python_work(0 if fixed else 200_000)

    return step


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


@workload("exposed_communication", ranks=2)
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
    torch.set_float32_matmul_precision("high" if fixed else "highest")
    return lambda: train(batch)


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
