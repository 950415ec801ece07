"""Work on several cores: an ordered map, and processes for long jobs. No worker outlives its parent."""

import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from lowasc.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

_TASKS_AHEAD = 4  # for each worker

_inherited: Callable[[Any], Any]  # in a forked worker, the function that it maps


def worker_count(workers: int | None = None) -> int:
    """`workers` if given, or else $OMP_NUM_THREADS, or else the cores that this process may use."""
    if workers is not None:
        if workers < 1:
            raise InputError(f"workers must be at least 1, not {workers}")
        return workers
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(int(limit), cores) if limit.isdecimal() and int(limit) else cores


def map_in_order(
    function: Callable[[Item], Result], tasks: Sequence[Item], *, workers: int, heavy: bool = False
) -> Iterator[Result]:
    """The results in order, computed only a little ahead of their reader. Even two `heavy` tasks repay a fork.

    Only the tasks and their results travel between processes, so `function` may hold a model or an open file.
    """
    # The cores are taken already. Pools that are at one thread are left alone, so that maps may end in any order.
    pools = ThreadpoolController().select(user_api="blas")
    threaded = [pool["filepath"] for pool in pools.info() if pool["num_threads"] > 1]
    with pools.select(filepath=threaded).limit(limits=1):
        if workers == 1 or len(tasks) < 2:
            yield from map(function, tasks)
            return
        executor, call = _executor(function, workers, len(tasks) * (_TASKS_AHEAD if heavy else 1))
        pending: deque[Future[Result]] = deque()
        try:
            for task in tasks:
                with warnings.catch_warnings():  # the children use none of the libraries that own the other threads
                    warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
                    pending.append(executor.submit(call, task))
                if len(pending) > _TASKS_AHEAD * workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            executor.shutdown(cancel_futures=True)


@contextmanager
def job_processes(workers: int) -> Iterator[Callable[..., Future[None]]]:
    """Yield a `submit` for long jobs, each of which runs in a process with its share of the cores."""
    processes = _Processes(workers)
    with ThreadPoolExecutor(workers) as threads:
        try:
            yield lambda function, *arguments: threads.submit(processes.call, function, *arguments)
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            processes.stop()


def _executor(
    function: Callable[[Item], Result], workers: int, tasks: int
) -> tuple[Executor, Callable[[Item], Result]]:
    """Processes where forking is safe and repays its cost, since threads on short clips mostly wait for the GIL.

    Processes that start afresh would need an import guard in every user's script.
    """
    if sys.platform == "linux" and tasks >= 2 * _TASKS_AHEAD and not multiprocessing.current_process().daemon:
        count, fork = min(workers, tasks // _TASKS_AHEAD), multiprocessing.get_context("fork")
        return ProcessPoolExecutor(count, fork, _start_forked, (os.getpid(), function)), _call_inherited
    return ThreadPoolExecutor(workers), function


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

        settings = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), self._threads)
        self._started.append(ProcessPoolExecutor(1, env=settings, initializer=_end_with, initargs=(os.getpid(),)))
        return self._started[-1]


def _call_inherited(task: Any) -> Any:
    return _inherited(task)


def _start_forked(parent: int, function: Callable[[Any], Any]) -> None:
    global _inherited
    _inherited = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    _end_with(parent)


def _end_with(parent: int) -> None:
    """An orphan would work on, and keep its file locks for ever."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
