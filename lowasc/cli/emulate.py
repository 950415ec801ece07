"""lowasc emulate"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from firmware_export.targets import MACHINES
from lowasc.cli.printing import JsonFlag, print_json, print_table

if TYPE_CHECKING:
    from lowasc.deploy import Decision, Emulation

app = typer.Typer()

_SHOWN_VALUES = 32
_SHOWN_DECISIONS = 100


@app.command()
def emulate(
    project: Annotated[Path, typer.Argument(help="A folder that `lowasc firmware` wrote.")],
    inputs: Annotated[
        list[Path] | None,
        typer.Option(
            "--input",
            "-i",
            help="An audio file, or a .npy file for each input tensor, with one more leading axis for several "
            "invocations on one state. Default: noise.",
        ),
    ] = None,
    machine: Annotated[
        str | None, typer.Option(help=f"One of {', '.join(MACHINES)}. Default: the project's target.")
    ] = None,
    clock_mhz: Annotated[float, typer.Option(help="The clock at which to judge real time.")] = 80.0,
    flash_model: Annotated[
        str, typer.Option(help="The flash's wait states: stm32l4, prefetch, rp2040, none, or such as wait_states=3.")
    ] = "stm32l4",
    clip_seconds: Annotated[
        float | None, typer.Option(help="The audio that one input stands for, if the project has no front end.")
    ] = None,
    piece: Annotated[int, typer.Option(help="The samples in each push.")] = 256,
    stream: Annotated[bool, typer.Option(help="Give every decision and event on the recording.")] = False,
    cycles: Annotated[bool, typer.Option(help="Price the instructions in cycles.")] = True,
    profile: Annotated[bool, typer.Option(help="Give the costs by layer, which takes another build.")] = True,
    as_json: JsonFlag = False,
) -> None:
    """Build a C project and run it, on this computer or an emulated core, and say what it costs."""
    from lowasc.deploy import emulate

    result = emulate(
        project,
        *inputs or (),
        machine=machine,
        flash_model=flash_model,
        clock_mhz=clock_mhz,
        clip_seconds=clip_seconds,
        piece=piece,
        stream=stream,
        cycles=cycles,
        profile=profile,
    )
    if as_json:  # JSON has no NaN or infinity, which a float network can give
        print_json(json.loads(json.dumps(asdict(result)), parse_constant=lambda _: None))
    else:
        print_emulation(result)


def print_emulation(result: "Emulation") -> None:
    if result.layers and result.instructions:
        rows = [
            (
                layer.name,
                f"{layer.instructions:,}",
                _count(layer.cycles),
                f"{layer.instructions / result.instructions:.1%}",
            )
            for layer in result.layers
        ]
        print_table(("layer", "instructions", "cycles", "share"), rows)
        print()
    for name, value in _facts(result):
        print(f"{name:<16}{value}")
    for note in result.notes:
        print(f"note: {note}")


def _facts(result: "Emulation") -> list[tuple[str, str]]:
    shown = " ".join(f"{value:g}" for value in result.output[:_SHOWN_VALUES])
    facts = [
        ("Ran on", "this computer" if result.machine == "host" else f"an emulated {result.machine}"),
        ("Output", shown + (" ... (--json gives all)" if len(result.output) > _SHOWN_VALUES else "")),
    ]
    if result.invocations > 1:
        facts.append(("Invocations", f"{result.invocations:,} on one state; the costs are those of the first"))
    if len(result.decisions) > _SHOWN_DECISIONS:
        facts.append(("Decisions", f"{len(result.decisions):,}, which --json lists; the surest follows"))
        facts.append(_decision(max(result.decisions, key=lambda decision: max(decision.probabilities.values()))))
    else:
        facts += map(_decision, result.decisions)
    for event in result.events:
        facts.append(
            ("Event", f"{event.label}, {event.start_seconds:.2f} to {event.end_seconds:.2f} s ({event.peak:.1%})")
        )
    if result.label is not None and not result.decisions:
        facts.append(("Decision", result.label))
    if result.instructions is not None:
        push = f"{_count(result.costliest_push_instructions)} instructions"
        if result.costliest_push_cycles is not None:
            push += f", about {result.costliest_push_cycles / result.clock_mhz / 1000:.3g} ms"
        facts += [("Instructions", _count(result.instructions)), ("Costliest push", push)]
    if result.cycles is not None:
        waits = (
            f"{result.wait_cycles:,} of them wait for {result.flash_model} flash" if result.wait_cycles else "no waits"
        )
        facts.append(("Cycles", f"{result.cycles:,} (by a model, not a board; {waits})"))
    if result.load is not None:
        verdict = "yes" if result.real_time else "no"
        facts.append(("Real time", f"{verdict}: {result.load:.1%} load at {result.clock_mhz:g} MHz"))
    memory = result.memory
    parts = f"state {memory.state:,}, static {memory.static:,}, stack {memory.stack:,}, input piece {memory.piece:,}"
    return [*facts, ("RAM", f"{result.ram_bytes:,} B ({parts})"), ("Flash", f"{result.flash_bytes:,} B")]


def _decision(decision: "Decision") -> tuple[str, str]:
    when = "Decision" if decision.seconds is None else f"At {decision.seconds:.5g} s"
    return (
        when,
        "quiet" if decision.label is None else f"{decision.label} ({decision.probabilities[decision.label]:.1%})",
    )


def _count(value: int | None) -> str:
    return "-" if value is None else f"{value:,}"
