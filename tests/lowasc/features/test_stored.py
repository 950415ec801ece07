"""Features that arrive as .npy files, windows of long clips, and front ends fitted to rates and shapes."""

import librosa
import numpy as np
import pytest
import soundfile

from lowasc.errors import InputError
from lowasc.features import extract, fit_to_input, front_end_named, name_of
from lowasc.features.extraction import Excerpt
from lowasc.inference import predict


def noise(samples):
    fading = np.geomspace(0.3, 1e-6, samples)
    return (np.random.default_rng(0).standard_normal(samples) * fading).astype(np.float32)


@pytest.mark.parametrize(
    ("name", "peer"),
    [
        ("librosa-16k", lambda y: librosa.power_to_db(librosa.feature.melspectrogram(y=y, sr=16000))),
        (
            "librosa64-16k:fft_size=400,hop=160,log_reference=peak",
            lambda y: librosa.power_to_db(
                librosa.feature.melspectrogram(y=y, sr=16000, n_fft=400, hop_length=160, n_mels=64), ref=np.max
            ),
        ),
        ("librosa-16k:kind=mfcc,coefficients=13", lambda y: librosa.feature.mfcc(y=y, sr=16000, n_mfcc=13)),
        (
            "librosa-16k:top_db=none,log=log2,log_guard=add",
            lambda y: np.log2(librosa.feature.melspectrogram(y=y, sr=16000) + 1e-10),
        ),
    ],
)
def test_an_array_from_librosa_stands_for_its_audio(tmp_path, name, peer):
    soundfile.write(tmp_path / "a.wav", noise(16000), 16000, "FLOAT")
    np.save(tmp_path / "a.npy", peer(noise(16000)))
    heard, stored = extract(front_end_named(name, clip_seconds=1), [tmp_path / "a.wav", tmp_path / "a.npy"])[:]
    np.testing.assert_array_equal(stored[0], np.load(tmp_path / "a.npy"))
    np.testing.assert_allclose(heard, stored, atol=2e-3)


@pytest.mark.parametrize("closing", [0, 1])
def test_windows_cover_all_of_an_array(tmp_path, closing):
    path, ramp = tmp_path / "a.npy", np.tile(np.arange(370.0 + closing), (40, 1))
    np.save(path, np.asfortranarray(ramp))
    front_end = front_end_named(f"logmel:closing_frame={closing}", clip_seconds=3)
    assert front_end.duration(path) == pytest.approx(7.4)
    features = extract(front_end, [Excerpt(str(path), onset, onset + 3) for onset in (0, 3, 4.4)])
    for window, first in zip(features[:3], (0, 150, 220), strict=True):
        np.testing.assert_array_equal(window[0], ramp[:, first : first + 150 + closing])


def test_a_short_array_is_padded_as_audio_is(tmp_path):
    np.save(tmp_path / "a.npy", np.tile(np.arange(30), (40, 1)))
    assert front_end_named("logmel", clip_seconds=1).features_of(tmp_path / "a.npy")[0, 0, 29:32].tolist() == [29, 0, 1]
    silent = front_end_named("board:pad=zeros", clip_seconds=1).features_of(tmp_path / "a.npy")[0, :, 30:]
    np.testing.assert_allclose(silent, np.log(1e-5), rtol=1e-6)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((64, 50)), r"has shape \(64, 50\).*\(40, frames\); say with --features"),
        (np.zeros((50, 40)), "axes in that order"),
        (np.zeros((2, 40, 50)), r"has shape \(2, 40, 50\)"),
        (np.zeros(16000), r"has shape \(16000,\)"),
        (np.zeros((40, 0)), r"has shape \(40, 0\)"),
        (np.zeros((40, 50), complex), "real numbers"),
        (np.where(np.arange(2000).reshape(40, 50) == 107, np.nan, 0), "NaN in band 2 of frame 7"),
        (np.full((40, 50), -np.inf), "-inf in band 0"),
    ],
)
def test_a_bad_array_is_named(tmp_path, array, message):
    np.save(tmp_path / "bad.npy", array)
    with pytest.raises(InputError, match=f"bad.npy: .*{message}"):
        extract(front_end_named("logmel", clip_seconds=1), [tmp_path / "bad.npy"])


