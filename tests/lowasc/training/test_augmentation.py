import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from lowasc.calibration import fit_temperature
from lowasc.data import Clip
from lowasc.features import Normalisation, front_end_named
from lowasc.training import PRESETS
from lowasc.training.augmentation import Augmenter
from lowasc.training.schedule import PLAIN, Schedule
from lowasc.training.task import Labelled, Task

FRONT_END = front_end_named("logmel-log_offset=1e-9", clip_seconds=0.5)
NOISE = np.random.default_rng(0).normal(size=(4, 22050)) * [[0.01], [0.1], [0.2], [0.05]]
FEATURES = np.stack([FRONT_END.compute(waveform) for waveform in NOISE])


def augment(schedule, features=FEATURES, seed=0, devices="aaaa", frames=None, targets=(0, 1, 2, 3)):
    torch.manual_seed(seed)
    part = Labelled(tuple(Clip("", "", device=device) for device in devices), features, np.array(targets))
    unscaled = Normalisation(np.zeros((1, 40), np.float32), np.ones((1, 40), np.float32))
    task = Task(tuple("wxyz"), FRONT_END, unscaled, part, part, schedule)
    batch, targets, *_ = Augmenter(task, torch.device("cpu"))(np.arange(4), frames)
    return batch.numpy(), targets.numpy()


def test_the_plain_schedule_changes_nothing():
    batch, targets = augment(PLAIN)
    assert np.array_equal(batch, FEATURES)
    assert np.array_equal(targets, np.eye(4))


@given(st.integers(0, 1000), st.sampled_from([Schedule(mixstyle=0.5), PRESETS["student"].schedule]), st.integers(1, 25))
def test_everything_at_once_is_finite_even_on_silence(seed, schedule, frames):
    features = np.concatenate([FEATURES[:2], [FRONT_END.compute(np.zeros(100))] * 2])
    batch, targets = augment(schedule, features, seed, frames=frames)
    assert batch.shape == (4, 1, 40, frames)
    assert np.isfinite(batch).all()
    np.testing.assert_allclose(targets.sum(1), 1, atol=1e-6)


def test_mixup_blends_features_as_it_blends_labels():
    batch, targets = augment(PLAIN.changed({"mixup": 1}))
    assert targets.max() < 1
    np.testing.assert_allclose(batch, np.tensordot(targets, FEATURES, 1), atol=1e-5)


def test_a_roll_keeps_every_frame():
    batch, _ = augment(PLAIN.changed({"roll": 1}))
    assert not np.array_equal(batch, FEATURES)
    assert np.array_equal(np.sort(batch), np.sort(FEATURES))


@given(st.integers(0, 1000), st.integers(0, 24))
def test_a_crop_holds_the_one_loud_frame(seed, loud):
    features = np.full_like(FEATURES, -20)
    features[..., loud] = 5
    batch, _ = augment(PLAIN, features, seed, frames=10)
    assert (batch.max(3) == 5).all()


@given(st.integers(0, 1000))
def test_a_band_shift_interpolates_as_numpy_does(seed):
    bands = np.arange(40, dtype=np.float32)
    ramp = np.broadcast_to(bands[:, None], FEATURES.shape).copy()
    schedule = PLAIN.changed({"band_shift": 0.2})
    shift = augment(schedule, ramp, seed)[0][0, 0, 20, 0] - 20
    expected = np.interp(bands + shift, bands, FEATURES[0, 0, :, 3])
    np.testing.assert_allclose(augment(schedule, seed=seed)[0][0, 0, :, 3], expected, atol=1e-4)


def test_only_a_clip_of_the_same_class_is_added():
    tones = np.full_like(FEATURES, np.log(FRONT_END.log_offset))
    tones[np.arange(4), 0, np.arange(4)] = 0
    schedule = PLAIN.changed({"same_class_share": 1})
    batches = [augment(schedule, tones, seed, targets=(0, 0, 1, 1)) for seed in range(10)]
    heard = np.max([batch[:, 0, :4, 0] for batch, _ in batches], axis=0) > -10
    assert np.array_equal(heard, np.kron(np.eye(2), np.ones((2, 2))))
    assert np.array_equal(batches[0][1], np.eye(4)[[0, 0, 1, 1]])


