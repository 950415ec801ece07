"""The constants of spectrum.h and any_spectrum.h, in the order in which those read them."""

import numpy as np

_SMALLEST_FAST_FFT = 32


def is_fast(size: int) -> bool:
    return size >= _SMALLEST_FAST_FFT and size.bit_count() == 1


def work_size(size: int) -> int:
    return size + 2 if is_fast(size) else 2 * size + 4


def arranged_window(window: np.ndarray, size: int) -> np.ndarray:
    """Moving the window to the frame's start changes only the spectrum's phase."""
    padded = np.pad(window, (0, size - len(window)))
    # The first pass reads four samples from each quarter of the frame in turn.
    return padded.reshape(4, -1, 4).swapaxes(0, 1) if is_fast(size) else padded


def first_pass_order(size: int) -> np.ndarray:
    """Where each 4-point transform goes, in parts: to its index with the bits reversed."""
    bits = (size // 8).bit_length() - 1
    return 8 * np.arange(size // 8, dtype=np.uint16).reshape([2] * bits).T.ravel()


def twiddles(size: int) -> np.ndarray:
    """Complex roots of 1."""
    if not is_fast(size):
        return _roots(np.arange(size), size)
    parts, length = [], 4  # points in each transform so far
    while 4 * length <= size // 2:
        # Two neighbouring points' first, second and third powers lie together, as Helium loads them.
        parts.append(_roots(np.arange(length).reshape(-1, 1, 2) * np.arange(1, 4).reshape(3, 1), 4 * length))
        length *= 4
    if length < size // 2:
        parts.append(_roots(np.arange(length), 2 * length))
    return np.concatenate([*parts, _roots(np.arange(size // 4), size)])


def turning_passes(size: int) -> int:
    """The passes that multiply by roots."""
    if is_fast(size):  # radix 4 from 8 samples up, perhaps radix 2, and the one that joins even and odd samples
        return (size // 8).bit_length() // 2 + 1
    passes, factor = 0, 2  # the one that joins even and odd samples stands for the first factor of 2
    while size > 1:
        passes, size, factor = (passes, size, factor + 1) if size % factor else (passes + 1, size // factor, factor)
    return passes


def _roots(powers: np.ndarray, points: int) -> np.ndarray:
    return np.exp(-2j * np.pi * powers.ravel() / points)
