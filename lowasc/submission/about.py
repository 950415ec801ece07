"""The one file that an entrant writes: the authors, and what no model file can tell."""

import re
import unicodedata
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator, model_validator

from lowasc.errors import InputError
from lowasc.io.outputs import output_file
from lowasc.io.tables import read_text
from lowasc.matching import plain
from lowasc.options import look_up
from lowasc.rules import DEFAULT_RULES, Rules, rules_named
from lowasc.submission.forms import ENERGY_KEYS, FORMS, MAX_ABBREVIATION, MAX_SYSTEMS, Form, form_of
from lowasc.submission.yaml_text import MAX_YAML_BYTES, YamlError, parse_yaml

_EXAMPLES = {
    "input_sampling_rate": "44.1kHz",
    "acoustic_features": "log-mel energies",
    "embeddings": "OpenL3",
    "data_augmentation": "mixup, time masking",
    "machine_learning_method": "CNN",
    "ensemble_method_subsystem_count": "3",
    "decision_making": "average",
    "external_data_usage": "pre-trained model",
    "complexity_management": "weight quantization, knowledge distillation",
    "pipeline": "training, quantization",
    "framework": "pytorch",
    "split_adaptations": "more epochs for the small subsets",
    "system_adaptations": "a narrower network for the small subsets",
}
_NOTHING = ("", "~", "null", "Null", "NULL")


