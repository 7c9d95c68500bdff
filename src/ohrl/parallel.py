"""Running independent jobs in this process, in several, or on a Dask cluster, through joblib."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, TypeVar

from ohrl.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

_SECONDS_TO_CONNECT = 10


@dataclass(frozen=True, kw_only=True)
class Workers:
    """Where long jobs run. No result depends on it.

    Args:
        jobs: How many local processes to use; -1 means one for each core.
        scheduler: The address of a Dask scheduler, whose workers are used instead.
    """

    jobs: int = 1
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if not hasattr(self.jobs, "__index__") or not (self.jobs >= 1 or self.jobs == -1):
            raise InputError(f"`jobs` is a whole number from 1 up, or -1, not {self.jobs!r}")

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """The function's result for each item, in order."""
        function = partial(_on_one_thread, function)
        if self.jobs == 1 and self.scheduler is None:
            yield from map(function, items)
            return
        from joblib import Parallel, delayed

        with ExitStack() as stack:
            if self.scheduler is not None:
                _connect(stack, self.scheduler)
            run = Parallel(-1 if self.scheduler else self.jobs, return_as="generator", batch_size=1)
            yield from run(delayed(function)(item) for item in items)


def _on_one_thread(function: Callable[[Item], Result], item: Item) -> Result:
    """Call the function with BLAS on one thread, so that it rounds alike in every process."""
    with _libraries(len(sys.modules)).limit(limits=1, user_api="blas"):
        return function(item)


@lru_cache(maxsize=1)
def _libraries(modules: int) -> Any:
    """The loaded thread pools. Finding them is slow, and only an import can add one."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _connect(stack: ExitStack, address: str) -> None:
    """Connect to a Dask scheduler, and have joblib use it until the stack closes."""
    from joblib import parallel_config

    try:
        from distributed import Client
    except ImportError:
        raise InputError("a scheduler needs Dask; install ohrl with its `dask` extra") from None
    try:
        stack.enter_context(Client(address, timeout=_SECONDS_TO_CONNECT))  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {address}: {error}") from error
    backend = stack.enter_context(parallel_config("dask"))["backend"]
    threads = backend.effective_n_jobs  # were there just one, joblib would do the work here
    backend.effective_n_jobs = lambda n_jobs: max(threads(n_jobs), 2)
