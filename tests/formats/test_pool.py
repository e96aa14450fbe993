"""The map over forked workers."""

import os

import pytest

from profkit.formats import pool


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there are no workers without fork")
@pytest.mark.parametrize("form", [bytes, memoryview])
def test_workers_get_each_task_whole(form, monkeypatch):
    monkeypatch.setattr(pool, "cores", lambda: 2)
    texts = [b"v" * size for size in (900, 0, 3, 70_000, 1, 5, 2, 8, 4)]
    results = pool.ordered_map(lambda task: (bytes(task), os.getpid()), map(form, texts))
    seen, workers = zip(*(result for _, result in results), strict=True)
    assert list(seen) == texts
    assert os.getpid() not in workers  # a worker's failure is made up for in silence