def test_a_preset_follows_slower_data_unless_its_name_has_a_rate():
    assert front_end_named("logmel", data_rate=8000) == front_end_named("logmel-8k")
    assert front_end_named("board", data_rate=48000) == front_end_named("board")
    assert front_end_named("logmel-32k", data_rate=8000).sample_rate == 32000
    sized = front_end_named("logmel:window_length=4410,hop=441,high_hz=16000", data_rate=16000)
    assert (sized.window_length, sized.hop, sized.fft_size, sized.top_hz) == (1600, 160, 2048, 8000)
    assert [front_end_named(name, data_rate=8000).shape[1] for name in ("cqt", "micro", "plp")] == [83, 40, 13]


@pytest.mark.parametrize(
    "name",
    [
        "board",
        "logmel64-8k:pad=zeros,window_length=256",
        "mfcc13-16k:channels=left+right",
        "librosa:top_db=none",
        "cqt",
        "dsm:clip_seconds=3",
    ],
)
def test_a_front_end_spells_its_own_name(name):
    assert len(name_of(front_end_named(name))) <= len(f"{name},clip_seconds=10")
    assert front_end_named(name_of(front_end_named(name)), clip_seconds=1) == front_end_named(name)


@pytest.mark.parametrize(
    ("name", "shape", "filled", "time_axis", "order"),
    [
        ("logmel", (1, 40, 500, 1), None, 2, "btc"),
        ("logmel", (1, 1, 98, 40), None, 2, "tbc"),
        ("logmel", (1, 1, 40), None, 1, "tbc"),
        ("logmel", (1, 1960), None, None, "tbc"),
        ("logmel", (40, None, 1), (40, 100, 1), 1, "btc"),
        ("logmel-stereo", (2, 40, 101), None, 2, "cbt"),
        ("rms", (1, 77), None, 1, "tbc"),
    ],
)
def test_a_front_end_is_fitted_to_an_input(name, shape, filled, time_axis, order):
    fitted = fit_to_input(name, shape, clip_seconds=2)
    assert (fitted.shape, fitted.time_axis, fitted.order) == (filled or shape, time_axis, order)
    assert fitted.arrange(np.zeros((3, *fitted.front_end.shape))).shape == (3, *fitted.shape)


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("logmel", (1, 40, 40), "give --time-axis"),
        ("logmel", (1, 64, 100), "does not fit"),
        ("logmel:clip_seconds=1", (1, 40, 60), "has 60 frames"),
    ],
)
def test_an_input_that_does_not_fit_is_refused(name, shape, message):
    with pytest.raises(InputError, match=message):
        fit_to_input(name, shape)


def test_arrays_train_export_predict_and_fuse_as_their_audio_does(tiny_scenes, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    name, clips = "librosa16-8k:fft_size=256,hop=250,top_db=none", sorted((tiny_scenes / "audio").glob("*.wav"))
    for clip in clips:
        (folder := tmp_path / "arrays" / clip.name.split("-")[0]).mkdir(parents=True, exist_ok=True)
        np.save(folder / clip.stem, front_end_named(name, clip_seconds=1).features_of(clip)[0])
    array = next(tmp_path.glob(f"arrays/*/{clips[0].stem}.npy"))
    for command in (
        ("train", "arrays", "--features", name, "--model", "gmm:components=1", "-o", "one"),
        ("train", "arrays", "--features", name, "--model", "baseline", "--epochs", "1", "-o", "two"),
        ("fuse", "one", "two", "-o", "both"),
        ("export", "one", "-o", "one.tflite"),
    ):
        outcome = cli(*command)
        assert outcome.status == 0, outcome.stderr
    for model in ("both", "one.tflite"):
        from_array, from_audio = (predict(model, source).probabilities for source in (array, clips[0]))
        np.testing.assert_allclose(from_array, from_audio, atol=1e-5)
