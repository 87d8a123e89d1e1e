"""Start a local Dask cluster, or join one."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from widthtune.errors import WidthtuneError, first_line

LOOPBACK = "127.0.0.1"
CONNECT_SECONDS = 15


def worker_environments(count: int, gpus: int, threads: int) -> list[dict[str, str]]:
    """The cores shared out evenly, and the GPUs in turn."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",")[:gpus] if visible else [str(number) for number in range(gpus)]
    cores = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(max(1, threads // count)))
    return [
        cores | ({"CUDA_VISIBLE_DEVICES": names[n % gpus]} if gpus else {}) for n in range(count)
    ]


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
