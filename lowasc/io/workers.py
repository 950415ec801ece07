"""An ordered map over all cores that runs only a little ahead of its reader."""

import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing.connection import wait
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from lowasc.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

_TASKS_AHEAD = 4  # for each worker


def worker_count(workers: int | None = None) -> int:
    """`workers` if given, or else $OMP_NUM_THREADS, or else the cores that this process may use."""
    if workers is not None:
        if workers < 1:
            raise InputError(f"workers must be at least 1, not {workers}")
        return workers
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(int(limit), cores) if limit.isdecimal() and int(limit) else cores


def map_in_order(function: Callable[[Item], Result], tasks: Sequence[Item], *, workers: int) -> Iterator[Result]:
    # The cores are taken already. Pools that are at one thread are left alone, so that maps may end in any order.
    pools = ThreadpoolController().select(user_api="blas")
    threaded = [pool["filepath"] for pool in pools.info() if pool["num_threads"] > 1]
    with pools.select(filepath=threaded).limit(limits=1):
        if workers == 1 or len(tasks) < 2:
            yield from map(function, tasks)
            return
        executor = _executor(workers, len(tasks))
        pending: deque[Future[Result]] = deque()
        try:
            for task in tasks:
                with warnings.catch_warnings():  # the children use none of the libraries that own the other threads
                    warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
                    pending.append(executor.submit(function, task))
                if len(pending) > _TASKS_AHEAD * workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            executor.shutdown(cancel_futures=True)


def _executor(workers: int, tasks: int) -> Executor:
    """Processes where forking is safe and repays its cost, since threads on short clips mostly wait for the GIL.

    Processes that start afresh would need an import guard in every user's script.
    """
    if sys.platform == "linux" and tasks >= 2 * _TASKS_AHEAD and not multiprocessing.current_process().daemon:
        count = min(workers, tasks // _TASKS_AHEAD)
        return ProcessPoolExecutor(count, multiprocessing.get_context("fork"), initializer=_follow_parent)
    return ThreadPoolExecutor(workers)


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end when it does: an orphan would keep its file locks for ever."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = multiprocessing.parent_process()
    assert parent is not None

    def watch() -> None:
        wait([parent.sentinel])
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
