"""Where jobs run: in this process, in local processes, or on a Dask cluster."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any

from lowasc.errors import InputError
from lowasc.extras import require_extra
from lowasc.io.workers import worker_count
from lowasc.progress import note

Submit = Callable[..., Future[None]]

_CONNECT_SECONDS = 10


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
        yield client.get_executor(pure=False).submit


@contextmanager
def on_this_machine(workers: int) -> Iterator[Submit]:
    if workers == 1:
        yield _here
        return
    processes = _Processes(workers)
    with ThreadPoolExecutor(workers) as threads:
        try:
            yield lambda function, *arguments: threads.submit(processes.call, function, *arguments)
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            processes.stop()


def _here(function: Callable[..., Any], *arguments: Any) -> Future[None]:
    future: Future[None] = Future()
    try:
        future.set_result(function(*arguments))
    except Exception as error:
        future.set_exception(error)
    return future


class _Processes:
    """Pools of one process each. In one shared pool, a process killed for its memory would end every job."""

    def __init__(self, count: int) -> None:
        self._threads = str(max(1, worker_count() // count))
        self._started: list[Any] = []
        self._idle: SimpleQueue[Any] = SimpleQueue()
        for _ in range(count):
            self._idle.put(self._start())

    def call(self, function: Callable[..., None], *arguments: Any) -> None:
        from joblib.externals.loky import BrokenProcessPool

        pool = self._idle.get()
        try:
            pool.submit(function, *arguments).result()
        except BrokenProcessPool:
            pool = self._start()
            raise InputError("its process was killed, perhaps for lack of memory; try fewer --workers") from None
        finally:
            self._idle.put(pool)

    def stop(self) -> None:
        for pool in self._started:
            pool.shutdown(kill_workers=True)

    def _start(self) -> Any:
        # Unlike the standard library's, loky's processes do not run the user's script again.
        from joblib.externals.loky import ProcessPoolExecutor

        settings = {"OMP_NUM_THREADS": self._threads}
        self._started.append(ProcessPoolExecutor(1, env=settings, initializer=_end_with, initargs=(os.getpid(),)))
        return self._started[-1]


def _end_with(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
