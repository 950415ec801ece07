"""Waveforms and files for the front ends' tests."""

import numpy as np
import soundfile


def mixture(samples=44100, seed=0):
    """A tone, a chirp and clicks over noise."""
    time = np.arange(samples)
    signal = 0.02 * np.random.default_rng(seed).standard_normal(samples)
    signal += 0.3 * np.sin(0.14 * time) + 0.1 * np.sin(1e-5 * time**2)
    signal[::5000] += 0.4
    return signal.astype(np.float32)


def write_clips(folder, count, samples=4000):
    paths = [folder / f"{number}.wav" for number in range(count)]
    for number, path in enumerate(paths):
        soundfile.write(path, mixture(samples, seed=number), 16000)
    return paths


def trying_pcm():
    """Three seconds at 16 kHz, int16: silence, noise from one step to far past clipping, tones and a constant."""
    generator, time = np.random.default_rng(0), np.arange(4000)
    swelling = generator.standard_normal(12000) * np.geomspace(0.5, 20_000, 12000)
    squares = [np.where(time % period < period / 2, 1e5, -1e5) for period in (8, 37)]
    tones = [level * np.sin(time * time / 3000) for level in (30, 32767)]
    parts = [0 * time[:2000], swelling, *squares, *tones, 0 * time[:2000] - 32768, generator.normal(0, 1e6, 4000)]
    return np.concatenate([*parts, swelling[::-1]]).round().clip(-32768, 32767).astype(np.int16)
