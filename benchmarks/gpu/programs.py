"""Programs that know nothing of profkit. Each prints a result that recording must not change.

python programs.py NAME DEVICE
"""

import contextlib
import os
import sys
import tempfile
import threading
from collections.abc import Callable

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

STEPS, WORDS, LENGTH = 20, 512, 64
PROGRAMS: dict[str, Callable[[str], object]] = {}


def program(function: Callable[[str], object]) -> Callable[[str], object]:
    PROGRAMS[function.__name__] = function
    return function


def transformer(device: str) -> nn.Module:
    width = 32 if device == "cpu" else 512
    layers = [nn.TransformerEncoderLayer(width, 4, 4 * width, 0.0, batch_first=True) for _ in "ab"]
    return nn.Sequential(nn.Embedding(WORDS, width), *layers, nn.Linear(width, WORDS)).to(device)


def texts(rows: int) -> torch.Tensor:
    return torch.randint(WORDS, (rows, LENGTH))


def loss_of(model: Callable[[torch.Tensor], torch.Tensor], batch: torch.Tensor) -> torch.Tensor:
    return nn.functional.cross_entropy(model(batch).flatten(0, 1), batch.flatten())


def train(model: nn.Module, device: str, around: Callable = contextlib.nullcontext) -> float:
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for step in range(STEPS):
        with around(step):
            optimizer.zero_grad()
            loss = loss_of(model, texts(8).to(device))
            loss.backward()
            optimizer.step()
    return loss.item()


@program
def training(device: str) -> float:
    """Mixed precision, with a loader whose workers are forked."""
    model, on_gpu = transformer(device), device != "cpu"
    optimizer, scaler = torch.optim.AdamW(model.parameters()), torch.amp.GradScaler(device)
    loader = DataLoader(TensorDataset(texts(8 * STEPS)), 8, num_workers=2, pin_memory=on_gpu)
    for (batch,) in loader:
        optimizer.zero_grad()
        with torch.autocast(device, enabled=on_gpu):
            loss = loss_of(model, batch.to(device, non_blocking=True))
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    return loss.item()


@program
def inference(device: str) -> int:
    model, text = transformer(device).eval(), texts(1).to(device)
    with torch.inference_mode():
        for _ in range(STEPS):
            text = torch.cat([text, model(text)[:, -1:].argmax(-1)], 1)
    return int(text.sum())


@program
def compiled(device: str) -> tuple[float, int]:
    """On a GPU the compiler captures graphs during the first steps."""
    settings = {"backend": "aot_eager"} if device == "cpu" else {"mode": "reduce-overhead"}
    model = nn.Sequential(nn.Embedding(WORDS, 64), nn.GELU(), nn.Linear(64, WORDS)).to(device)
    loss = train(torch.compile(model, fullgraph=True, **settings), device)
    return round(loss, 3), torch._dynamo.utils.counters["stats"]["unique_graphs"]


@program
def captured(device: str) -> float:
    """The recording is due to end just as a graph is captured."""
    model, batch = nn.Linear(64, 64).to(device).requires_grad_(False), torch.ones(8, 64).to(device)
    for _ in range(12):
        output = model(batch)
    graph = torch.cuda.CUDAGraph() if device != "cpu" else None
    with torch.cuda.graph(graph) if graph else contextlib.nullcontext():
        for _ in range(5):
            output = model(batch)
    if graph:
        graph.replay()
    return (output + model(batch)).sum().item()


@program
def replays_its_steps(device: str) -> float:
    """A whole step is captured during the warm-up, and only replayed from then on."""
    model, batch = nn.Linear(64, 64).to(device), torch.ones(8, 64).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    def step() -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    replay = step
    if device != "cpu":
        side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            step()
        torch.cuda.current_stream().wait_stream(side)
        with torch.cuda.graph(graph):
            step()
        replay = graph.replay
    for _ in range(STEPS):
        replay()
    return model.weight.sum().item()