def _description(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    keys = {plain(key): key for key in _EXAMPLES}
    return {
        keys.get(plain(key)) or look_up(key, _EXAMPLES, "key"): ", ".join(map(str, text))
        if isinstance(text, list)
        else text
        for key, text in value.items()
        if text not in _NOTHING
    }


_Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_Description = Annotated[dict[str, str], BeforeValidator(_description)]


class _Block(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", str_strip_whitespace=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, block: Any) -> Any:
        """Take `Last name` for `lastname`, and leave out what is not filled in."""
        if not isinstance(block, dict):
            return block
        names = {plain(name): name for name in cls.model_fields}
        tidied = {names.get(plain(key), key): value for key, value in block.items()}
        if len(tidied) < len(block):
            raise ValueError("a key is given twice, in two spellings")
        return {
            key: value
            for key, value in tidied.items()
            if not (_is_blank(value) or (value in _NOTHING and key not in ("lastname", "firstname")))
        }


class Affiliation(_Block):
    abbreviation: str | None = None
    institute: str
    department: str | None = None
    location: str | None = None


class Author(_Block):
    lastname: str
    firstname: str
    email: str = Field(pattern=r"^[^@\s]+@[^@\s]+$")
    corresponding: bool = False
    affiliation: Affiliation


class ExternalDataset(_Block):
    name: str
    url: str
    total_audio_length: _Amount | None = None  # minutes


class Energy(_Block):
    training: _Amount
    inference: _Amount
    baseline_inference: _Amount


class SystemFacts(_Block):
    name: str | None = None
    abbreviation: str | None = Field(default=None, max_length=MAX_ABBREVIATION)
    description: _Description = {}
    macs: int | None = Field(default=None, ge=0)
    memory_use: int | None = Field(default=None, ge=0)
    energy_consumption: Energy | None = None


class About(_Block):
    authors: tuple[Author, ...] = Field(min_length=1, max_length=100)
    label: str | None = None
    description: _Description = {}
    external_datasets: tuple[ExternalDataset, ...] = ()
    source_code: str | None = None
    systems: tuple[SystemFacts, ...] = Field(default=(), max_length=MAX_SYSTEMS)

    @field_validator("authors", "external_datasets", mode="before")
    @classmethod
    def _without_blank_items(cls, items: Any) -> Any:
        return [item for item in items if not _is_blank(item)] if isinstance(items, list) else items

    @model_validator(mode="after")
    def _has_one_contact(self) -> Self:
        if len(self.authors) > 1 and (count := sum(author.corresponding for author in self.authors)) != 1:
            raise ValueError(f"exactly one author needs `corresponding: true`, and {count} have it")
        return self

    @property
    def contact(self) -> Author:
        return max(self.authors, key=lambda author: author.corresponding)

    def facts(self, number: int) -> SystemFacts:
        return self.systems[number - 1] if number <= len(self.systems) else SystemFacts()

    def team(self) -> str:
        """<Lastname>_<Institute>, in the characters that every file system and validator takes."""
        affiliation = self.contact.affiliation
        parts = self.label.split("_") if self.label else [self.contact.lastname, affiliation.abbreviation or ""]
        safe = [re.sub(r"[^A-Za-z0-9-]", "", unicodedata.normalize("NFKD", part)) for part in parts]
        foreign = any(char.isalpha() and not char.isascii() for char in unicodedata.normalize("NFKD", "".join(parts)))
        if len(safe) != 2 or not all(safe) or foreign:
            raise InputError(
                f"{'_'.join(parts)!r} cannot name files: give the corresponding author's `affiliation.abbreviation`, "
                "or `label: Lastname_Institute` in the letters A to Z"
            )
        return "_".join(safe)


def read_about(path: str | Path) -> About:
    path = Path(path)
    if path.is_file() and path.stat().st_size > MAX_YAML_BYTES:
        raise InputError(f"{path}: is larger than the limit of {MAX_YAML_BYTES:,} bytes")
    try:
        content = parse_yaml(read_text(path), as_text=True)
        if not isinstance(content, dict):
            raise InputError(f"{path}: has no `authors:`; start from `lowasc submit --template {path.name}`")
        about = About.model_validate(content)
    except YamlError as error:
        raise InputError(f"{path}{f', line {error.row}' if error.row else ''}: {error}") from None
    except ValidationError as error:
        raise InputError(f"{path}: " + "; ".join(dict.fromkeys(map(_describe, error.errors())))) from None
    try:
        about.team()
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return about


def write_template(path: str | Path, *, rules: str | Rules = DEFAULT_RULES) -> None:
    """Write the file to fill in for `submit`. One that has been filled in is never replaced."""
    form = form_of(rules_named(rules))
    blanks = {_template(other).encode() for other in FORMS.values()}
    with output_file(
        Path(path), ours=lambda file: file.stat().st_size < 2**14 and file.read_bytes() in blanks
    ) as draft:
        draft.write_bytes(_template(form).encode())


def _template(form: Form) -> str:
    description = "".join(f"  {key + ':':<34} # such as: {_EXAMPLES[key]}\n" for key in form.description)
    measured = [key for key in ("macs", "memory_use") if key in form.complexity]
    unknowns = "".join(f"    {key + ':':<32} # only if the model file does not show it\n" for key in measured)
    energy = "".join(f"      {key + ':':<30} # kWh\n" for key in ENERGY_KEYS)
    return f"""\
# For `lowasc submit --rules {form.name}`. Put quotes around a value that holds ": " or " #".

authors:                             # repeat the block, with its dash, for each author
  - lastname:
    firstname:
    email:
    corresponding: true              # for exactly one author
    affiliation:
      abbreviation:                  # with the last name, this labels the files
      institute:
      department:
      location:

# For a lowasc system, what you leave empty is filled in where the system shows it.
description:
{description}
source_code:                         # a URL, if any
external_datasets:                   # leave empty if you used none
  - name:
    url:
    total_audio_length:              # minutes

systems:                             # one block each, in the order of the command line
  - name:
    abbreviation:                    # at most {MAX_ABBREVIATION} characters
    description:                     # keys in which it differs from the description above
{unknowns}""" + ("    energy_consumption:              # as you measured it\n" + energy if form.energy else "")


def _is_blank(value: Any) -> bool:
    if isinstance(value, dict | list):
        return all(map(_is_blank, value.values() if isinstance(value, dict) else value))
    return value is None or (isinstance(value, str) and not value.strip())


def _describe(fault: Any) -> str:
    place = ".".join(str(part + 1 if isinstance(part, int) else part) for part in fault["loc"])
    plainly = {
        "missing": "must be filled in",
        "extra_forbidden": "is not a key that belongs here",
        "string_pattern_mismatch": "is not an email address",
        "tuple_type": "must be a list, with a dash before each item",
        "model_type": "must be a block of indented keys, as in the template",
    }
    return f"{place}: {plainly.get(fault['type'], fault['msg'].removeprefix('Value error, '))}".lstrip(": ")
