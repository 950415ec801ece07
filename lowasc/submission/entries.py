"""What is entered: up to four systems, each one model, or one for every subset or device."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from lowasc.errors import InputError
from lowasc.predictions import Predictions
from lowasc.submission.forms import GENERAL_MODEL, MAX_SYSTEMS, Form

if TYPE_CHECKING:
    from lowasc.system import System

    Entry: TypeAlias = "str | Path | System | Model | Mapping[str, str | Path | System | Model]"


@dataclass(frozen=True)
class Model:
    """A system or a model file, with its own tables if it predicts elsewhere. Several files are one ensemble."""

    source: "str | Path | System | Sequence[str | Path]"
    table: str | Path | Predictions | None = None
    development_table: str | Path | Predictions | None = None

    @property
    def sources(self) -> "list[Path | System]":
        single = isinstance(self.source, str) or not isinstance(self.source, Sequence)
        sources = [self.source] if single else self.source
        return [Path(source) if isinstance(source, str) else source for source in sources]  # type: ignore[misc,union-attr]

    @property
    def name(self) -> str:
        return "+".join(str(source) if isinstance(source, Path) else "the system" for source in self.sources)


def parse_entries(
    arguments: Sequence[str], tables: Sequence[Path], development_tables: Sequence[Path]
) -> "list[Entry]":
    """The command line's `MODEL`, `A.onnx+B.onnx` and `KEY=MODEL`. A key that comes again starts the next system."""
    for option, given in (("--table", tables), ("--development-table", development_tables)):
        if given and len(given) != len(arguments):
            raise InputError(f"give one {option} for each of the {len(arguments)} models, in their order")
    entries: list[Entry] = []
    for place, argument in enumerate(arguments):
        key, keyed, source = ("", "", argument) if Path(argument).exists() else argument.partition("=")
        source = source if keyed else argument
        model = Model(
            source if Path(source).exists() else source.split("+"),
            tables[place] if tables else None,
            development_tables[place] if development_tables else None,
        )
        if not keyed:
            entries.append(model)
        elif entries and isinstance(entries[-1], dict) and key not in entries[-1]:
            entries[-1][key] = model
        else:
            entries.append({key: model})
    return entries


def models_of(entries: "Sequence[Entry]", form: Form, *, most: int = MAX_SYSTEMS) -> list[dict[str, Model]]:
    """Each system's models, by subset or device. The key is empty in the years that have one model a system."""
    systems = [_keyed(entry, form) for entry in entries]
    if not 0 < len(systems) <= most:
        limit = f"{form.name} takes 1 to {most} systems" if most > 1 else "a bare table holds one system"
        raise InputError(f"{limit}, not {len(systems)}")
    return systems


def _keyed(entry: "Entry", form: Form) -> dict[str, Model]:
    given = entry if isinstance(entry, Mapping) else {GENERAL_MODEL if form.model_a_device else "": entry}
    models = {
        str(key).strip().lower(): model if isinstance(model, Model) else Model(model) for key, model in given.items()
    }
    if form.subsets:
        models = {f"split_{key.removeprefix('split').strip('_%')}": model for key, model in models.items()}
        if set(models) != set(form.subsets):
            example = " ".join(f"{subset.removeprefix('split_')}=MODEL" for subset in form.subsets)
            lacking = ", ".join(subset for subset in form.subsets if subset not in models)
            raise InputError(
                f"{form.name} needs a model for each subset, as in `{example}`"
                + (f"; none is given for {lacking}" if lacking else "")
            )
        return {subset: models[subset] for subset in form.subsets}
    if form.model_a_device:
        if other := sorted(set(models) - {*form.devices, GENERAL_MODEL}):
            raise InputError(f"{other[0]!r} is not a device; choose from {', '.join(form.devices)} and {GENERAL_MODEL}")
    elif set(models) != {""}:
        raise InputError(f"{form.name} takes one model a system, so give it without `{next(iter(models), '')}=`")
    return models