@program
def runs_out_of_memory(device: str) -> float:
    """It asks for more than any GPU has, long after the recorded steps."""
    loss = train(transformer(device), device)
    if device != "cpu":
        torch.empty(2**44, dtype=torch.uint8, device=device)
    return loss


@program
def optimizer_in_backward(device: str) -> float:
    """Autograd runs these hooks on its device thread."""
    model = transformer(device)
    optimizers = {one: torch.optim.SGD([one], 0.01) for one in model.parameters()}

    def step(parameter: torch.Tensor) -> None:
        optimizers[parameter].step()
        optimizers[parameter].zero_grad()

    for parameter in optimizers:
        parameter.register_post_accumulate_grad_hook(step)
    for _ in range(STEPS):
        loss = loss_of(model, texts(8).to(device))
        loss.backward()
    return loss.item()


@program
def on_a_thread(device: str) -> list[float]:
    model, losses = transformer(device), []
    thread = threading.Thread(target=lambda: losses.append(train(model, device)))
    thread.start()
    thread.join()
    return losses


@program
def forks_first(device: str) -> int:
    """The child can only use the GPU if nothing has started the driver."""
    nn.Linear(4, 4)(torch.ones(4))
    if not (child := os.fork()):
        train(transformer(device), device)
        sys.exit(0)
    return os.waitpid(child, 0)[1]


@program
def chooses_no_gpu(_: str) -> tuple[bool, float]:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    return torch.cuda.is_available(), train(transformer("cpu"), "cpu")


@program
def leaves_the_gpu_alone(device: str) -> tuple[float, bool]:
    """It asks for a GPU and then uses none, so it must hold no memory there."""
    has_gpu = torch.cuda.is_available()
    loss = train(transformer("cpu"), "cpu")
    return loss, has_gpu and torch._C._cuda_hasPrimaryContext(0)


@program
def own_profiler(device: str) -> tuple[float, bool]:
    theirs = torch.profiler.profile()
    with torch.profiler.record_function("epoch"):
        loss = train(
            transformer(device), device, lambda n: theirs if n == 16 else contextlib.nullcontext()
        )
    return loss, any(event.device_time_total for event in theirs.events())


@program
def one_rank(device: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        backend = "gloo" if device == "cpu" else "nccl"
        torch.distributed.init_process_group(backend, f"file://{folder}/s", rank=0, world_size=1)
        loss = train(nn.parallel.DistributedDataParallel(transformer(device)), device)
        torch.distributed.destroy_process_group()
    return loss


@program
def hugging_face_trainer(device: str) -> float:
    import transformers

    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=WORDS, num_hidden_layers=2, **sizes)
    data = [{"input_ids": row, "labels": row} for row in texts(8 * STEPS)]
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        settings = transformers.TrainingArguments(
            folder,
            num_train_epochs=1,
            per_device_train_batch_size=4,
            gradient_accumulation_steps=2,
            use_cpu=device == "cpu",
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
        )
        model = transformers.LlamaForCausalLM(config)
        return transformers.Trainer(model, settings, train_dataset=data).train().training_loss


@program
def lightning(device: str) -> float:
    from lightning import LightningModule, Trainer

    class Task(LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.model = transformer("cpu")

        def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
            self.loss = loss_of(self.model, batch[0])
            return self.loss

        def validation_step(self, batch: list[torch.Tensor]) -> None:
            loss_of(self.model, batch[0])

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.AdamW(self.parameters())

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    task, loader = Task(), DataLoader(TensorDataset(texts(8 * STEPS)), 8)
    with contextlib.redirect_stdout(sys.stderr):
        Trainer(accelerator=device, devices=1, max_epochs=1, **quiet).fit(task, loader, loader)
    return task.loss.item()


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    result = PROGRAMS[sys.argv[1]](sys.argv[2])
    parts = result if isinstance(result, tuple | list) else [result]
    # A GPU adds in no fixed order, so the last digits differ from run to run.
    print(*(f"{part:.3g}" if isinstance(part, float) else part for part in parts))
