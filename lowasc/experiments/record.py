"""A run's folder, and its record of what was made there."""

from collections import Counter
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from lowasc.errors import InputError
from lowasc.io.outputs import output_file
from lowasc.io.versioned import read_versioned
from lowasc.rules import DEFAULT_RULES

FORMAT_VERSION = 1
RECORD = "run.json"
# In an export's folder:
MODEL_FILE = "model.tflite"
FIRMWARE = "firmware"
EMULATION = "emulation.json"

Kind = Literal["system", "fusion", "export", "submission"]
Status = Literal["waiting", "finished", "dropped", "failed"]


class Entry(BaseModel):
    """One job. It is dropped if it cannot meet the budget, or if what it needs was dropped."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    kind: Kind
    path: str  # within the run's folder
    status: Status = "waiting"
    reason: str = ""
    needs: tuple[str, ...] = ()


class Run(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: int = FORMAT_VERSION
    title: str = ""
    rules: str = DEFAULT_RULES
    entries: tuple[Entry, ...] = ()

    def __repr_args__(self) -> list[tuple[str, object]]:
        return [("title", self.title), *Counter(entry.status for entry in self.entries).items()]

    @property
    def failed(self) -> bool:
        """Whether a job failed, or nothing at all could be made."""
        statuses = {entry.status for entry in self.entries}
        return "failed" in statuses or "finished" not in statuses

    def save(self, folder: Path) -> None:
        with output_file(folder / RECORD, ours=Path.is_file) as draft:
            draft.write_text(self.model_dump_json(indent=1), encoding="utf-8")

    @classmethod
    def load(cls, folder: str | Path) -> "Run":
        return read_versioned(Path(folder, RECORD), cls)


def claim_folder(folder: Path) -> None:
    """Make `folder` a run's, unless it holds something else."""
    if (folder / RECORD).exists():
        Run.load(folder)
    elif folder.is_file() or (folder.is_dir() and any(not path.name.startswith(".") for path in folder.iterdir())):
        raise InputError(f"{folder}: holds files that are not a run of lowasc; choose a new or empty folder")
    else:
        Run().save(folder)
