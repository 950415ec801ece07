"""The constants that project/audio needs for one front end, in the order in which it reads them."""

import numpy as np

from firmware_export.metadata import MelTables, filter_spans

_SMALLEST_FAST_FFT = 32


def has_fast_fft(tables: MelTables) -> bool:
    return tables.fft_size >= _SMALLEST_FAST_FFT and tables.fft_size.bit_count() == 1


def work_floats(tables: MelTables) -> int:
    return tables.fft_size + 2 if has_fast_fft(tables) else 4 * tables.fft_size


def constant_tables(tables: MelTables) -> dict[str, np.ndarray]:
    """Arrays of float32 or uint16, by their names in C."""
    size, spans = tables.fft_size, filter_spans(tables.filters)
    # Moving the window to the frame's start changes only the spectrum's phase.
    window = np.pad(tables.window, (0, size - len(tables.window)))
    constants: dict[str, np.ndarray] = {
        "spans": np.array([(first, len(weights)) for first, weights in spans], np.uint16),
        "weights": np.concatenate([*(weights for _, weights in spans), np.zeros(1, np.float32)]),  # never empty
    }
    if has_fast_fft(tables):
        # The first pass reads four samples from each quarter of the frame in turn.
        quarters = window.reshape(4, -1, 4).swapaxes(0, 1) / 2
        constants |= {"window": quarters, "order": _first_pass_order(size), "twiddles": _twiddles(size)}
    else:
        constants |= {"window": window, "roots": _roots(np.arange(size), size)}
    if tables.dct is not None:
        constants["dct"] = tables.dct
    if tables.deltas:
        constants["delta_taps"] = np.stack(tables.deltas)
    return constants


def _roots(powers: np.ndarray, points: int) -> np.ndarray:
    return np.exp(-2j * np.pi * powers.ravel() / points).astype(np.complex64).view(np.float32)


def _first_pass_order(size: int) -> np.ndarray:
    """Where each 4-point transform goes, in floats: to its index with the bits reversed."""
    bits = (size // 8).bit_length() - 1
    return 8 * np.arange(size // 8, dtype=np.uint16).reshape([2] * bits).T.ravel()


def _twiddles(size: int) -> np.ndarray:
    parts, length = [], 4  # points in each transform so far
    while 4 * length <= size // 2:
        # Two neighbouring points' first, second and third powers lie together, as Helium loads them.
        parts.append(_roots(np.arange(length).reshape(-1, 1, 2) * np.arange(1, 4).reshape(3, 1), 4 * length))
        length *= 4
    if length < size // 2:
        parts.append(_roots(np.arange(length), 2 * length))
    return np.concatenate([*parts, _roots(np.arange(size // 4), size)])
