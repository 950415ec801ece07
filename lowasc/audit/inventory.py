"""What a model stores and computes, whatever its format and before any rules apply."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

from lowasc.options import Precision

if TYPE_CHECKING:
    import numpy as np

Shape = tuple[int, ...]
# A vector is a bias or any other tensor of one axis. Batch norm has a scale and a shift (norm), and two statistics.
Role = Literal["kernel", "vector", "norm", "statistic", "front end"]


@dataclass(frozen=True)
class Weights:
    """One stored tensor."""

    role: Role
    count: int
    nonzero: int
    type: str
    bits: int

    @classmethod
    def of(
        cls, values: "np.ndarray", role: Role | None = None, *, zero: Any = 0, type: str = "", bits: int = 0
    ) -> "Weights":
        """`zero` is the stored value that means 0. `type` and `bits` are for an array wider than what is stored."""
        from numpy import count_nonzero

        role = role or ("kernel" if values.ndim > 1 else "vector")
        nonzero = int(count_nonzero(values != zero))
        return cls(role, values.size, nonzero, type or values.dtype.name, bits or 8 * values.itemsize)


@dataclass(frozen=True)
class Layer:
    name: str
    kind: str
    weights: tuple[Weights, ...] = ()
    macs: int | None = None
    added_biases: int = 0  # what an integer export adds to its vectors, or takes from them, to make its biases
    operands: int = 0  # the values that it stores as it does activations: scales and shifts that fold into no layer
    precision: Precision | None = None  # that the layer is meant to be exported in
    stays_float: bool = False  # even in an integer export


@dataclass(frozen=True)
class Official:
    """What the organisers' tool prints, as far as its source says. None where it prints nothing or is not modelled."""

    tool: str
    explanation: str
    size_bytes: int | None = None
    parameters: int | None = None
    macs: int | None = None


@dataclass(frozen=True)
class Inventory:
    layers: tuple[Layer, ...]
    peak_values: int | None = None  # activations that are alive at once, when layers run one after another
    peak_bytes: int | None = None
    streaming_bytes: int | None = None  # the RAM of our generated C
    file_bytes: int | None = None  # of a file that goes into flash as it is
    official: dict[str, Official] = field(default_factory=dict)  # by the name of the rules
    notes: tuple[str, ...] = ()
    why_no_macs: str = "the file holds no graph; audit an ONNX or .tflite export, or the live model"

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Inventory":
        layers = (
            Layer(**layer | {"weights": tuple(Weights(**weights) for weights in layer["weights"])})
            for layer in fields["layers"]
        )
        official = {name: Official(**figures) for name, figures in fields["official"].items()}
        return replace(cls(**fields), layers=tuple(layers), official=official, notes=tuple(fields["notes"]))


def norm_channels(weights: Iterable[Weights]) -> int:
    """The channels of a batch-norm layer; 0 for any other."""
    return sum(tensor.count for tensor in weights if tensor.role == "statistic") // 2


def total(figures: Iterable[int | None]) -> int | None:
    """The sum, which is unknown if any term is."""
    terms = list(figures)
    return None if None in terms else sum(filter(None, terms))


def largest(figures: Iterable[int | None]) -> int | None:
    """The maximum, which is unknown if any term is."""
    terms = list(figures)
    return None if None in terms else max(filter(None, terms), default=0)
