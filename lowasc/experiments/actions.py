"""Doing one job. This runs wherever the job is sent: here, in a local process or on a cluster's worker."""

import json
import threading
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lowasc.data import load_dataset, read_labels, write_labels
from lowasc.deploy import Board, emulate, firmware
from lowasc.errors import InputError
from lowasc.experiments.jobs import Job
from lowasc.experiments.recipe import COLUMN_OPTIONS
from lowasc.experiments.record import EMULATION, FIRMWARE, MODEL_FILE, RECORD
from lowasc.io.outputs import output_folder
from lowasc.progress import note
from lowasc.system_format import labels_file, table_file

Needs = Mapping[str, Path]  # the finished jobs' results, by name

# Training seeds torch's one generator, so a worker with several threads must still take jobs one by one.
_ONE_AT_A_TIME = threading.Lock()


def perform(job: Job, folder: Path, needs: Needs) -> None:
    """Write the job's result into the run's `folder`, whole or not at all."""
    if not (folder / RECORD).is_file():
        raise InputError(f"{folder}: is not there on this worker; all machines must share it under the same path")
    with _ONE_AT_A_TIME:
        _ACTIONS[job.kind](dict(job.options), needs, folder / job.path)


def board_of(options: Mapping[str, Any]) -> Board | None:
    return Board(**options["board"]) if options["board"] else None


def _train(options: dict[str, Any], needs: Needs, output: Path) -> None:
    from lowasc.training import train

    options["teacher"] = options["teacher"] and [needs.get(teacher, teacher) for teacher in options["teacher"]]
    options["start_from"] = needs.get(options.get("start_from", ""))
    options["board"] = board_of(options)
    train(**options, output=output)


def _fuse(options: dict[str, Any], needs: Needs, output: Path) -> None:
    from lowasc.fusion import fuse

    fuse(dict(needs), **options, output=output)


def _export(options: dict[str, Any], needs: Needs, output: Path) -> None:
    """The .tflite file, its own outputs for the test clips, and its firmware's emulated costs on one of them."""
    from lowasc.export import export
    from lowasc.inference import predict

    (system,) = needs.values()
    labels = labels_file(system, "test")
    tested = {clip.name for clip in read_labels(labels, locate=False)} if labels.exists() else set()
    columns = {key: options[key] for key in COLUMN_OPTIONS & options.keys()}
    clips = [clip for clip in load_dataset(options["data"], **columns).clips if clip.name in tested]
    with output_folder(output, kind="export") as draft:
        exported = export(system, precision=options["precision"], output=draft / MODEL_FILE)
        model, agreement = exported.path, exported.agreement
        note(f"{output.name}: agrees on {agreement.same_label:.1%} of {agreement.examples} {agreement.kind}")
        if clips:
            predict(model, *clips, output=table_file(draft, "test"))
            write_labels(labels_file(draft, "test"), clips)
        if options["target"]:
            project = firmware(model, target=options["target"], output=draft / FIRMWARE)
            if options["target"] != "tflite-micro":
                emulation = emulate(project.path, *(clip.path for clip in clips[:1]))
                (draft / EMULATION).write_text(json.dumps(asdict(emulation), indent=1), encoding="utf-8")


def _submit(options: dict[str, Any], needs: Needs, output: Path) -> None:
    from lowasc.submission import submit

    entries = [
        {part: needs[name] for part, name in entry.items()} if isinstance(entry, dict) else needs[entry]
        for entry in options.pop("systems")
    ]
    submit(*entries, **options, output=output)


_ACTIONS: dict[str, Callable[[dict[str, Any], Needs, Path], None]] = {
    "system": _train,
    "fusion": _fuse,
    "export": _export,
    "submission": _submit,
}
