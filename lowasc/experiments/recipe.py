"""The recipe file. Its paths start from its own folder."""

import math
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    PlainValidator,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from firmware_export.targets import TARGETS
from lowasc.combine import Method
from lowasc.errors import InputError
from lowasc.io.tables import read_text
from lowasc.options import Precision, describe_faults, look_up
from lowasc.rules import DEFAULT_RULES, Objective

MAX_RECIPE_BYTES = 2**20
SPLIT_OPTIONS = {"fold", "all_data", "subset", "validation_fraction"}
COLUMN_OPTIONS = {"label_column", "group_column", "split_column"}

_NAMED_FILE = re.compile(r"^.+\.py(?=:)|(?<=[:, ]groups=)(?! *(?:auto|\d+) *(?:,|$))[^,]+", re.IGNORECASE)
_FILE_AND_REST = re.compile(r"(.+?)((?<=\.py):.*|:\w+=.*)?")

Item = TypeVar("Item")


def _from_recipe(path: Path, info: ValidationInfo) -> Path:
    return Path(info.context or "", path.expanduser()).absolute()


_Path = Annotated[Path, AfterValidator(_from_recipe)]
_Many = Annotated[list[Item], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]
_Word = Annotated[Item, BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)]
_Name = Annotated[_Word[str], Field(min_length=1)]


@dataclass(frozen=True)
class ModelChoice:
    written: str
    located: str  # the same, with the full path of each file that it names
    files: tuple[Path, ...] = ()


def _model_choice(text: object, info: ValidationInfo) -> ModelChoice:
    """A model may name files, in whose paths letter case counts: `Net.py:Net`, or `fcnn:groups=Groups.csv`."""
    if not isinstance(text, str) or not text.strip():
        raise ValueError("must be a model's name")
    text, files = text.strip(), []

    def locate(match: re.Match[str]) -> str:
        files.append(_from_recipe(Path(match[0].strip()), info))
        return str(files[-1])

    located = _NAMED_FILE.sub(locate, text)
    return ModelChoice(text.lower(), located if files else text.lower(), tuple(files))


def _teacher_file(text: object, info: ValidationInfo) -> ModelChoice:
    """A path, perhaps with a function's name or options behind a colon."""
    if not (isinstance(text, str) and (parts := _FILE_AND_REST.fullmatch(text.strip()))):
        raise ValueError("must be a path")
    file = _from_recipe(Path(parts[1]), info)
    return ModelChoice(text, f"{file}{parts[2] or ''}", (file,))


def _target(name: str) -> str:
    return look_up(name, {known: known for known in (*TARGETS, "tflite-micro")}, "target")


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _read_keys(cls, table: Any) -> Any:
        """A key may have any letter case, dashes for underscores, and the singular for the plural."""
        if not isinstance(table, dict):
            return table
        fields = {name: name for name in cls.model_fields}
        read = {}
        for key, value in table.items():
            spelt = key.strip().lower().replace("-", "_").replace(" ", "_")
            name = fields.get(f"{spelt}s") or look_up(spelt, fields, "key")
            if name in read:
                raise ValueError(f"{name} is given twice")
            read[name] = value
        return read


class BoardLimits(_Table):
    clock_mhz: float | None = Field(None, gt=0)
    flash_bytes: int | None = Field(None, gt=0)
    ram_bytes: int | None = Field(None, gt=0)


class Grid(_Table):
    """A system for each combination of a model, a front end, a seed and the values of the settings."""

    name: _Name | None = None
    models: _Many[Annotated[ModelChoice, PlainValidator(_model_choice)]] = []  # by default, what suits the data
    features: _Many[_Name | dict[str, JsonValue]] = []
    seeds: _Many[Annotated[int, Field(ge=0)]] = Field([0], min_length=1)
    epochs: int | None = None
    settings: _Many[dict[str, _Many[JsonValue]]] = Field([{}], min_length=1)
    impulse_responses: _Path | None = None
    rules: _Name | None = None
    precision: _Word[Precision] | None = None
    prune: bool = False
    sparsity: str | None = None
    refit: bool = False
    board: BoardLimits | None = None
    subset: _Path | None = None
    device: str | None = None
    teacher: _Many[_Name] = []
    teacher_file: _Many[Annotated[ModelChoice, PlainValidator(_teacher_file)]] = []
    teacher_hub: _Many[str] = []
    unlabelled: _Path | None = None
    minutes: float | None = Field(None, gt=0)
    start_from: _Name | None = None

    @property
    def size(self) -> int:
        settings = sum(math.prod(map(len, table.values())) for table in self.settings)
        return settings * math.prod(len(axis) or 1 for axis in (self.models, self.features, self.seeds))

    @model_validator(mode="after")
    def _has_a_system(self) -> Self:
        if empty := [key for table in self.settings for key, values in table.items() if not values]:
            raise ValueError(f"the setting {empty[0]} has an empty list of values")
        return self


class Fusion(_Table):
    name: _Name = "ensemble"
    members: _Many[_Name] = []  # by default, every system
    method: _Word[Method] = "mean"
    objective: _Word[Objective] | None = None  # by default, what the rules rank by
    keep_all: bool = False
    rules: _Name | None = None


class Export(_Table):
    systems: _Many[_Name] = Field(min_length=1)
    precisions: _Many[_Word[Precision]] = []  # by default, each system's own
    firmware: Annotated[_Name, AfterValidator(_target)] | None = None


class Submission(_Table):
    systems: _Many[_Name | dict[str, _Name]] = Field(min_length=1, max_length=4)  # a table is by subset or device
    about: _Path | None = None
    evaluation: _Path
    report: _Path | None = None


class Recipe(_Table):
    title: str = ""
    data: _Path | None = None
    output: _Path | None = None
    rules: _Name = DEFAULT_RULES
    fold: int | None = None
    all_data: bool = False
    subset: _Path | None = None
    validation_fraction: float = 0.2
    label_column: str | None = None
    group_column: str | None = None
    split_column: str | None = None
    systems: _Many[Grid] = Field(min_length=1)
    fusions: _Many[Fusion] = []
    exports: _Many[Export] = []
    submission: Submission | None = None


def read_recipe(path: Path) -> Recipe:
    if path.is_file() and path.stat().st_size > MAX_RECIPE_BYTES:
        raise InputError(f"{path}: is larger than a recipe may be, {MAX_RECIPE_BYTES:,} bytes")
    try:
        return Recipe.model_validate(tomllib.loads(read_text(path)), context=path.parent)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: is not valid TOML: {error}") from None
    except ValidationError as error:
        raise InputError(f"{path}: {describe_faults(error)}") from None