def test_band_limits_only_weaken_the_outer_bands():
    change = augment(PLAIN.changed({"band_limit_share": 1}))[0] - FEATURES
    assert change.max() < 1e-4
    np.testing.assert_allclose(change[:, :, 4:24], 0, atol=1e-4)
    assert max(change[:, :, 0].min(), change[:, :, -1].min()) < -0.1


def test_a_room_adds_a_decaying_tail_after_a_click():
    click = np.full_like(FEATURES, np.log(FRONT_END.log_offset))
    click[..., 5] = 0
    batch, _ = augment(PLAIN.changed({"reverberation_share": 1}), click)
    np.testing.assert_allclose(batch[..., :6], click[..., :6], atol=1e-3)
    seconds_a_frame = FRONT_END.hop / FRONT_END.sample_rate
    db_a_second = np.diff(batch[:, 0, 0, 6:12]) * 20 / np.log(10) / seconds_a_frame
    np.testing.assert_allclose(np.ptp(db_a_second, axis=1), 0, atol=0.1)
    assert (-60 / db_a_second > 0.3).all()
    assert (-60 / db_a_second < 2.4).all()


def test_contrast_scales_each_band_about_its_mean():
    batch, _ = augment(PLAIN.changed({"contrast": 0.5}))
    np.testing.assert_allclose(batch.mean(3), FEATURES.mean(3), atol=1e-4)
    assert 0.01 < np.abs(np.log(batch.std(3) / FEATURES.std(3))).max() <= 0.5


def test_a_gain_equals_that_of_the_waveform():
    batch, _ = augment(PLAIN.changed({"gain_db": 12}))
    gain = np.exp((batch - FEATURES)[0].mean())
    assert 0.01 < abs(20 * np.log10(gain)) <= 12
    np.testing.assert_allclose(batch[0], FRONT_END.compute(NOISE[0] * gain), atol=1e-3)


def test_masks_zero_whole_bands_and_frames():
    batch, _ = augment(PLAIN.changed({"band_mask": 0.5, "time_mask": 0.5}))
    zero = batch == 0
    assert zero.any()
    assert np.array_equal(zero, zero.all(2, keepdims=True) | zero.all(3, keepdims=True))


def test_mixstyle_moves_band_statistics_and_keeps_the_pattern():
    def pattern(features):
        return (features - features.mean(3, keepdims=True)) / features.std(3, keepdims=True)

    batch, _ = augment(PLAIN.changed({"mixstyle": 1, "mixstyle_alpha": 50}))
    np.testing.assert_allclose(pattern(batch), pattern(FEATURES), atol=1e-3)
    assert FEATURES[0].mean() + 1 < batch[0].mean() < FEATURES[2].mean() - 1


def test_impulse_responses_act_like_convolution_on_the_recorders_clips(tmp_path):
    response = np.array([0.5, 0.3, -0.1, 0.05])
    soundfile.write(tmp_path / "microphone.wav", response, 44100, subtype="FLOAT")
    batch, _ = augment(PLAIN.changed({"impulse_responses": tmp_path, "impulse_share": 1}), devices="abbb")
    difference = (batch[0] - FRONT_END.compute(np.convolve(NOISE[0], response))).mean(2)
    assert np.ptp(difference) < 0.1 < np.ptp(batch[0] - FEATURES[0])
    assert np.array_equal(batch[1:], FEATURES[1:])


@pytest.mark.parametrize("temperature", [0.3, 4, 5000])
def test_calibration_finds_the_temperature(temperature):
    random = np.random.default_rng(0)
    logits = random.normal(size=(4000, 5)) * 2
    targets = np.array([random.choice(5, p=row) for row in softmax(logits, axis=1)])
    assert fit_temperature(logits * temperature, targets) == pytest.approx(temperature, rel=0.06)


def test_a_few_right_answers_do_not_make_a_system_certain():
    logits = np.eye(3)[[0, 1, 2, 0, 1, 2]]
    assert 0.8 < softmax(logits / fit_temperature(logits, logits.argmax(1)), axis=1).max() < 0.95
