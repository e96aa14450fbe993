"""A PyTorch training script that knows nothing of profkit."""

import argparse

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def build(workers=0):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 10))
    data = TensorDataset(torch.randn(80, 1, 8, 8), torch.randint(10, (80,)))
    loader = DataLoader(data, batch_size=4, num_workers=workers)
    return model, loader, torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)


def train(model, loader, optimizer, after_step=lambda: None):
    loss_of = nn.CrossEntropyLoss()
    for images, labels in loader:
        optimizer.zero_grad()
        loss = loss_of(model(images), labels)
        loss.backward()
        optimizer.step()
        after_step()
    return loss.item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--distributed", action="store_true")
    args = parser.parse_args()
    model, loader, optimizer = build(args.workers)
    if args.distributed:
        torch.distributed.init_process_group("gloo")
        model = nn.parallel.DistributedDataParallel(model)
    print(f"loss {train(model, loader, optimizer):.6f}")
    if args.distributed:
        torch.distributed.destroy_process_group()
