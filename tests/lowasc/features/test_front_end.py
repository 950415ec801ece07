import subprocess
import sys

import numpy as np
import pytest
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st

from firmware_export.metadata import InputDescription, Metadata
from lowasc.errors import InputError
from lowasc.features import FrontEnd, Normalisation, describe_input, front_end_named, restore_input
from lowasc.features.names import PRESETS
from tests.lowasc.features.signals import mixture

AWKWARD = {
    "silence": np.zeros(12000),
    "constant": np.ones(12000),
    "clipped": np.clip(100 * np.sin(np.arange(12000) / 20), -1, 1),
    "tone": np.sin(np.arange(12000) * np.pi / 2),
    "click": np.eye(1, 12000, 6000)[0],
    "faint": 1e-30 * mixture(12000),
    "one sample": np.array([0.5]),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [*PRESETS, "logmel-hpss", "lpcc-percussive", "logmel1024-8k"])
def test_awkward_audio_gives_finite_features(name):
    named = front_end_named(name)
    for seconds in (0.25, 0.001 if named.centred and not named.trimmed_frames else named.seconds_of(1)):
        front_end = front_end_named(name, clip_seconds=seconds)
        for waveform in AWKWARD.values():
            features = front_end.compute(waveform)
            assert features.shape == front_end.shape and features.dtype == np.float32 and np.isfinite(features).all()


@pytest.mark.parametrize(
    ("name", "seconds", "shape"),
    [
        ("logmel", 10, (1, 40, 500)),
        ("logmel", 1, (1, 40, 50)),
        ("dcase2022", 1, (1, 40, 51)),
        (" Log-Mel134-22.05kHz", 10, (1, 134, 500)),
        ("logmel-stereo-deltas", 1, (2, 120, 50)),
        ("mfcc13-static-16k:hop=160", 1, (1, 13, 100)),
        ("all-hpss", 10, (2, 103, 500)),
        ("cqt", 10, (1, 84, 431)),
        ("CP-Mobile", 1, (1, 256, 65)),
        ("dsm", 10, (6, 128, 461)),
        ("dsm-mono", 10, (3, 128, 461)),
        ("board:clip-seconds=2,log_offset=1e-4", 1, (1, 40, 100)),
        ({"name": "logmel64", "channels": "stereo", "deltas": 1, "delta_axis": "channels"}, 1, (4, 64, 50)),
        ({"kind": "plp", "channels": ["mono", "harmonic"], "sample_rate": 16000}, 1, (2, 13, 50)),
    ],
)
def test_names(name, seconds, shape):
    front_end = front_end_named(name, clip_seconds=seconds)
    assert front_end.shape == shape
    assert FrontEnd.model_validate_json(front_end.model_dump_json()) == front_end
    assert front_end_named(front_end.model_dump(mode="json")) == front_end


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("logmell", "did you mean 'logmel'"),
        ("", "unknown front end"),
        ("logmel0", "bands"),
        ("logmel-loud", "'loud' is not a modifier"),
        ("logmel:hops=3", "did you mean 'hop'"),
        ("logmel:hop=fast", "hop"),
        ("logmel:sample_rate=fast", "sample_rate"),
        ("logmel:window_length=long", "window_length"),
        ("logmel:coefficients=13", "no effect on logmel"),
        ("logmel:fft_size=512", "exceeds fft_size"),
        ("logmel-16k:high_hz=9000", "half the rate"),
        ("logmel:clip_seconds=80000", "shorter clips"),
        ("dsm:clip_seconds=0.1", "too short"),
        ("cqt-8k", "at most 83 fit"),
        ("rms3", "takes no count"),
        ({"channels": 2}, "unknown channel"),
    ],
)
def test_a_bad_name_says_why(name, cause):
    with pytest.raises(InputError, match=f"features .*: .*{cause}"):
        front_end_named(name)


@given(
    name=st.sampled_from(["logmel", "mfcc", "all", "plp", "lpcc", "zcr"]),
    rate=st.integers(8000, 96000),
    hop=st.integers(50, 5000),
    seconds=st.floats(0.001, 0.3),
    closing=st.booleans(),
)
def test_features_have_the_declared_shape(name, rate, hop, seconds, closing):
    settings = {"name": name, "sample_rate": rate, "hop": hop, "closing_frame": closing}
    front_end = front_end_named(settings, clip_seconds=seconds)
    assert front_end.compute(mixture(3000)).shape == front_end.shape


def test_waveforms_as_people_hold_them():
    front_end, pcm = front_end_named("logmel", clip_seconds=0.1), (mixture(4410) * 2**15).astype(np.int16)
    expected = front_end.compute(pcm / 2**15)
    np.testing.assert_array_equal(front_end.compute(pcm), expected)
    np.testing.assert_array_equal(front_end.compute(np.stack([pcm, pcm])), expected)
    np.testing.assert_array_equal(front_end_named("logmel-stereo", clip_seconds=0.1).compute(pcm), [expected[0]] * 2)
    with pytest.raises(InputError, match=r"not \(4410, 2\)"):
        front_end.compute(np.stack([pcm, pcm], axis=1))


@pytest.mark.parametrize("name", ["logmel", "zcr", "lpc", "cqt"])
def test_nan_is_refused(name):
    with pytest.raises(InputError, match="NaN"):
        front_end_named(name, clip_seconds=0.1).compute(np.array([0, np.nan]))


@pytest.mark.parametrize("name", ["logmel", "cpmobile64", "mfcc", "dsm32"])
def test_a_frequency_response_stands_in_for_convolution(name):
    random, front_end = np.random.default_rng(0), front_end_named(name, clip_seconds=5)
    response = random.standard_normal(300) * np.exp(-np.arange(300) / 15)
    noise = 0.1 * random.standard_normal(front_end.clip_samples)
    change = front_end.compute(scipy.signal.fftconvolve(noise, response)) - front_end.compute(noise)
    assert abs(change.mean(axis=2)).max() > 1
    np.testing.assert_allclose(front_end.frequency_response(response), change.mean(axis=2), atol=0.15)


@pytest.mark.parametrize("name", ["board", "mfcc", "dsm-mono", "cqt", "logmel-stereo"])
def test_a_description_restores_its_front_end(name):
    front_end = front_end_named(name, clip_seconds=0.5)
    normalisation = Normalisation.fit(front_end.compute(mixture())[np.newaxis])
    (stored,) = Metadata.from_bytes(Metadata(("a",), 2, (describe_input(front_end, normalisation),)).to_bytes()).inputs
    assert restore_input(stored) == (front_end, normalisation)
    assert (stored.tables and stored.tables.shape) == (None if name in ("cqt", "logmel-stereo") else front_end.shape)
    with pytest.raises(InputError, match=r"m\.tflite: its front end is not valid: hop"):
        restore_input(InputDescription({"hop": 0}, stored.mean, stored.deviation), source="m.tflite")


def test_no_front_end_imports_a_heavy_library():
    program = (
        "import sys; from lowasc.features import front_end_named\n"
        "for name in 'all-hpss', 'cqt', 'plp', 'lpcc': front_end_named(name, clip_seconds=0.1).compute([0.5])\n"
        "print(*{'librosa', 'numba', 'scipy', 'torch'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout.strip() == b""
