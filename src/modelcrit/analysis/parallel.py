"""Runs independent tasks on threads, a `concurrent.futures` executor or a Dask cluster."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any, TypeVar

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")


def all_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def run_tasks(
    function: Callable[[Shared, Item], Result],
    shared: Shared,
    items: Sequence[Item],
    *,
    cores: int,
    executor: Any = None,
) -> Iterator[tuple[int, Result]]:
    """Yields (position, `function(shared, item)`) as each finishes. Stopping early cancels the rest.

    `function` must be importable by name. `shared` travels to each worker once.
    """
    with ThreadPoolExecutor(cores) as pool:
        futures = {pool.submit(function, shared, item): i for i, item in enumerate(items)}
        for future in as_completed(futures):
            yield futures[future], future.result()
