"""Projects that listen without end: sliding decisions, models with state of their own, and the level gate."""

import numpy as np
import pytest

from firmware_export.errors import InputError
from firmware_export.graph import read_graph
from firmware_export.metadata import Metadata
from firmware_export.project.files import make_project
from firmware_export.project.running import run_audio
from firmware_export.run import build
from lowasc.features import Normalisation, describe_input, front_end_named
from tests.firmware_export.audio.projects import noise
from tests.firmware_export.graphs import Model, run_litert
from tests.firmware_export.test_project import c_files, self_test_report

HOP, RATE = 320, 16_000


def features_of(pcm):
    """(frames, bands) of a whole recording."""
    return front_end_named("board8", clip_seconds=len(pcm) / RATE).compute(pcm)[0].T


def project_of(model, frames, time_axis=1, **options):
    unit = np.ones((1, 8), np.float32)
    description = describe_input(
        front_end_named("board8", clip_seconds=frames * HOP / RATE), Normalisation(0 * unit, unit)
    )
    return make_project(read_graph(model.to_bytes()), Metadata(("a", "b", "c"), time_axis, (description,)), **options)


def classifier(dtype="float32", padding="VALID"):
    """Of 40 frames, with a stride of 4."""
    model = Model(seed=3, dtype=dtype)
    x = model.conv(model.input((1, 40, 8, 1)), 4, stride=(2, 2), padding=padding, activation="RELU")
    x = model.conv(model.pool(x, "MAX", (2, 1)), 4, padding=padding)
    return model.output(model.dense(model.reduce("MEAN", x, [1]), 3, flatten=True))


def swelling(seconds, seed=0):
    samples = round(seconds * RATE)
    return (noise(samples, seed=seed) * (0.55 + 0.5 * np.sin(np.arange(samples) / 900))).astype(np.int16)


def decide(project, pcm, *pieces):
    with build(project.sources, sanitize=True, strict=True) as program:
        runs = [run_audio(program, project.application, pcm[None], piece=piece) for piece in pieces or (256,)]
    assert all(np.array_equal(run.probabilities, runs[0].probabilities) for run in runs)
    return runs[0]


@pytest.mark.parametrize(("seconds", "frames"), [(0.25, 12), (0.04, 2)])
def test_sliding_decisions_are_those_of_each_window_of_the_recording_s_frames(seconds, frames):
    model, pcm = classifier(), swelling(2)
    project = project_of(model, 40, decision_seconds=seconds, self_test=False)
    timing, features = project.application.timing, features_of(pcm)
    assert (timing.period, timing.overlapping_clips) == (frames * HOP, 1)
    found = decide(project, pcm, 1000, 7).outputs[0]
    windows = np.stack([features[start : start + 40] for start in range(0, len(features) - 41, frames)])
    expected = run_litert(model.to_bytes(), [windows.reshape(-1, 1, 40, 8, 1)])[0][:, 0]
    assert len(found) - len(expected) in (0, 1, 2)
    np.testing.assert_allclose(found[: len(expected)], expected, atol=2e-3)


def test_a_sliding_project_passes_its_self_test_in_the_ram_that_it_states():
    project = project_of(classifier("int8", "SAME"), 40, decision_seconds=0.16, gate_db=-60)
    assert self_test_report(c_files(project), "host")[:2].tolist() == [10, 0]
    with build(project.sources) as program:
        state = run_audio(program, project.application, swelling(1.5)[None]).costs.memory.state
    assert state < project.application.ram_bytes < 1.2 * state + 1200


def test_the_gate_rests_the_network_in_quiet_and_later_decisions_keep_their_times():
    hum = (30 * np.sin(np.arange(3 * RATE) * np.pi / 8)).astype(np.int16)  # -61 dB; each frame is like the last
    pcm = np.concatenate([swelling(1), hum, swelling(1.5, seed=1)[123:]])
    options = {"decision_seconds": 0.24, "self_test": False}
    project = project_of(classifier(), 40, gate_db=-55, **options)
    gated, timing = decide(project, pcm, 256, 9001), project.application.timing
    ends = timing.first + timing.period * np.arange(gated.labels.size)
    quiet = (ends >= RATE + timing.quiet) & (ends <= 4 * RATE)
    assert quiet.sum() > 5
    np.testing.assert_array_equal(gated.labels[0] < 0, quiet)
    expected = decide(project_of(classifier(), 40, **options), pcm).probabilities[0] * ~quiet[:, None]
    np.testing.assert_allclose(gated.probabilities[0], expected, atol=1e-3)


def recurrent():
    """Takes three frames and its last state."""
    model = Model(seed=4, dtype="float32")
    frames, before = model.input((1, 3, 8)), model.input((1, 5))
    state = model.unary(
        "TANH", model.binary("ADD", model.dense(frames, 5, flatten=True, gain=0.1), model.dense(before, 5))
    )
    return model.output(state, model.dense(state, 3))


def test_a_model_with_state_hears_one_stream_a_few_frames_an_invocation():
    model, pcm = recurrent(), swelling(1)
    project = project_of(model, 3, loops=[(0, 1)])
    found, state = decide(project, pcm, 256, 5000).outputs[0], np.zeros((1, 1, 5), np.float32)
    assert len(found) == 16
    for output, frames in zip(found, features_of(pcm)[:48].reshape(16, 1, 1, 3, 8), strict=True):
        state, expected = run_litert(model.to_bytes(), [frames, state])
        np.testing.assert_allclose(output, expected.ravel(), atol=2e-3)
    assert self_test_report(c_files(project), "host")[:2].tolist() == [10, 0]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: project_of(recurrent(), 3, loops=[(0, 1)], decision_seconds=1), "at its own pace"),
        (lambda: project_of(classifier(), 40, gate_db=-50, slide=False), "gate needs a network that slides"),
        (lambda: project_of(classifier(), 40, gate_db=3), "below 0"),
        (lambda: project_of(classifier(), 40, ram_bytes=2000), "RAM beside the network"),
    ],
)
def test_what_cannot_be_had_is_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()
