import librosa
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from lowasc.errors import InputError
from lowasc.io.audio import audio_rate, audio_seconds, fit_length, read_audio


def noise(samples, channels=1):
    return np.random.default_rng(0).uniform(-0.5, 0.5, (samples, channels)).astype(np.float32)


FORMATS = [
    *[("WAV", subtype) for subtype in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW")],
    *[(container, "PCM_24") for container in ("WAVEX", "RF64", "FLAC", "AIFF")],
    ("FLAC", "PCM_16"),
    ("OGG", "VORBIS"),
    ("OGG", "OPUS"),
    ("MP3", "MPEG_LAYER_III"),
]


@pytest.mark.parametrize(("container", "subtype"), FORMATS)
@pytest.mark.parametrize("channels", [1, 2])
def test_every_format_decodes_as_libsndfile_does_whole_or_in_part(tmp_path, container, subtype, channels):
    path = tmp_path / f"é clip.{container.lower()}"
    soundfile.write(path, noise(48000, channels), 16000, subtype, format=container)
    expected = soundfile.read(path, dtype="float32", always_2d=True)[0].T
    if subtype == "OPUS":  # decoded at 48 kHz, whose resampling delays it by a fraction of a sample
        whole = read_audio(path, sample_rate=16000, mono=False)
        assert (whole.shape, audio_rate(path)) == (expected.shape, 16000)
        assert whole.std() == pytest.approx(expected.std(), rel=0.1)
        expected = whole
    np.testing.assert_allclose(read_audio(path, sample_rate=16000, mono=False), expected, atol=1e-5)
    for onset in (0.01, 0.5, 1.25, 2.0, 2.7):
        part = read_audio(path, sample_rate=16000, mono=False, onset=onset, offset=onset + 0.25)
        start = round(onset * 16000)
        edge = 200 * (subtype == "OPUS")
        np.testing.assert_allclose(
            part[:, edge : 4000 - edge], expected[:, start + edge : start + 4000 - edge], atol=1e-5
        )
    assert audio_seconds(path) == 3


def test_24_bit_extremes_are_exact(tmp_path):
    values = np.array([-(2**23), -1, 0, 1, 2**23 - 1], np.int32)
    for endian in ("LITTLE", "BIG"):
        soundfile.write(tmp_path / "a.wav", values << 8, 8000, "PCM_24", endian=endian)
        np.testing.assert_array_equal(read_audio(tmp_path / "a.wav", sample_rate=8000)[0], values / 2**23)


@pytest.mark.parametrize(("rate", "channels"), [(48000, 2), (8000, 1), (22050, 6)])
def test_mixing_and_resampling_equal_librosa(tmp_path, rate, channels):
    soundfile.write(tmp_path / "a.wav", noise(rate // 3 + 1, channels), rate, "PCM_24")
    expected = librosa.load(tmp_path / "a.wav", sr=44100)[0]
    np.testing.assert_allclose(read_audio(tmp_path / "a.wav", sample_rate=44100)[0], expected, atol=1e-6)


@given(
    rate=st.sampled_from([8000, 16000, 44100, 48000]),
    samples=st.integers(1, 30000),
    limit=st.integers(1, 8000),
    cut=st.sampled_from(["start", "centre"]),
)
def test_decoding_only_what_is_needed_changes_nothing(tmp_path_factory, rate, samples, limit, cut):
    path = tmp_path_factory.mktemp("audio") / "a.wav"
    soundfile.write(path, noise(samples), rate, "FLOAT")
    whole = read_audio(path, sample_rate=16000)
    expected = fit_length(whole, min(limit, whole.shape[1]), pad="zeros", cut=cut)
    np.testing.assert_allclose(read_audio(path, sample_rate=16000, limit=limit, cut=cut), expected, atol=2e-6)


def test_padding_and_cutting():
    ramp = np.array([[1, 2, 3, 4]])
    assert fit_length(ramp, 6, pad="repeat", cut="start").tolist() == [[1, 2, 3, 4, 1, 2]]
    assert fit_length(ramp, 6, pad="zeros", cut="start").tolist() == [[1, 2, 3, 4, 0, 0]]
    assert fit_length(ramp, 2, pad="zeros", cut="start").tolist() == [[1, 2]]
    assert fit_length(ramp, 2, pad="zeros", cut="centre").tolist() == [[2, 3]]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.mkdir(), "directory"),
        (lambda path: path.touch(), "is empty"),
        (lambda path: path.write_text("not audio at all"), "cannot be decoded"),
        (lambda path: soundfile.write(path, noise(0), 8000), "no samples"),
        (lambda path: soundfile.write(path, np.array([0, np.nan]), 8000, "FLOAT"), "NaN"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, make, cause):
    make(tmp_path / "bad.wav")
    with pytest.raises(InputError, match=f"bad.wav: .*{cause}"):
        read_audio(tmp_path / "bad.wav", sample_rate=8000)


@pytest.mark.parametrize("gains", [(1, -1), (1, -0.6), (1, 1, -1, -1)])
def test_channels_in_opposite_polarity_do_not_cancel(tmp_path, gains):
    sound = noise(8000)
    soundfile.write(tmp_path / "a.wav", sound * gains, 8000, "FLOAT")
    expected = sound.T * np.abs(gains).mean()
    np.testing.assert_allclose(read_audio(tmp_path / "a.wav", sample_rate=8000), expected, atol=1e-6)


@pytest.mark.parametrize(("suffix", "subtype"), [("wav", "FLOAT"), ("wav", "DOUBLE"), ("aiff", "FLOAT")])
@pytest.mark.parametrize("scale", [1, 2**15, 2**23, 2**31])
def test_floats_at_integer_scale_are_brought_to_full_scale_even_where_quiet(tmp_path, suffix, subtype, scale):
    sound = np.concatenate([noise(8000) * 1e-5, noise(8000) * 3])
    sound *= 1 if scale == 1 else 0.6
    soundfile.write(tmp_path / f"a.{suffix}", sound * scale, 8000, subtype)
    np.testing.assert_allclose(read_audio(tmp_path / f"a.{suffix}", sample_rate=8000, offset=1), sound[:8000].T, 1e-6)


def test_floats_at_no_known_scale_are_refused(tmp_path):
    soundfile.write(tmp_path / "a.wav", noise(8000) * 200, 8000, "FLOAT")
    with pytest.raises(InputError, match="where full scale is 1"):
        read_audio(tmp_path / "a.wav", sample_rate=8000)


def test_a_part_outside_the_file_is_refused(tmp_path):
    soundfile.write(tmp_path / "a.wav", noise(8000), 8000)
    with pytest.raises(InputError, match="no samples from 2 s to 3 s; it lasts 1 s"):
        read_audio(tmp_path / "a.wav", sample_rate=8000, onset=2, offset=3)
