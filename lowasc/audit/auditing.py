"""Read models, count them and judge them."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from lowasc.audit.advice import advise
from lowasc.audit.counting import WIDTHS, Models, count
from lowasc.audit.inventory import Inventory
from lowasc.audit.readers import read_inventory
from lowasc.audit.verdict import Verdict
from lowasc.errors import InputError
from lowasc.options import Precision
from lowasc.rules import DEFAULT_RULES, Rules, rules_named


def audit(
    *models: object,
    rules: str | Rules = DEFAULT_RULES,
    precision: Precision | None = None,
    input_shape: Sequence[int] | None = None,
    count_zeros: bool = False,
    streaming: bool = False,
) -> Verdict:
    """Judge one model, or several as an ensemble.

    Args:
        models: Paths, systems, torch modules, Keras models or fitted scikit-learn estimators.
        rules: A year's name, or `Rules` with your own limits.
        precision: Count the models as they would be exported. By default a system counts in its own precision, and
            anything else as it is stored.
        input_shape: One clip's input with its batch axis, such as (1, 1, 256, 65). It gives the MACs and RAM of a torch
            module, and of an ONNX or Keras model with free axes. For a mixture model it is (frames, features).
        count_zeros: Treat every value as non-zero, as most of an untrained model's zeros will become.
        streaming: Compile .tflite files as `lowasc firmware` does, and judge the RAM of that C.
    """
    rules = rules_named(rules)
    if not models:
        raise InputError("there is no model to audit")
    if precision is not None and precision not in WIDTHS:
        raise InputError(f"there is no precision named {precision!r}: choose from {', '.join(WIDTHS)}")
    if input_shape is not None and min(input_shape, default=0) < 1:
        raise InputError(f"the input shape {tuple(input_shape)} needs a positive length for each axis")
    named = []
    for number, model in enumerate(models, 1):
        name = type(model).__name__ + f" {number}" * (len(models) > 1)
        inventory = read_inventory(model, tuple(input_shape) if input_shape else None)
        name = os.fspath(model) if isinstance(model, str | os.PathLike) else name
        if streaming:
            if precision or not inventory.file_bytes:
                raise InputError("the streaming RAM is that of a .tflite file as it stands: export the model first")
            from lowasc.audit.streaming import streaming_bytes

            inventory = replace(inventory, streaming_bytes=streaming_bytes(name))
        named.append((name, _without_zeros(inventory) if count_zeros else inventory))
    verdict = count(named, rules, precision)
    advice = tuple(advise(verdict, named, rules, precision))
    return replace(verdict, advice=advice, notes=tuple(_notes(verdict, named, rules, precision)))


def assert_within_budget(*models: object, **options: Any) -> Verdict:
    """For tests: `audit`, with an AssertionError unless every limit was checked and holds."""
    __tracebackhide__ = True  # pytest then points at the caller
    verdict = audit(*models, **options)
    if not verdict.within_budget:
        raise AssertionError(verdict.explain())
    return verdict


def _without_zeros(inventory: Inventory) -> Inventory:
    layers = (
        replace(layer, weights=tuple(replace(tensor, nonzero=tensor.count) for tensor in layer.weights))
        for layer in inventory.layers
    )
    return replace(inventory, layers=tuple(layers))


def _notes(verdict: Verdict, models: Models, rules: Rules, precision: Precision | None) -> Iterator[str]:
    for name, inventory in models:
        yield from (f"{name}: {note}" if len(models) > 1 else note for note in inventory.notes)
        for layer in inventory.layers:
            if any(tensor.role == "front end" for tensor in layer.weights):
                yield f"{layer.name} extracts features, so its tables count towards flash alone."
    planned = {precision or layer.precision for _, inventory in models for layer in inventory.layers}
    if described := " and ".join(sorted(filter(None, planned))):
        yield f"The sizes are those expected of an export as {described}. The exported file has the last word."
    if len(models) > 1 and rules.judges_each_model:
        yield "Each model is judged alone, and the totals are those of the largest. An ensemble is judged as one file."
    if (stricter := rules.stricter_limit_bytes) and stricter < verdict.size_bytes <= (rules.limit_bytes or 0):
        yield f"The organisers also state the limit as {stricter:,} B, which this model exceeds."
    if (official := verdict.official) and verdict.within_budget:
        size, macs = official.size_bytes or official.parameters or 0, official.macs or 0
        if size > (rules.limit_bytes or size) or macs > (rules.limit_macs or macs):
            yield f"By the count of {official.tool} the model is OVER the limit, and entrants must report that count."
