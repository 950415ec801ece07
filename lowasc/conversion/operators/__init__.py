"""What each ONNX operator becomes. A lowering takes the node and its inputs, of which at least one is a view."""

from collections.abc import Callable
from typing import Any

from lowasc.conversion.operators import arithmetic, layers, movement, recurrent

LOWERINGS: dict[str, Callable[..., Any]] = {
    **arithmetic.LOWERINGS,
    **layers.LOWERINGS,
    **movement.LOWERINGS,
    **recurrent.LOWERINGS,
}
