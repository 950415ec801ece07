"""The C between a board's microphone and the model's PCM."""

import numpy as np
import pytest

from firmware_export.errors import InputError
from firmware_export.project.audio.microphone import Microphone, microphone_sources
from firmware_export.run import Workload, build, missing_tools

ENCODINGS = {  # from 24-bit samples, with rubbish in the bits that hold none
    "s16": lambda x: (x >> 8).astype("<i2"),
    "s24": lambda x: x.astype("<i4")[..., None].view(np.uint8)[..., :3],
    "s24in32": lambda x: (x & 0xFFFFFF | 0x5A000000).astype("<i4"),
    "s32": lambda x: (x << 8 | 0xA5).astype("<i4"),
    "u12": lambda x: ((x >> 12) + 2048 | 0x8000).astype("<u2"),
}


def converted(text, signals, *, piece=37, machine="host"):
    """(cases, samples at 16 kHz) from signals (cases, frames) whose full scale is 1. Other channels hold noise."""
    microphone, (cases, frames) = Microphone.from_text(text), signals.shape
    channels = np.random.default_rng(0).integers(-(2**23), 2**23, (cases, frames, microphone.channels))
    channels[..., microphone.channel] = np.rint(signals * 2**23).clip(-(2**23), 2**23 - 1)
    records = np.ascontiguousarray(ENCODINGS[microphone.format](channels)).reshape(cases, -1).view(np.uint8)
    body = f"""
    int16_t *pcm = (int16_t *)output, piece[M_MICROPHONE_PCM({piece})];
    m_microphone_init(state);
    for (size_t done = 0; done < {frames}; done += {piece}) {{
        const m_microphone_word *words = (const m_microphone_word *)input + done * M_MICROPHONE_WORDS;
        size_t count = m_microphone_convert(state, words, {frames} - done < {piece} ? {frames} - done : {piece}, piece);
        for (size_t index = 0; index < count; index++) *pcm++ = piece[index];
    }}"""
    length = -(-frames * 16000 // (microphone.rate or 16000))
    with build(microphone_sources("m", microphone, 16000), machine, sanitize=True, strict=True) as program:
        output, _ = program.run(Workload("m_microphone.h", "m_microphone", body, 0, 0, 2 * length), records)
    return output.view(np.int16) / 32768


def tone(hz, rate, seconds=0.5):
    return np.sin(2 * np.pi * hz * np.arange(round(rate * seconds)) / rate)


def level_and_rest(signal, hz):
    """The amplitude of a tone in the second half of 16 kHz audio, and the RMS of all else."""
    times = 2 * np.pi * hz * np.arange(len(signal) // 2) / 16000
    fit, rest, *_ = np.linalg.lstsq(np.stack([np.sin(times), np.cos(times)], 1), signal[-len(times) :])
    return np.hypot(*fit), np.sqrt(rest[0] / len(times))


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_one_channel_of_any_format_loses_its_dc(encoding):
    pcm = converted(f"format={encoding},channels=3,channel=1", np.array([0.4 * tone(440, 16000) + 0.3]))[0]
    level, rest = level_and_rest(pcm, 440)
    assert level == pytest.approx(0.4, rel=0.002) and rest < 3e-4 and abs(pcm).max() < 0.41


def test_a_boost_keeps_the_low_bits_and_clips_loud_sounds():
    quiet, loud = converted("format=s32,boost=8", np.array([1e-5 * tone(440, 16000) - 0.05, tone(440, 16000)]))
    level, rest = level_and_rest(quiet, 440)
    assert level == pytest.approx(256e-5, rel=0.01) and rest < 3e-5
    assert np.mean(np.sign(loud) == np.sign(tone(440, 16000))) > 0.98 and loud.min() == -1


@pytest.mark.parametrize("rate", [48000, 44100, 32000, 24000, 16667, 15625, 8000])
def test_resampling_keeps_the_band_and_stops_what_would_fold_into_it(rate):
    kept = [100, 1000, 0.42 * min(rate, 16000)]
    stopped = [hz for hz in (8600, 11000, 20000) if hz < rate / 2]
    full_scale = np.sign(tone(3000, rate))  # must not overflow, which the sanitizer would report
    outputs = converted(
        f"rate={rate},format=s32", np.array([*(0.9 * tone(hz, rate) for hz in kept + stopped), full_scale])
    )
    for hz, pcm in zip(kept, outputs, strict=False):
        level, rest = level_and_rest(pcm, hz)
        assert level == pytest.approx(0.9, rel=0.004) and rest < 0.9e-3
    assert all(abs(pcm[4000:]).max() < 0.9e-3 for pcm in outputs[len(kept) : -1])


def test_the_size_of_the_buffers_changes_nothing():
    signal = np.random.default_rng(0).uniform(-1, 1, (1, 3000))
    np.testing.assert_array_equal(*(converted("rate=44100", signal, piece=piece) for piece in (1, 1000)))


@pytest.mark.parametrize("rate", [48000, 44100])
def test_the_dsp_instructions_change_nothing(require_tools, rate):
    require_tools(*missing_tools("cortex-m4"))
    signal = np.random.default_rng(0).uniform(-1, 1, (1, 3000))
    np.testing.assert_array_equal(*(converted(f"rate={rate}", signal, machine=on) for on in ("host", "cortex-m4")))


@pytest.mark.parametrize("text", ["48000", "rate=48k", "format=f32", "channel=1", "boost=9", "rate=5", "", "rate=²"])
def test_bad_settings_are_named(text):
    with pytest.raises(InputError, match="microphone"):
        Microphone.from_text(text)
