"""Progress and notes, on standard error so that standard output holds only results."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def progress_bar(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the bar by a number of steps. The bar shows only on a terminal."""
    with bar_with_status(description, total) as (advance, _):
        yield advance


@contextmanager
def bar_with_status(description: str, total: float) -> Iterator[tuple[Callable[[float], None], Callable[[str], None]]]:
    """Yield a function that advances the bar, and one that shows a text beside it or, off a terminal, as a line."""
    if not sys.stderr.isatty():
        yield (lambda steps: None), (lambda status: note(f"{description}: {status}"))
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    name, status = (TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[status]}"))
    columns = (name, BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), status)
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
        task = bars.add_task(description, total=total, status="")
        yield (lambda steps: bars.advance(task, steps)), (lambda text: bars.update(task, status=text))
