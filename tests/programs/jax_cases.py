"""JAX loops that know nothing of profkit. Each prints its result and how often it compiled.

python jax_cases.py NAME
"""

import itertools
import sys
import tempfile
import threading
import time
from functools import partial

import jax
import numpy as np

STEPS = 24
compiled = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: compiled.append(event) if "backend_compile" in event else None
)
BATCH = np.linspace(0, 1, 256 * 256, dtype="float32").reshape(256, 256)


def loss(weights, batch):
    return jax.numpy.tanh(batch @ weights).sum()


def update(weights, batch, rate=1e-6):
    value, gradient = jax.value_and_grad(loss)(weights, batch)
    return weights - rate * gradient, value


def train(step, wait_every=1):
    weights = jax.device_put(BATCH / 256)
    for number in range(1, STEPS + 1):
        weights, value = step(weights, BATCH)
        if number % wait_every == 0:
            float(value)
    return float(value)


def donating():
    @partial(jax.jit, donate_argnums=0, static_argnames="rate")
    def step(weights, batch, rate):
        return update(weights, batch, rate)

    return train(partial(step, rate=1e-6))


def running_ahead():
    return train(jax.jit(update), wait_every=STEPS)


def logging_now_and_then():
    return train(jax.jit(update), wait_every=6)


def starved():
    """Batches come in pairs, so two computations end while the host waits for the next pair."""
    import profkit

    step, count = jax.jit(update), itertools.count()

    def fed(*args):
        with profkit.span("load"):
            time.sleep(0.05 * (next(count) % 2))
        return step(*args)

    return train(fed, wait_every=STEPS)


def several_functions():
    """Data is prepared before the training and within each step."""
    prepare, step = jax.jit(lambda batch: batch * 0.5), jax.jit(update)
    for _ in range(30):
        prepare(BATCH)
    return train(lambda weights, batch: step(weights, prepare(batch)))


def with_a_callback():
    """Such a function never leaves Python's way of calling."""

    @jax.jit
    def step(weights, batch):
        jax.debug.callback(lambda: None)
        return update(weights, batch)

    return train(step)


def ahead_of_time():
    return train(jax.jit(update).lower(BATCH, BATCH).compile())


def mapped():
    step = jax.pmap(update)
    weights = batch = BATCH[None] / 256
    for _ in range(STEPS):
        weights, value = step(weights, batch)
    return np.asarray(value).item()


def on_a_thread():
    values = []
    thread = threading.Thread(target=lambda: values.append(train(jax.jit(update))))
    thread.start()
    thread.join()
    return values


def annotated():
    step, count = jax.jit(update), itertools.count()

    def annotated_step(*args):
        with jax.profiler.StepTraceAnnotation("train", step_num=next(count)):
            return step(*args)

    return train(annotated_step)


def checking_for_nans():
    step = jax.jit(update)
    with jax.debug_nans(True):
        value = train(step)
        try:
            step(BATCH * np.nan, BATCH)
        except FloatingPointError:
            return value


def own_profiler():
    with tempfile.TemporaryDirectory() as folder, jax.profiler.trace(folder):
        return train(jax.jit(update))


if __name__ == "__main__":
    print(globals()[sys.argv[1]](), len(compiled))
