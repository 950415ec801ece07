"""Other people's front ends, against the libraries that they come from."""

import librosa
import numpy as np
import pytest
from pymicro_features import MicroFrontend

from lowasc.errors import InputError
from lowasc.features import fit_to_input, front_end_named, name_of
from tests.lowasc.features.signals import trying_pcm


def long_pcm():
    """One wrong bit in a table shows in about one value of 10,000."""
    noise = np.random.default_rng(0).normal(0, 1000, (200, 2400)) * np.random.default_rng(1).random((200, 1)) ** 4
    return np.append(trying_pcm(), noise.astype(np.int16))


def test_microwakeword_equals_its_own_library():
    pcm, original = long_pcm(), MicroFrontend()
    frames = [original.process_samples(piece.tobytes()).features for piece in pcm.reshape(-1, 160)]
    ours = front_end_named("microwakeword", clip_seconds=len(pcm) / 16000).compute(pcm)[0]
    np.testing.assert_array_equal(ours.T, [frame for frame in frames if frame])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("micro_speech", {"window_step": 20}),
        ("micro32:window_length=400,pcan=false", {"window_size": 25, "num_channels": 32, "enable_pcan": False}),
        ("micro-8k", {"sample_rate": 8000, "upper_band_limit": 3750}),
        ("micro64:window_length=640,least_share=1", {"window_size": 40, "num_channels": 64, "min_signal_remaining": 1}),
    ],
)
def test_the_micro_front_end_equals_tensorflows(name, options):
    import tensorflow as tf
    from tensorflow.lite.experimental.microfrontend.python.ops.audio_microfrontend_op import audio_microfrontend

    pcm = long_pcm()
    usual = {"window_size": 30, "window_step": 10, "num_channels": 40, "enable_pcan": True}
    front_end = front_end_named(name, clip_seconds=len(pcm) / options.get("sample_rate", 16000))
    expected = audio_microfrontend(tf.constant(pcm), **usual | options).numpy() / np.float32(25.6)
    np.testing.assert_allclose(front_end.compute(pcm)[0].T, expected, rtol=1e-6)


def test_the_keyword_presets_equal_their_recipes_in_tensorflow():
    import tensorflow as tf

    audio = (trying_pcm()[:16000] / 32768).astype(np.float32)

    def ours(name):
        return front_end_named(name, clip_seconds=1).compute(audio)[0].T

    mel = abs(tf.signal.stft(audio, 480, 320)) @ tf.signal.linear_to_mel_weight_matrix(40, 257, 16000, 20, 4000)
    cepstra = tf.signal.mfccs_from_log_mel_spectrograms(np.log(mel + 1e-6))
    np.testing.assert_allclose(ours("mlperf_kws"), cepstra[:, :10], atol=5e-3)

    powers = tf.raw_ops.AudioSpectrogram(input=audio[:, None], window_size=640, stride=320, magnitude_squared=True)
    cepstra = tf.raw_ops.Mfcc(spectrogram=powers, sample_rate=16000, dct_coefficient_count=10)
    np.testing.assert_allclose(ours("arm_kws"), cepstra[0], atol=5e-3)

    emphasised = librosa.effects.preemphasis(audio, coef=31 / 32, zi=0)
    powers = abs(tf.signal.stft(emphasised * 1, 1024, 512, window_fn=lambda n, dtype: np.hamming(1024))) ** 2 / 1024
    decibels = 10 * np.log10(powers @ tf.signal.linear_to_mel_weight_matrix(40, 513, 16000, 0, 8000) + 1e-30)
    np.testing.assert_allclose(ours("mlperf_sww"), np.clip((decibels + 52) / 64, 0, 1), atol=1e-4)


def test_frames_that_are_not_centred_equal_librosas():
    audio = (trying_pcm()[:9000] / 32768).astype(np.float32)
    mel = librosa.feature.melspectrogram(y=audio, sr=16000, n_fft=400, hop_length=150, n_mels=30, center=False)
    front_end = front_end_named("librosa30-16k:fft_size=400,hop=150,centred=false", clip_seconds=9000 / 16000)
    np.testing.assert_allclose(front_end.compute(audio)[0], librosa.power_to_db(mel), atol=1e-3)


@pytest.mark.parametrize(
    ("name", "shape", "samples"),
    [
        ("micro-wake-word", (1, 3, 40), 800),
        ("micro-speech", (1, 1960), 16000),
        ("MLPerf-KWS", (1, 49, 10, 1), 16000),
        ("mlperf_sww", (1, 30, 1, 40), 15872),
        ("arm_kws", (1, 490), 16000),
    ],
)
def test_each_preset_fits_its_models_input(name, shape, samples):
    front_end = fit_to_input(name, shape).front_end
    assert front_end.clip_samples == samples and front_end_named(name_of(front_end)) == front_end


@pytest.mark.parametrize("name", ["micro-deltas", "micro:fft_size=600", "micro:window=hann", "cqt:centred=false"])
def test_settings_that_cannot_apply_are_refused(name):
    with pytest.raises(InputError, match=r"micro|centred"):
        front_end_named(name)
