"""`run`: do whatever a recipe asks for that is not finished yet."""

from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path

from filelock import FileLock, Timeout

from lowasc.data import load_dataset, split_dataset
from lowasc.errors import CheckError, InputError
from lowasc.experiments.actions import perform
from lowasc.experiments.executors import Submit, on_cluster, on_this_machine
from lowasc.experiments.jobs import Job, jobs_of
from lowasc.experiments.ledger import Ledger
from lowasc.experiments.recipe import COLUMN_OPTIONS, SPLIT_OPTIONS, Recipe, read_recipe
from lowasc.experiments.record import Entry, Run, Status, claim_folder
from lowasc.experiments.vetting import missing_files, vet
from lowasc.io.workers import worker_count
from lowasc.progress import note
from lowasc.rules import rules_named


def run(
    recipe: str | Path,
    *,
    data: str | Path | None = None,
    output: str | Path | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Run:
    """Train, fuse, export and submit as the TOML file `recipe` says. A job that fails is recorded, not raised.

    Args:
        data, output: In place of the recipe's own. The default output is a folder named after the recipe, beside it.
        workers: Local processes. By default one a core, or a single one where there is a GPU.
        scheduler: The address of a Dask scheduler whose workers see the data and the output under the same paths.
    """
    path = Path(recipe)
    settings = read_recipe(path)
    if data is not None:
        settings = settings.model_copy(update={"data": Path(data).absolute()})
    folder = Path(output or settings.output or path.with_name(f"{path.stem}-run")).absolute()
    jobs = _checked_jobs(settings, path)
    dataset = load_dataset(str(settings.data), **settings.model_dump(include=COLUMN_OPTIONS))

    split = split_dataset(dataset, **settings.model_dump(include=SPLIT_OPTIONS))
    if not all(clip.path.exists() for clip in (*split.train, *split.validation, *split.spare, *split.test)):
        vet(jobs, jobs, dataset, split)  # names the missing clips
    record = Run(title=settings.title or path.stem, rules=settings.rules)
    progress = _Progress(record, jobs, folder, Ledger(folder, split))
    mistakes, dropped = vet(jobs, progress.waiting(), dataset, split)
    _refuse(path, mistakes)
    count = 1 if scheduler else _local_workers(progress.waiting(), workers)
    with on_cluster(scheduler) if scheduler else on_this_machine(count) as submit:
        claim_folder(folder)
        try:
            lock = FileLock(folder / ".lock").acquire(blocking=False)
        except Timeout:
            raise InputError(f"{folder}: another run is using it") from None
        with lock:
            for name, reason in dropped.items():
                progress.end(name, "dropped", reason)
            return progress.work(submit)


def _checked_jobs(recipe: Recipe, path: Path) -> list[Job]:
    try:
        if recipe.data is None:
            raise InputError('it names no data; add data = "FOLDER", or give --data')
        rules_named(recipe.rules)
        jobs = jobs_of(recipe)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    _refuse(path, missing_files(jobs))
    return jobs


def _refuse(path: Path, mistakes: Sequence[str]) -> None:
    if mistakes:
        raise InputError(f"{path}:" + (" " if len(mistakes) == 1 else "\n  ") + "\n  ".join(mistakes))


def _local_workers(jobs: Sequence[Job], workers: int | None) -> int:
    systems = sum(job.kind == "system" for job in jobs)
    if workers is None and systems > 1:
        import torch

        return 1 if torch.cuda.is_available() else min(worker_count(), systems)
    return max(1, min(worker_count(1 if workers is None else workers), len(jobs)))


class _Progress:
    """Starts each job once what it needs has ended, and keeps the run's record current."""

    def __init__(self, record: Run, jobs: Sequence[Job], folder: Path, ledger: Ledger) -> None:
        self._record, self._folder, self._ledger = record, folder, ledger
        self._jobs = {job.name: job for job in jobs}
        self._ended: dict[str, tuple[Status, str]] = {}
        for job in jobs:
            if len(needs := self._finished_needs(job)) == len(job.needs) and ledger.is_finished(job, needs):
                self._ended[job.name] = ("finished", "")

    def waiting(self) -> list[Job]:
        return [job for job in self._jobs.values() if job.name not in self._ended]

    def end(self, name: str, status: Status, reason: str = "") -> None:
        self._ended[name] = (status, reason)
        note(f"[{len(self._ended)}/{len(self._jobs)}] {name}: {status}" + (f": {reason}" if reason else ""))

    def work(self, submit: Submit) -> Run:
        running: dict[Future[None], tuple[Job, str]] = {}
        self._save()
        while self.waiting():
            started = {job.name for job, _ in running.values()}
            ready = (job for job in self.waiting() if job.name not in started and self._ended.keys() >= set(job.needs))
            if job := next(ready, None):
                running |= self._start(job, submit)
            # Without a job to start, only one that ends can change anything.
            for future in wait(running, timeout=0 if job else None, return_when=FIRST_COMPLETED).done:
                self._collect(future, *running.pop(future))
        return self._save()

    def _start(self, job: Job, submit: Submit) -> dict[Future[None], tuple[Job, str]]:
        needs = self._finished_needs(job)
        lacking = [name for name in job.needs if self._ended[name][0] != "finished"]
        if lacking and not (job.chooses and needs):
            self.end(job.name, self._ended[lacking[0]][0], f"it needs {lacking[0]}")
        elif self._ledger.is_finished(job, needs):
            self._ended[job.name] = ("finished", "")
        else:
            inputs = self._ledger.inputs(job, needs)
            return {
                submit(perform, job, self._folder, {need.name: self._folder / need.path for need in needs}): (
                    job,
                    inputs,
                )
            }
        return {}

    def _collect(self, future: Future[None], job: Job, inputs: str) -> None:
        if error := future.exception():
            expected = isinstance(error, InputError | CheckError)
            self.end(job.name, "failed", str(error) if expected else f"{type(error).__name__}: {error}")
        else:
            self._ledger.finish(job, inputs)
            self.end(job.name, "finished")
        self._save()

    def _finished_needs(self, job: Job) -> list[Job]:
        return [self._jobs[name] for name in job.needs if self._ended.get(name) == ("finished", "")]

    def _save(self) -> Run:
        entries = []
        for job in self._jobs.values():
            status, reason = self._ended.get(job.name, ("waiting", ""))
            entries.append(
                Entry(name=job.name, kind=job.kind, path=job.path, status=status, reason=reason, needs=job.needs)
            )
        record = self._record.model_copy(update={"entries": tuple(entries)})
        record.save(self._folder)
        return record
