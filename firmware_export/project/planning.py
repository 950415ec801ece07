"""Compile a network in the form that its application needs: sliding where that pays, and within the memory given."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from firmware_export.compiler import CompiledNetwork, compile_network
from firmware_export.errors import InputError
from firmware_export.graph import Graph
from firmware_export.ir.lowering import lower
from firmware_export.ir.ports import LoopBack, feed_back
from firmware_export.metadata import Metadata
from firmware_export.project.application import Application
from firmware_export.project.options import ProjectOptions
from firmware_export.project.probes import last_function, with_probes
from firmware_export.project.timing import LONGEST_PERIOD
from firmware_export.run.machines import call, compiler_for, missing_tools
from firmware_export.run.program import FLAGS
from firmware_export.targets import CORES

_LEAST_SHARED = 0.5  # of a clip's work. With less, sliding saves little time, and has to save RAM


def looped_ports(graph: Graph, loop_back: LoopBack) -> tuple[tuple[int, int], ...]:
    """The places of each output and input that `loop_back` joins."""
    return feed_back(lower(graph), loop_back) if loop_back else ()


def plan_application(
    graph: Graph,
    metadata: Metadata,
    options: ProjectOptions,
    *,
    target: str,
    prefix: str,
    probed: bool,
    loops: Sequence[tuple[int, int]],
) -> Application:
    """`probed` adds the outputs that the self-test wants."""
    looped = {output for output, _ in loops}
    results = [tensor for place, tensor in enumerate(graph.outputs) if place not in looped]
    last = last_function(graph, results[0]) if results else None
    gives_probabilities = metadata.output != "logits" or (last is not None and last.name in ("SOFTMAX", "LOGISTIC"))
    source = with_probes(graph, results) if probed else graph
    time_axis: Any = "auto" if metadata.time_axis is None else metadata.time_axis
    compiled = cache(partial(compile_network, source, prefix=prefix, time_axis=time_axis, loop_back=loops))

    def around(network: CompiledNetwork, options: ProjectOptions = options) -> Application:
        own, probes = network.outputs[: len(results)], network.outputs[len(results) :]
        return Application(replace(network, outputs=own), metadata, gives_probabilities, options, probes)

    slide, notes = None, list[str]()
    if options.decision_seconds is not None or options.gate_db is not None:
        plain = around(compiled(), ProjectOptions())
        slide, notes = _choose_slide(plain, options, lambda frames: compiled(target="portable", slide=frames))
    measured = _with_measured_code if options.flash_bytes else lambda network: network
    network = compiled(target=target, slide=slide)
    application = around(measured(network))
    ram, flash = options.ram_bytes or math.inf, options.flash_bytes or math.inf
    if application.ram_bytes > ram or application.flash_bytes > flash:
        shares = _network_share(application)
        if options.flash_bytes:  # the compiler goes by its estimate of the code
            shares["flash_bytes"] += max(network.code_bytes - application.network.code_bytes, 0)
        application = around(measured(compiled(target=target, slide=slide, **shares)))
    if application.flash_bytes > flash:
        raise InputError(f"it needs about {application.flash_bytes:,} B of flash, and the limit is {flash:,} B")
    return replace(application, notes=tuple(notes))


def _choose_slide(
    plain: Application, options: ProjectOptions, sliding: Callable[[int], CompiledNetwork]
) -> tuple[int | None, list[str]]:
    """The frames by which to slide, if any, and why not."""
    if not plain.takes_audio or plain.has_own_state or not options.slide:
        return None, []
    timing, gated = plain.timing, options.gate_db is not None
    period = timing.clip if options.decision_seconds is None else options.decision_seconds * timing.sample_rate
    if not 0 < period <= LONGEST_PERIOD or (period >= timing.clip and not gated):
        return None, []
    repeats = "each overlapping clip repeats all the work, since"
    if len(plain.feeds) > 1:
        return None, [f"{repeats} the model has several front ends"]
    frames = max(round(period / plain.front_end.hop(0)), 1)
    try:
        network = sliding(frames)
    except InputError as error:
        return None, [f"{repeats} {error}"]
    assert network.sliding
    apart = math.ceil(timing.clip / period) * (plain.network.state_bytes + plain.front_end.own_bytes)
    if network.sliding.shared < _LEAST_SHARED and network.state_bytes > apart and not gated:
        return None, [f"{repeats} most layers need the whole clip, and sliding would take more RAM"]
    return frames - frames % network.sliding.stride, []  # rounded down, so that no decision comes later than was asked


def _with_measured_code(network: CompiledNetwork) -> CompiledNetwork:
    """The size of the code as the core's compiler builds it, if that is at hand, in place of the estimate."""
    if network.target not in CORES or missing_tools(network.target):
        return network
    with TemporaryDirectory(prefix="lowasc-") as name:
        folder = Path(name)
        for file, text in network.files.items():
            (folder / file).write_text(text, encoding="utf-8")
        call(folder, *compiler_for(network.target), *FLAGS, "-c", f"{network.prefix}_network.c", "-o", "network.o")
        sizes = call(folder, f"{CORES[network.target].toolchain.prefix}size", "network.o")
    return replace(network, code_bytes=int(sizes.splitlines()[1].split()[0]) - network.constant_bytes)


def _network_share(application: Application) -> dict[str, int]:
    """What the user's limits leave for the network, by the names that the compiler takes."""
    network, options, clips = application.network, application.options, application.overlapping_clips
    others = {
        "ram_bytes": (application.ram_bytes - clips * network.state_bytes, clips, "RAM"),
        "flash_bytes": (application.flash_bytes - network.constant_bytes - network.code_bytes, 1, "flash"),
    }
    shares = {}
    for name, (taken, copies, memory) in others.items():
        if limit := getattr(options, name):
            if limit <= taken:
                raise InputError(f"it needs {taken:,} B of {memory} beside the network, and the limit is {limit:,} B")
            shares[name] = (limit - taken) // copies
    return shares
