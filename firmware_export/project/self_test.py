"""A project's self-test, whose golden vectors come from running the portable kernels on this computer."""

from dataclasses import dataclass, replace

import numpy as np

from firmware_export.compiler import Port
from firmware_export.project.application import Application
from firmware_export.project.running import run_audio
from firmware_export.run import build
from firmware_export.run.network import run_built_network

_TRIALS = 2  # loud noise, then noise at a quarter of its size
_MOST_WARM_UPS, _WARM_UP_MACS = 64, 20_000_000  # of the invocations that fill a model's own state
_MULTIPLIER = 2654435761
_MOST_VALUES = 128  # of an output, spread evenly over it
_UNCHECKED = 3e38
# As parts of an output's largest magnitude. Processors round floats differently, and after a front end that can
# move some quantised inputs by a step.
_FLOAT_TOLERANCE, _AUDIO_TOLERANCE = 1e-3, 0.03


@dataclass(frozen=True)
class _Golden:
    values: np.ndarray  # (trials, count)
    stride: int
    tolerance: float

    @property
    def count(self) -> int:
        return self.values.shape[1]


def self_test_source(application: Application, sources: dict[str, str], *, exact: bool) -> str:
    """`exact` says that the network computes in integers alone, so that every processor gives the same bytes."""
    network = replace(application.network, outputs=application.network.outputs + application.probes)
    heard_output = len(application.network.outputs) if application.probes else 0
    warm_up = application.early_invocations
    if application.has_own_state:
        warm_up = min(_MOST_WARM_UPS, _WARM_UP_MACS // (network.macs + 1)) // 2 * 2
    with build(sources) as program:
        inputs = [trial_inputs(port, warm_up + _TRIALS) for port in network.inputs]
        outputs = [cases[warm_up:] for cases in run_built_network(program, network, inputs).outputs]
        tolerance = 0 if exact else _FLOAT_TOLERANCE
        goldens = [_golden(port, cases, tolerance) for port, cases in zip(network.outputs, outputs, strict=True)]
        if application.takes_audio:
            pcm, port = trial_audio(application.timing.first), network.outputs[heard_output]
            heard = run_audio(program, application, pcm, watched=(heard_output, port)).outputs
            goldens.append(_golden(port, heard, _AUDIO_TOLERANCE))
    scalings = [
        f"* {_scaling(p)[0]:g}f" if p.dtype.kind == "f" else "* {} + {}".format(*_scaling(p)) for p in network.inputs
    ]
    constants = {"warm_up": warm_up, "trials": warm_up + _TRIALS, "multiplier": _MULTIPLIER, "unchecked": _UNCHECKED}
    return application.render(
        "self_test.c",
        goldens=goldens,
        outputs=network.outputs,
        heard_output=heard_output,
        scalings=scalings,
        **constants,
    )


def trial_inputs(port: Port, trials: int = _TRIALS) -> np.ndarray:
    """The tensors that the self-test computes for an input: (trials, *its shape)."""
    factor, offset = _scaling(port)
    noise = _noise(port.size * trials).reshape(-1, trials).T
    pushed = np.trunc(noise / (1 + 3 * (np.arange(trials) % 2))[:, None]) * factor + offset
    cases = np.empty((trials, port.size), port.dtype)
    cases[:, port.split(np.arange(port.size).reshape(port.shape)).ravel().astype(int)] = pushed
    return cases.reshape(trials, *port.shape)


def _scaling(port: Port) -> tuple[float, int]:
    """The factor and offset that take noise to a range that suits the input's type."""
    by_type = {"float32": (1 / 64, 0), "int16": (256, 0), "uint8": (1, 128), "bool": (0, 1)}
    return by_type.get(port.dtype.name, (1, 0))


def _noise(count: int) -> np.ndarray:
    bits = np.arange(1, count + 1, dtype=np.uint32) * np.uint32(_MULTIPLIER)
    return ((bits ^ bits >> 15) * np.uint32(_MULTIPLIER) >> 24).astype(np.int32) - 128


def trial_audio(samples: int) -> np.ndarray:
    return (_noise(samples) * 4 + np.arange(samples) % 64 * 64 - 2016).astype(np.int16)[None]


def _golden(port: Port, cases: np.ndarray, tolerance: float) -> _Golden:
    stride = -(-port.size // _MOST_VALUES)
    values = cases.reshape(len(cases), -1)[:, ::stride].astype(np.float32)
    finite = np.isfinite(values)
    allowed = tolerance * float(np.abs(values[finite] - port.zero_point).max(initial=0))
    if tolerance and port.scale is not None:
        allowed += 2
    return _Golden(np.where(finite, values, np.float32(_UNCHECKED)), stride, allowed)
