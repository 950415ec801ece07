"""The front end in C, against librosa and against the one in Python."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from firmware_export.project.running import run_audio
from firmware_export.run import build
from lowasc.features import FrontEnd, front_end_named
from tests.firmware_export.audio.projects import as_features, noise, passing_project


def features_in_c(front_end, pcm, *, machine="host", piece=256, **options):
    project = passing_project(front_end, **options)
    with build(project.sources, machine, sanitize=True, strict=True) as program:
        return as_features(run_audio(program, project.application, pcm, piece=piece).outputs, front_end)


def librosa_mel(pcm):
    import librosa

    settings = {"sr": 44100, "n_fft": 2048, "win_length": 1764, "hop_length": 882, "window": "hamming", "power": 1}
    return librosa.feature.melspectrogram(y=pcm / 32768, n_mels=40, **settings)[..., : pcm.shape[-1] // 882]


@pytest.mark.parametrize("machine", ["host", "cortex-m4", "cortex-m55"])
def test_a_tone_noise_silence_and_a_constant_match_librosa(require_tools, machine):
    """The constant shows the edges: its first and last frames differ between zeros and reflection."""
    if machine != "host":
        require_tools("arm-none-eabi-gcc", "qemu-system-arm")
    time = np.arange(8820) / 44100
    square = np.where(time * 440 % 1 < 0.5, 32767, -32768)
    signals = [16000 * np.sin(2000 * np.pi * time), noise(8820), 0 * time, 0 * time + 0.2 * 32768, square]
    pcm = np.array(signals).astype(np.int16)
    found = features_in_c(front_end_named("dcase2021", clip_seconds=0.2), pcm, machine=machine)[:, 0, 0]
    expected = librosa_mel(pcm) + 2.0**-52
    # Rounding in a float32 FFT is relative to a frame's largest value.
    assert (abs(np.exp(found) - expected) <= 1e-5 * expected + 1e-6 * expected.max(axis=1, keepdims=True)).all()
    np.testing.assert_allclose(found[1:3], np.log(expected[1:3]), atol=1e-5)


def test_mfcc_and_deltas_match_librosa():
    import librosa

    pcm = noise(1, 17640)
    found = features_in_c(front_end_named("mfcc13", clip_seconds=0.4), pcm)[0, 0, 0]
    mfcc = librosa.feature.mfcc(S=np.log(librosa_mel(pcm[0]) + 2.0**-52), n_mfcc=13)
    deltas = [librosa.feature.delta(mfcc, order=order, mode="nearest") for order in (1, 2)]
    np.testing.assert_allclose(found, np.vstack([mfcc, *deltas]), atol=1e-4)


@st.composite
def front_ends(draw):
    fft_size = draw(st.sampled_from([16, 32, 64, 128, 256, 512, 60, 202, 400]))
    hop, trim = draw(st.integers(fft_size // 4, 2 * fft_size)), draw(st.booleans())
    return FrontEnd(
        kind=draw(st.sampled_from(["logmel", "mfcc"])),
        sample_rate=8000,
        clip_seconds=draw(st.integers(10 * hop if trim else 8, 14 * hop)) / 8000,
        window_length=draw(st.integers(fft_size // 2, fft_size)),
        fft_size=fft_size,
        hop=hop,
        closing_frame=draw(st.booleans()),
        power=draw(st.integers(1, 2)),
        bands=5,
        coefficients=3,
        log_offset=1e-6,
        deltas=draw(st.integers(0, 2)),
        delta_axis=draw(st.sampled_from(["bands", "channels"])),
        delta_edges="trim" if trim else "repeat",
    )


@settings(max_examples=16)
@given(front_ends(), st.sampled_from([1, 7, 256, 100_000]), st.sampled_from([1, 0.3, 0.5, 1.7]))
def test_any_front_end_piece_and_overlap_gives_each_clip_what_python_gives(front_end, piece, step):
    clip = front_end.clip_samples
    period, pcm = max(round(step * clip), 1), noise(1, 3 * clip + 5)
    found = features_in_c(front_end, pcm, piece=piece, decision_seconds=period / 8000, slide=False)[0]
    expected = [front_end.compute(pcm[0, start : start + clip]) for start in range(0, pcm.size - clip + 1, period)]
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize(("fft_size", "kind"), [(32, "logmel"), (64, "mfcc"), (400, "mfcc"), (1024, "logmel")])
def test_helium_at_other_sizes(require_tools, fft_size, kind):
    require_tools("arm-none-eabi-gcc", "qemu-system-arm")
    sizes = {"window_length": fft_size - 1, "fft_size": fft_size, "hop": 75, "bands": 7, "coefficients": 5}
    front_end = FrontEnd(kind=kind, sample_rate=8000, clip_seconds=0.1, deltas=2, **sizes)
    pcm = noise(1, 800)
    found = features_in_c(front_end, pcm, machine="cortex-m55")
    np.testing.assert_allclose(found[0, 0], front_end.compute(pcm[0]), atol=1e-4)


@pytest.mark.parametrize("power", [1, 2])
def test_a_gain_equals_louder_audio(power):
    front_end, pcm = front_end_named(f"board-power={power}", clip_seconds=0.1), noise(1, 1600)
    found = features_in_c(front_end, pcm, gain_db=40)
    np.testing.assert_allclose(found[0, 0], front_end.compute(pcm[0] * (100 / 32768)), atol=1e-4)
