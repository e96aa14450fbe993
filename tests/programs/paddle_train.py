"""A Paddle training script that knows nothing of profkit."""

import argparse

import numpy as np
import paddle
from paddle import nn


class Images(paddle.io.Dataset):
    def __len__(self):
        return 80

    def __getitem__(self, index):
        return np.full((1, 8, 8), index / 80, "float32"), np.array([index % 10])


def build(workers=0):
    paddle.seed(0)
    model = nn.Sequential(nn.Conv2D(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 10))
    loader = paddle.io.DataLoader(Images(), batch_size=4, num_workers=workers)
    return model, loader, paddle.optimizer.Momentum(0.01, parameters=model.parameters())


def train(model, loader, optimizer, after_step=lambda: None):
    loss_of = nn.CrossEntropyLoss()
    for images, labels in loader:
        optimizer.clear_grad()
        loss = loss_of(model(images), labels)
        loss.backward()
        optimizer.step()
        after_step()
    return float(loss)


def train_static():
    paddle.enable_static()
    main, startup = paddle.static.Program(), paddle.static.Program()
    with paddle.static.program_guard(main, startup):
        loss = paddle.mean(nn.Linear(8, 1)(paddle.static.data("x", [4, 8])))
        paddle.optimizer.SGD(0.01).minimize(loss)
    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(startup)
    for _ in range(20):
        (value,) = executor.run(main, feed={"x": np.ones((4, 8), "float32")}, fetch_list=[loss])
    return float(value)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--static", action="store_true")
    args = parser.parse_args()
    print(f"loss {train_static() if args.static else train(*build(args.workers)):.6f}")
