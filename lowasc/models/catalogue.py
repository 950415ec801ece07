"""The names of the classifiers, and the stored description from which one is built."""

import inspect
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, Field, JsonValue, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from lowasc.errors import InputError
from lowasc.io.user_code import code_reference
from lowasc.options import look_up, split_options

if TYPE_CHECKING:
    from lowasc.models.base import Classifier

Shape = tuple[int, int, int]  # channels, bands, frames
OWN = "own"  # the kind of a user's own module


class ModelSpec(BaseModel):
    """A kind of classifier and the keyword arguments of its constructor."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: str
    options: dict[str, JsonValue] = {}

    def with_options(self, **options: Any) -> "ModelSpec":
        return self.model_copy(update={"options": {**self.options, **options}})


class OwnSpec(ModelSpec):
    """A user's module, with the code that makes it. That is never stored, so no saved system can lead to any."""

    factory: Callable[..., Any] = Field(exclude=True, repr=False)


# Each kind's module in this package, and its class there.
KINDS = {
    "task1a": ("task1a", "Task1aNetwork"),
    "stack": ("stack", "StackNetwork"),
    "mobile": ("mobile", "MobileNetwork"),
    "compact": ("compact", "CompactNetwork"),
    "sliding": ("sliding", "SlidingNetwork"),
    "branched": ("branched", "BranchedNetwork"),
    "bcresnet": ("broadcast", "BcResNet"),
    "tfsepnet": ("broadcast", "TfSepNet"),
    "gmm": ("gmm", "MixtureClassifier"),
    "svm": ("svm", "SupportVectorMachine"),
    "bls": ("broad", "BroadSystem"),
    "fcnn": ("fcnn", "MultiTaskNetwork"),
    "segment": ("segment", "SegmentModel"),
    OWN: ("own", "OwnNetwork"),
}

# Ding's Table 2: first width, kernel, first pool, and the numbers of the global-maximum and the dense network.
_TABLE_2 = (
    *((16, 7, 5, 2, 8), (16, 5, 5, 3, 12), (16, 3, 5, 4, 13), (16, 3, 3, 9, 16)),
    *((8, 7, 5, 5, 14), (8, 5, 5, 6, 15), (8, 3, 5, 7, 10), (8, 3, 3, 11, 17)),
)
_DING_NETWORKS = {
    f"cnn2d_{number}": ModelSpec(kind="task1a", options={"width": width, "kernel": kernel, "pool": pool, "head": head})
    for width, kernel, pool, *numbers in _TABLE_2
    for number, head in zip(numbers, ("max", "dense"), strict=True)
}

MODELS: Mapping[str, ModelSpec] = {
    "baseline": _DING_NETWORKS["cnn2d_8"],
    **_DING_NETWORKS,
    "cnn3": ModelSpec(kind="stack", options={"stages": [[16], [48], [96]]}),
    "cnn4": ModelSpec(kind="stack", options={"stages": [[16], [32], [48], [96]]}),
    "cnn5": ModelSpec(kind="stack", options={"stages": [[16], [24], [40, 40], [80]]}),
    "cnn8": ModelSpec(kind="stack", options={"stages": [[16, 16], [32, 32], [64, 64], [128, 128]]}),
    "mobile": ModelSpec(kind="mobile"),
    "compact": ModelSpec(kind="compact"),
    **{
        kind: ModelSpec(kind=kind)
        for kind in ("sliding", "branched", "bcresnet", "tfsepnet", "gmm", "svm", "bls", "fcnn")
    },
    "fcnn-coarse": ModelSpec(kind="fcnn", options={"output": "coarse"}),
    "fcnn-two-stage": ModelSpec(kind="fcnn", options={"output": "two-stage"}),
    "asm": ModelSpec(kind="segment", options={"level": "input"}),
    "dsm": ModelSpec(kind="segment"),
    "dsm-coarse": ModelSpec(kind="segment", options={"level": "coarse"}),
    "dsm-fine": ModelSpec(kind="segment", options={"level": "fine"}),
    "dsm-af": ModelSpec(kind="segment", options={"fusion": "mean"}),
    "dsm-ebf": ModelSpec(kind="segment", options={"fusion": "entropy"}),
}


def own_model(model: object) -> ModelSpec | None:
    """The spec of `FILE.py:NAME`, of a torch module, or of a callable that makes one. None for any other model."""
    if isinstance(model, ModelSpec):
        return model if model.kind == OWN else None
    if callable(model):
        name = getattr(model, "__name__", type(model).__name__)
        return OwnSpec(kind=OWN, options={"name": name, "arguments": {}}, factory=model)
    if reference := code_reference(str(model)):
        options: dict[str, JsonValue] = {"name": str(reference), "arguments": reference.options}
        return OwnSpec(kind=OWN, options=options, factory=reference.load())
    return None


def model_named(name: str | ModelSpec) -> ModelSpec:
    """Read a name such as `cnn2d_8`, one with options such as `mobile:width=16,expansion=3`, or `FILE.py:NAME`."""
    if own := own_model(name):
        return own
    if isinstance(name, str):
        base, options = split_options(name)
        name = look_up(base, MODELS, "model").with_options(**options)
    return name.with_options(**to_jsonable_python(_checked_options(name)))


def build_classifier(spec: ModelSpec, shape: Shape, classes: int) -> "Classifier":
    """An untrained classifier for features of `shape`."""
    if isinstance(spec, OwnSpec):
        return classifier_type(spec)(shape, classes, spec.factory, **spec.options)
    if spec.kind == OWN:
        raise InputError(f"a system holds no code, so name its module again: --model {spec.options.get('name')}")
    return classifier_type(spec)(shape, classes, **_checked_options(spec))


def with_defaults(spec: ModelSpec) -> ModelSpec:
    """Every option spelt out, so that a stored system does not change when a default does."""
    if spec.kind == OWN:
        return spec
    defaults = {name: option.default for name, option in _options(spec).items() if option.default is not option.empty}
    return ModelSpec(kind=spec.kind, options=to_jsonable_python(defaults | spec.options))


def classifier_type(spec: ModelSpec) -> "type[Classifier]":
    module, name = look_up(spec.kind, KINDS, "kind of model")
    return getattr(import_module(f"lowasc.models.{module}"), name)


def _options(spec: ModelSpec) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(classifier_type(spec).__init__, eval_str=True).parameters
    return {name: parameter for name, parameter in parameters.items() if parameter.kind is parameter.KEYWORD_ONLY}


def _checked_options(spec: ModelSpec) -> dict[str, Any]:
    """The options, converted to and checked against the types that the constructor declares."""
    types = {name: option.annotation for name, option in _options(spec).items()}
    checked = {}
    for name, value in spec.options.items():
        try:
            checked[name] = TypeAdapter(look_up(name, types, f"option of {spec.kind}")).validate_python(value)
        except ValidationError as error:
            raise InputError(f"{spec.kind}: {name} = {value!r}: {error.errors()[0]['msg']}") from None
    return checked
