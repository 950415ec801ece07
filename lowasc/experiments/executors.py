"""Where jobs run: in this process, in local processes, or on a Dask cluster."""

import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from threadpoolctl import threadpool_limits

from lowasc.errors import InputError
from lowasc.extras import require_extra
from lowasc.io.workers import job_processes, worker_count
from lowasc.progress import note

Submit = Callable[..., Future[None]]

_CONNECT_SECONDS = 10
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@contextmanager
def on_cluster(address: str) -> Iterator[Submit]:
    """Dask gives the job of a worker that dies to another, which resumes from the checkpoint in a shared cache."""
    require_extra("cluster", "distributed")
    from distributed import Client

    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"{address}: no Dask scheduler answers there: {error}") from None
    with client:
        if not client.nthreads():
            note("The scheduler has no workers yet; the jobs wait for them.")
        yield partial(client.get_executor(pure=False).submit, _on_the_workers_cores)


def _on_the_workers_cores(function: Callable[..., None], *arguments: Any) -> None:
    """Dask's nanny holds each numerical library to one thread, wherever the user has not set its variable."""
    import psutil
    from distributed import get_worker

    worker = get_worker()
    if not worker.nanny:
        return function(*arguments)
    # The nanny's own environment, as the system reports it, is still that with which the user started it.
    if worker_count() == 1 and "OMP_NUM_THREADS" not in psutil.Process(os.getppid()).environ():
        os.environ.pop("OMP_NUM_THREADS", None)
        host = urlsplit(worker.address).hostname
        neighbours = sum(urlsplit(address).hostname == host for address in worker.client.nthreads())
        os.environ["OMP_NUM_THREADS"] = str(max(1, worker_count() // neighbours))
    cores = worker_count()
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(cores)))
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(cores)
    with threadpool_limits(cores):
        return function(*arguments)


@contextmanager
def on_this_machine(workers: int) -> Iterator[Submit]:
    if workers == 1:
        yield _here
        return
    with job_processes(workers) as submit:
        yield submit


def _here(function: Callable[..., Any], *arguments: Any) -> Future[None]:
    future: Future[None] = Future()
    try:
        future.set_result(function(*arguments))
    except Exception as error:
        future.set_exception(error)
    return future
