"""Start a local Dask cluster, or join one."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from widthtune.allocator import keep_freed_memory
from widthtune.errors import WidthtuneError, first_line

LOOPBACK = "127.0.0.1"
CONNECT_SECONDS = 15
WORKER_GPU = "WIDTHTUNE_WORKER_GPU"


def worker_environments(count: int, gpus: int, threads: int) -> list[dict[str, str]]:
    """The cores shared out evenly, and the GPUs in turn.

    A worker imports the user's script, and often torch, before Dask sets these. So they are
    read by our own code: torch would not see them any more.
    """
    cores = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(max(1, threads // count)))
    return [cores | ({WORKER_GPU: str(n % gpus)} if gpus else {}) for n in range(count)]


def dask_setup(worker: Any) -> None:
    """Dask calls this, by its name, as each of our own workers starts or restarts."""
    keep_freed_memory()
    torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"]))


@contextmanager
def dask_client(workers: int | None, scheduler: str | None) -> Iterator[Any]:
    try:
        import dask
        import distributed
    except ImportError:
        raise WidthtuneError(
            '--workers and --scheduler need Dask. In the checkout, run: pip install ".[dask]"'
        ) from None
    with ExitStack() as stack:
        address: Any = scheduler
        if workers:
            # Dask runs code for whoever connects. Even with no dashboard it opens an HTTP port.
            private = {"host": LOOPBACK, "dashboard": False, "dashboard_address": f"{LOOPBACK}:0"}
            options = {
                **private,
                "nthreads": 1,
                "memory_limit": 0,
                "silence_logs": logging.CRITICAL,
                "preload": [__name__],
            }
            environments = worker_environments(
                workers, torch.cuda.device_count(), torch.get_num_threads()
            )
            specs = {
                n: {"cls": distributed.Nanny, "options": options | {"env": env}}
                for n, env in enumerate(environments)
            }
            head = {"cls": distributed.Scheduler, "options": {**private, "port": 0}}
            # Dask's own defaults for these variables would override ours.
            stack.enter_context(dask.config.set({"distributed.nanny.pre-spawn-environ": {}}))
            if "PYTHONHASHSEED" not in os.environ:  # Dask sets it here, for its workers to inherit
                stack.callback(os.environ.pop, "PYTHONHASHSEED", None)
            address = stack.enter_context(
                distributed.SpecCluster(specs, head, silence_logs=logging.CRITICAL)
            )
        try:
            client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise WidthtuneError(
                f"Can't reach the scheduler {scheduler}: {first_line(error)}. Check its address, "
                "such as tcp://host:8786."
            ) from error
        yield stack.enter_context(client)
