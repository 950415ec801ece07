"""What would bring a model within its budget."""

import math
from collections.abc import Callable, Iterator, Sequence

from lowasc.audit.counting import WIDTHS, Models, count
from lowasc.audit.verdict import LayerCost, Verdict
from lowasc.options import Precision
from lowasc.rules import Rules


def advise(verdict: Verdict, models: Models, rules: Rules, precision: Precision | None) -> Iterator[str]:
    """Sentences for each limit that is broken or could not be checked."""
    if rules.judges_each_model and len(models) > 1:
        for model in models:
            alone = count([model], rules, precision)
            yield from (f"{model[0]}: {sentence}" for sentence in advise(alone, [model], rules, precision))
        return
    if any(check.passed is None for check in verdict.checks):
        for name, inventory in models:
            if any(layer.macs is None for layer in inventory.layers):
                yield f"The MACs of {name} are unknown: {inventory.why_no_macs}."
            elif inventory.peak_bytes is None and rules.limit_ram_bytes:
                yield f"The RAM of {name} is unknown; audit a .tflite export with fixed shapes."
    broken = {check.name: check for check in verdict.checks if check.passed is False}
    if curable := broken.keys() - {"MACs", "peak RAM" if verdict.streaming_ram_bytes else ""}:
        yield from _precisions(models, rules, curable)
    if "size" in broken:
        yield _pruning(verdict.layers, verdict.size_bytes - broken["size"].limit, rules)
    if "size" in broken or "flash" in broken:
        yield f"Most bytes: {_heaviest(verdict.layers, lambda layer: layer.size_bytes)}."
    if "MACs" in broken and verdict.macs:
        share = _percent(1 - broken["MACs"].limit / verdict.macs)
        yield f"{share} of the MACs must go, by a smaller input, strides or narrower layers; precision does not help."
        yield f"Most MACs: {_heaviest(verdict.layers, lambda layer: layer.macs or 0)}."
    if "peak RAM" in broken and verdict.streaming_ram_bytes is None:
        yield "The C from `lowasc firmware` streams along time, often in far less: audit a .tflite with --streaming."


def _precisions(models: Models, rules: Rules, broken: set[str]) -> Iterator[str]:
    fitting = []
    safe = [precision for precision in WIDTHS if precision != "int4"]  # which few models bear untuned
    for precision in safe[-1:] if rules.int8_only else safe:
        checks = [check for check in count(models, rules, precision).checks if check.name != "MACs"]
        figures = [f"{check.name} {check.value:,} B" for check in checks if check.name in broken and check.unit]
        described = f"{precision} ({', '.join(figures)})" if figures else precision
        if all(check.passed is not False for check in checks):
            fitting.append(described)
    yield f"It would fit as {' or '.join(fitting)}." if fitting else f"It would not fit even as {described}."


def _pruning(layers: Sequence[LayerCost], excess: int, rules: Rules) -> str:
    prunable = sum(layer.kernel_bytes for layer in layers)
    if excess >= prunable:
        return "Pruning cannot make it fit: biases and batch norm alone fill the budget."
    share = _percent(excess / prunable)
    if rules.zeros_are_free:
        return f"At its present precision, it fits once {share} of its non-zero weights are pruned to zero."
    return f"At its present precision, {share} of its weights must go. Zeros count here, so remove whole channels."


def _percent(share: float) -> str:
    return f"{math.ceil(1000 * share) / 10:g} %"


def _heaviest(layers: Sequence[LayerCost], cost: Callable[[LayerCost], int]) -> str:
    whole = max(sum(map(cost, layers)), 1)
    several = len({layer.model for layer in layers}) > 1
    heaviest = sorted(filter(cost, layers), key=cost, reverse=True)[:3]
    return ", ".join(
        f"{layer.name}{f' of {layer.model}' * several} ({100 * cost(layer) / whole:.0f} %)" for layer in heaviest
    )
