"""Time the front ends beside librosa, and write reports/benchmark_features.md."""

import itertools
import multiprocessing
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import librosa
import numpy as np
import soundfile
from reporting import PUBLIC_DATA, best_time, hardware, markdown_table, write_report
from threadpoolctl import threadpool_limits

from lowasc.features import extract, front_end_named
from lowasc.features.separation import separate
from lowasc.io.audio import read_audio
from lowasc.io.workers import worker_count

RATE = 44100
STFT = {"sr": RATE, "n_fft": 2048, "win_length": 1764, "hop_length": 882, "window": "hamming"}
# description, suffix, subtype, sample rate, channels, seconds, clips, mel bands
FILE_SETS = [
    ("24-bit WAV, as TAU 2022", "wav", "PCM_24", RATE, 1, 1, 1000, 40),
    ("24-bit WAV, as TAU 2020", "wav", "PCM_24", RATE, 1, 10, 200, 40),
    ("24-bit WAV, as TAU 2020", "wav", "PCM_24", RATE, 1, 10, 100, 256),
    ("16-bit WAV", "wav", "PCM_16", RATE, 1, 1, 1000, 40),
    ("16-bit WAV", "wav", "PCM_16", RATE, 1, 10, 200, 40),
    ("24-bit stereo WAV at 48 kHz, as TAU 2019", "wav", "PCM_24", 48000, 2, 10, 60, 40),
    ("16-bit FLAC", "flac", "PCM_16", RATE, 1, 10, 60, 40),
    ("Ogg Vorbis", "ogg", "VORBIS", RATE, 1, 10, 60, 40),
]


def scene(seconds: int, rate: int = RATE, channels: int = 1) -> np.ndarray:
    """The start of a real ten-second TAU recording, (samples, channels)."""
    path = next(p for p in sorted((PUBLIC_DATA / "tau-clips").rglob("*.wav")) if soundfile.info(p).duration >= 10)
    return read_audio(path, sample_rate=rate, mono=channels == 1, limit=seconds * rate).T


def librosa_log_mel(signal: np.ndarray, bands: int = 40) -> np.ndarray:
    return np.log(librosa.feature.melspectrogram(y=signal, power=1, n_mels=bands, **STFT) + 2.0**-52)


def librosa_file(path: Path, bands: int) -> np.ndarray:
    return librosa_log_mel(librosa.load(path, sr=RATE)[0], bands)


def librosa_mfcc(energies: np.ndarray) -> np.ndarray:
    mfcc = librosa.feature.mfcc(S=energies[:, :-1])
    return np.vstack([mfcc, *(librosa.feature.delta(mfcc, order=order, mode="nearest") for order in (1, 2))])


def librosa_all(signal: np.ndarray) -> np.ndarray:
    energies, framing = librosa_log_mel(signal), {"frame_length": 1764, "hop_length": 882}
    scalars = [
        librosa.feature.zero_crossing_rate(signal, **framing),
        librosa.feature.rms(y=signal, **framing),
        librosa.feature.spectral_centroid(y=signal, **STFT),
    ]
    return np.vstack([energies[:, :-1], librosa_mfcc(energies), np.vstack(scalars)[:, :-1]])


def librosa_lpc(signal: np.ndarray) -> np.ndarray:
    frames = librosa.util.frame(np.pad(signal, 882), frame_length=1764, hop_length=882, axis=0)[:-1]
    window = librosa.filters.get_window("hamming", 1764)
    return np.stack([librosa.lpc(frame * window, order=20)[1:] for frame in frames], axis=1)


PEERS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "logmel": librosa_log_mel,
    "mfcc": lambda signal: librosa_mfcc(librosa_log_mel(signal)),
    "all": librosa_all,
    "cqt": lambda signal: np.log(abs(librosa.cqt(signal, sr=RATE, hop_length=1024)) + 1e-6),
    "lpc": librosa_lpc,
}


