"""Apply a function to each of many files on a Dask cluster, whose workers open the files."""

import logging
import os
from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar

from profkit.errors import ProfkitError
from profkit.formats import pool
from profkit.formats.folders import Failure

Result = TypeVar("Result")

_DIED = "each worker that read it died, perhaps for want of memory"


def each(
    function: Callable[[str], Result],
    paths: Sequence[str],
    address: str,
    say: Callable[[str], None],
) -> Generator[tuple[str, Result | Failure], None, None]:
    """Yield results as they come. The scheduler gives a dead worker's files to the others."""
    distributed = _library()
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise ProfkitError(f"{address}: no Dask scheduler answers: {_line(error)}") from error
    with client:
        if not client.nthreads():
            say(f"{address} has no workers yet; waiting for them")
        try:
            died = yield from _results(distributed, client, function, paths)
            # Dask also blames the files that a dying worker held beside the one that killed it.
            for path in died:
                if len(died) == 1 or (yield from _results(distributed, client, function, [path])):
                    yield path, Failure(path, _DIED)
        # The cluster can raise anything, also when the scheduler is lost.
        except Exception as error:
            raise ProfkitError(
                f"{address}: the cluster failed ({_line(error)}); "
                "its scheduler and workers need this release of profkit"
            ) from error


def _results(
    distributed: Any, client: Any, function: Callable[[str], Result], paths: Sequence[str]
) -> Generator[tuple[str, Result], None, list[str]]:
    """Returns the files that Dask gave up on, because the workers that held them died."""
    absolute = list(map(os.path.abspath, paths))
    futures = client.map(_in_worker, absolute, function=function, pure=False)
    path_of = {future.key: path for future, path in zip(futures, paths, strict=True)}
    done, died = distributed.as_completed(futures, loop=client.loop), []
    del futures  # The cluster can then forget each result once it is here.
    for future in done:
        try:
            yield path_of[future.key], future.result()
        except distributed.KilledWorker:
            died.append(path_of[future.key])
    return died


def _library() -> Any:
    try:
        import distributed
    except ImportError:
        raise ProfkitError(
            "a scheduler needs Dask: install profkit with the extra [dask]"
        ) from None
    # Its errors are also raised.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    return distributed


def _line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _in_worker(path: str, function: Callable[[str], Result]) -> Result:
    pool.allowance.set(1)  # The cluster decides how many cores a task has.
    return function(path)
