"""Charge an inventory under a set of rules, as it is stored or as it would be in another precision."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from lowasc.audit.inventory import Inventory, Layer, Official, Weights, largest, total
from lowasc.audit.verdict import Check, LayerCost, Verdict
from lowasc.options import Precision, bits_of_kernel
from lowasc.rules import Rules

Models = Sequence[tuple[str, Inventory]]


class Widths(NamedTuple):
    kernel_bits: int
    bias_bits: int
    activation_bytes: int


# Float16 weights are widened as they are used, so the activations stay float32.
WIDTHS: dict[Precision, Widths] = {
    "float32": Widths(32, 32, 4),
    "float16": Widths(16, 16, 4),
    "int16x8": Widths(8, 64, 2),
    "int8": Widths(8, 32, 1),
    "int4": Widths(4, 32, 1),
}


def count(models: Models, rules: Rules, precision: Precision | None) -> Verdict:
    """The figures and checks of a verdict, without its advice and notes."""
    costs = [[_cost(name, layer, rules, precision) for layer in inventory.layers] for name, inventory in models]
    join = largest if rules.judges_each_model else total

    def overall(figure: Callable[[LayerCost], int | None]) -> int | None:
        return join(total(map(figure, layers)) for layers in costs)

    size, macs = overall(lambda cost: cost.size_bytes), overall(lambda cost: cost.macs)
    flash = join(
        inventory.file_bytes if inventory.file_bytes and not precision else total(cost.stored_bytes for cost in layers)
        for (_, inventory), layers in zip(models, costs, strict=True)
    )
    # An ensemble's members run one after another in the same memory.
    ram = largest(_ram(inventory, precision) for _, inventory in models)
    streaming = join(inventory.streaming_bytes for _, inventory in models)
    limits = [
        ("size", "B", size, rules.limit_bytes),
        ("MACs", "", macs, rules.limit_macs),
        ("weights that are not int8", "", overall(lambda cost: cost.wide_parameters), 0 if rules.int8_only else None),
        ("flash", "B", flash, rules.limit_flash_bytes),
        ("peak RAM", "B", streaming or ram, rules.limit_ram_bytes),
    ]
    return Verdict(
        rules=rules.name,
        parameters=overall(lambda cost: cost.parameters) or 0,
        nonzero_parameters=overall(lambda cost: cost.nonzero_parameters) or 0,
        size_bytes=size or 0,
        limit_bytes=rules.limit_bytes,
        macs=macs,
        limit_macs=rules.limit_macs,
        nonzero_bytes=overall(lambda cost: cost.nonzero_bytes) or 0,
        flash_bytes=flash or 0,
        ram_bytes=ram,
        streaming_ram_bytes=streaming,
        layers=tuple(cost for layers in costs for cost in layers),
        checks=tuple(Check(name, unit, value, limit) for name, unit, value, limit in limits if limit is not None),
        official=_official(models, rules, precision),
    )


def _cost(model: str, layer: Layer, rules: Rules, precision: Precision | None) -> LayerCost:
    precision = precision or layer.precision
    if layer.stays_float and precision and precision.startswith("int"):
        precision = "float32"
    free = {"front end", *{0: ("norm", "statistic"), 2: ("statistic",), 4: ()}[rules.batch_norm_values]}
    counted = [tensor for tensor in layer.weights if tensor.role not in free]
    stored = _converted(layer, precision) if precision else layer.weights
    charged = [tensor for tensor in stored if tensor.role not in free]
    kernels = [tensor for tensor in charged if tensor.role == "kernel"]
    return LayerCost(
        model=model,
        name=layer.name,
        kind=layer.kind,
        types=tuple(dict.fromkeys(tensor.type for tensor in stored)),
        parameters=sum(tensor.count for tensor in counted),
        nonzero_parameters=sum(tensor.nonzero for tensor in counted),
        size_bytes=stored_bytes(charged, skip_zeros=rules.zeros_are_free),
        nonzero_bytes=stored_bytes(charged, skip_zeros=True),
        stored_bytes=stored_bytes(stored, skip_zeros=False),
        kernel_bytes=stored_bytes(kernels, skip_zeros=rules.zeros_are_free),
        wide_parameters=sum(tensor.count for tensor in kernels if tensor.bits > 8 or "float" in tensor.type),
        macs=layer.macs,
    )


def stored_bytes(weights: Sequence[Weights], *, skip_zeros: bool) -> int:
    return sum(-(-(tensor.nonzero if skip_zeros else tensor.count) * tensor.bits // 8) for tensor in weights)


def _converted(layer: Layer, precision: Precision) -> Sequence[Weights]:
    """The tensors that an export would store."""
    kernel_bits, bias_bits, activation_bytes = WIDTHS[precision]
    if precision.startswith("float"):
        return [replace(tensor, type=precision, bits=kernel_bits) for tensor in layer.weights]
    # Batch norm folds into the biases, which are then zero no more.
    biases = layer.added_biases + sum(tensor.count for tensor in layer.weights if tensor.role == "vector")
    bits = 8 * activation_bytes if layer.macs == 0 else kernel_bits  # a mask or a table is stored as activations are
    widths = [(tensor, bits_of_kernel(tensor.count, bits)) for tensor in layer.weights if tensor.role == "kernel"]
    kernels = [replace(tensor, type=f"int{own}", bits=own) for tensor, own in widths]
    vectors = ((biases, bias_bits), (layer.operands, 8 * activation_bytes))
    return kernels + [Weights("vector", count, count, f"int{bits}", bits) for count, bits in vectors if count > 0]


def _ram(inventory: Inventory, precision: Precision | None) -> int | None:
    if precision and inventory.peak_values is not None:
        return inventory.peak_values * WIDTHS[precision].activation_bytes
    return inventory.peak_bytes


def _official(models: Models, rules: Rules, precision: Precision | None) -> Official | None:
    year = rules.name.partition(" ")[0]
    if not all(year in inventory.official for _, inventory in models):
        return None
    join = largest if rules.judges_each_model else total
    official = combine_official([inventory.official[year] for _, inventory in models], join)
    return replace(official, size_bytes=None) if official and precision else official


def combine_official(
    figures: Sequence[Official], join: Callable[[Iterable[int | None]], int | None]
) -> Official | None:
    """Several models' figures as one, if one tool gave them all."""
    if len({figure.tool for figure in figures}) > 1:
        return None
    return replace(
        figures[0],
        size_bytes=join(figure.size_bytes for figure in figures),
        parameters=join(figure.parameters for figure in figures),
        macs=join(figure.macs for figure in figures),
    )
