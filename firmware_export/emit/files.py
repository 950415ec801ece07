"""A network's header and source."""

from collections.abc import Sequence

from firmware_export.c.unit import render_file
from firmware_export.emit.calls import Caller
from firmware_export.ir.network import Port


def write_files(
    caller: Caller, prefix: str, target: str, inputs: Sequence[Port], outputs: Sequence[Port]
) -> dict[str, str]:
    """By file name."""
    feeds = [
        {"slot": caller.address(value, "tick"), "on_tick": caller.on_tick(source), "ticks": caller.ticks(source)}
        for source, value in enumerate(caller.timetable.inputs)
    ]
    name = f"{prefix}_network"
    values = {
        **{"prefix": prefix, "name": name, "target": target, "inputs": inputs, "outputs": outputs, "feeds": feeds},
        **{"layers": caller.layers, "memory_bytes": caller.plan.size, "unit": caller.unit},
        **{"at_end": caller.at_end(), "clearing": caller.clearing()},
        "output_addresses": list(map(caller.base, caller.timetable.outputs)),
    }
    return {f"{name}.{suffix}": render_file(f"emit/network.{suffix}.j2", **values) for suffix in "hc"}