def timings(theirs: Callable[[], object], ours: Callable[[], object], repeats: int = 3) -> list[str]:
    """Both are run in turns, so that a slow spell of the machine falls on both."""
    peer, own = np.min([[best_time(theirs, 1), best_time(ours, 1)] for _ in range(repeats)], axis=0)
    return [f"{peer * 1e3:,.1f}", f"{own * 1e3:,.1f}", f"{peer / own:.1f}x"]


def from_files(folder: Path) -> Iterator[list[object]]:
    caches = (folder / f"cache{number}" for number in itertools.count())

    def cold(paths: list[Path], bands: int, seconds: int) -> np.ndarray:
        os.environ["LOWASC_CACHE"] = str(next(caches))
        return extract(front_end_named(f"logmel{bands}", clip_seconds=seconds), paths)[0][0]

    with multiprocessing.Pool(worker_count(), initializer=threadpool_limits, initargs=(1,)) as pool:
        for description, suffix, subtype, rate, channels, seconds, clips, bands in FILE_SETS:
            paths = [folder / f"{number}.{suffix}" for number in range(clips)]
            soundfile.write(paths[0], scene(seconds, rate, channels), rate, subtype)
            for path in paths[1:]:
                path.write_bytes(paths[0].read_bytes())
            os.sync()
            expected = pool.map(partial(librosa_file, bands=bands), paths[:16], chunksize=1)[0]
            difference = abs(cold(paths[:1], bands, seconds) - expected[:, :-1]).max()
            theirs = partial(pool.map, partial(librosa_file, bands=bands), paths)
            times = timings(theirs, partial(cold, paths, bands, seconds))
            yield [description, f"{clips:,} x {seconds} s", bands, *times, f"{difference:.0e}"]


def from_waveforms() -> Iterator[list[object]]:
    for seconds in (1, 10):
        signal = scene(seconds)[:, 0]
        difference = abs(np.array(librosa.effects.hpss(signal)) - separate(signal)).max() / abs(signal).max()
        times = timings(partial(librosa.effects.hpss, signal), partial(separate, signal))
        yield ["harmonic and percussive waveforms", f"{seconds} s", *times, f"{difference:.0e}"]
    for (name, peer), seconds in itertools.product(PEERS.items(), (1, 10)):
        signal, front_end = scene(seconds)[:, 0], front_end_named(name, clip_seconds=seconds)
        ours = front_end.compute(signal)[0]
        expected = peer(signal)[:, : ours.shape[1]]
        difference = (abs(ours - expected).max(axis=1) / abs(expected).max(axis=1)).max()
        times = timings(partial(peer, signal), partial(front_end.compute, signal), repeats=5)
        yield [f"`{name}`", f"{seconds} s", *times, f"{difference:.0e}"]


def main() -> None:
    warnings.filterwarnings("ignore", "n_fft=")  # librosa's lowest octaves are longer than a 1 s clip
    columns = ["librosa, ms", "lowasc, ms", "Ratio", "Largest difference"]
    with tempfile.TemporaryDirectory() as folder:
        files = markdown_table(["Files", "Clips", "Bands", *columns], from_files(Path(folder)))
    with threadpool_limits(1):
        waveforms = markdown_table(["Job", "Clip", *columns], from_waveforms())
    write_report(
        "benchmark_features",
        f"""
# Front ends beside librosa

Made by `python scripts/benchmark_features.py` on {hardware()}, with librosa {librosa.__version__} and
NumPy {np.__version__}. Each time is the best of three or more, taken in turns with the other side's.
The audio is one real TAU recording, saved in each format.

## Files to log-mel, with an empty feature cache

The target is 2x. librosa runs `load` and `melspectrogram` in {worker_count()} processes that have already started and
warmed up, and stores nothing. lowasc runs `extract` on as many cores, which includes starting its workers, writing its
cache and syncing it to disk. The audio files are in the operating system's page cache.
The difference is in log-mel units.

{files}

Both sides decode with libsndfile and resample with soxr, so the ratio falls as those take more of the time.

## One waveform, on one core

The target for harmonic-percussive separation is 8x `librosa.effects.hpss`. Its difference is a share of the
waveform's peak; the others' is a share of each feature's largest value.

{waveforms}
""",
    )


if __name__ == "__main__":
    main()
