"""TFLite Micro's "micro" front end: mel energies in integers, noise reduction, gain control and a logarithm.

Models such as microWakeWord's learnt its rounding too, so every step rounds as the original does. `MicroTables` gives
the steps, and firmware takes them from the same tables.
"""

from functools import lru_cache

import numpy as np

from firmware_export.metadata import MicroTables
from lowasc.features.settings import FeatureSettings
from lowasc.features.spectra import analysis_frames

_WEIGHT_ONE = 2**12  # of the window and of the filters
_SMOOTHING_BITS = 14
_SMOOTHING = (0.025, 0.06)  # of the noise estimate in even and in odd bands
_NOISE_BITS = 10  # fractional bits of the noise estimate
_GAIN_BITS, _GAIN_STRENGTH, _GAIN_OFFSET = 21, 0.95, 80
_LN_2 = 45426  # of 65536
_LN_2_HEAD = 90851 / 2**17  # its first 17 bits
_BLOCK_SAMPLES = 2**16

_single = np.float32


def micro_features(front_end: FeatureSettings, signal: np.ndarray) -> np.ndarray:
    """(bands, frames) of a signal whose full scale is 1."""
    tables = micro_tables(front_end)
    frames = analysis_frames(front_end, np.clip(np.rint(signal * 32768), -32768, 32767).astype(np.int16))
    step = max(1, _BLOCK_SAMPLES // tables.fft_size)
    levels = np.concatenate([_levels(tables, frames[start : start + step]) for start in range(0, len(frames), step)])
    noise = _track_noise(tables, levels)
    above_noise = (levels << _NOISE_BITS) - noise >> _NOISE_BITS
    levels = np.maximum(above_noise, levels * tables.least_share >> _SMOOTHING_BITS)
    if tables.gain_curve is not None:
        ratio = levels * _gains(tables.gain_curve, noise) >> tables.ratio_shift
        levels = np.where(ratio < 2**13, ratio * ratio >> 20, (ratio >> 6) - 64)
    return (_logarithms(tables, levels) * _single(tables.unit)).T


@lru_cache(maxsize=8)
def micro_tables(front_end: FeatureSettings) -> MicroTables:
    """The original keeps its working values in float32, which decides some of the tables' roundings."""
    size, length = front_end.fft_size, front_end.window_length
    real = np.dtype(front_end.table_precision).type
    angles = _single(real(2 * np.pi) / length) * (np.arange(length, dtype=real) + 0.5)
    hann = (0.5 - 0.5 * np.cos(angles, dtype=np.float64).astype(real)).astype(_single).astype(real)
    turns = np.exp(-2j * np.pi * np.arange(3 * size // 4 + 1) / size)
    fractions = np.arange(129) / 128
    return MicroTables(
        sample_rate=front_end.sample_rate,
        clip_samples=front_end.clip_samples,
        frames=front_end.analysis_frames,
        hop=front_end.hop,
        lead=0,
        fft_size=size,
        window=_rounded(hann * _WEIGHT_ONE),
        filters=_filters(front_end),
        fill=front_end.pad,
        cut=front_end.cut,
        roots=_rounded(32767 * np.stack([turns.real, turns.imag], axis=1)),
        smoothing=np.resize(np.floor(np.array(_SMOOTHING, _single) * 2**_SMOOTHING_BITS), front_end.bands),
        least_share=int(_single(front_end.least_share) * 2**_SMOOTHING_BITS),
        gain_curve=_gain_curve(size) if front_end.pcan else None,
        log_curve=_rounded(65536 * (np.log2(1 + fractions) - fractions)),
    )


def _rounded(values: np.ndarray) -> np.ndarray:
    return np.floor(values + _single(0.5)).astype(_single)


def _mels(front_end: FeatureSettings, hz: np.ndarray) -> np.ndarray:
    if front_end.table_precision == "float64":
        return (1127 * np.log1p(hz.astype(_single).astype(np.float64) / 700)).astype(_single)
    # ln(1 + x) by the steps of the usual C libraries, since its last bit decides a few weights.
    x = hz.astype(_single) / 700
    twos = np.floor(np.log2(1 + x) + 0.5)
    near = np.where(twos == 0, x, (1 + x) / 2**twos - 1)  # 1 + x is (1 + near) * 2 ** twos
    lost = np.where(twos == 0, 0, np.where(x < 1, x - ((1 + x) - 1), 1 - ((1 + x) - x)) / (1 + x))
    ratio, half_square = near / (2 + near), near * near / 2
    series = np.polyval(np.array([2 / 11, 2 / 9, 2 / 7, 2 / 5, 2 / 3, 0], _single), ratio * ratio)
    small = half_square - (ratio * (half_square + series) + (twos * _single(np.log(2) - _LN_2_HEAD) + lost))
    return 1127 * (twos * _LN_2_HEAD - (small - near))


def _filters(front_end: FeatureSettings) -> np.ndarray:
    """Triangles on the mel scale. Each bin feeds the falling side of one filter and the rising side of the next."""
    bands, bins = front_end.bands, front_end.fft_size // 2 + 1
    low, high = _mels(front_end, np.array([front_end.low_hz, front_end.top_hz]))
    corners = low + (high - low) / _single(bands + 1) * np.arange(bands + 2, dtype=_single)
    spacing = _single(front_end.sample_rate / front_end.fft_size)
    used = np.arange(int(1.5 + _single(front_end.low_hz) / spacing), bins)
    used = used[_mels(front_end, used * spacing) <= corners[-1]]
    mels = _mels(front_end, used * spacing)
    above = np.searchsorted(corners[1:], mels) + 1
    falling = ((corners[above] - mels) / (corners[above] - corners[above - 1])).astype(front_end.table_precision)
    filters = np.zeros((bands + 2, bins), _single)
    filters[above - 1, used] = _rounded(falling * _WEIGHT_ONE)
    filters[above, used] = _rounded((1 - falling) * _WEIGHT_ONE)
    return filters[1:-1]


def _gain_curve(fft_size: int) -> np.ndarray:
    """(33, 3): for noise of each bit length, the parabola through the gains at its start, middle and end."""
    noise = 2.0 ** np.arange(-1, 32)[:, np.newaxis] * [1, 1.5, 2]
    noise[:2] = [[0], [1]]
    offset = (noise * fft_size / 2 ** (_NOISE_BITS + 6)).astype(_single) + _single(_GAIN_OFFSET)
    gains = np.power(offset, -_single(_GAIN_STRENGTH), dtype=np.float64).astype(_single) * 2**_GAIN_BITS
    start, middle, end = _rounded(np.minimum(gains, 32767)).T
    slope = 4 * (middle - start) - (end - start)
    return np.stack([start, slope, end - start - slope], axis=1)


def _bit_lengths(values: np.ndarray) -> np.ndarray:
    return np.frexp(values)[1]


def _levels(tables: MicroTables, frames: np.ndarray) -> np.ndarray:
    """int16 (frames, samples) to the root of each band's energy, int64 (frames, bands)."""
    windowed = (frames * tables.window.astype(np.int32) >> 12).astype(np.int16)
    boost = 15 - _bit_lengths(np.abs(windowed).max(axis=1, initial=0))  # -32768 is its own magnitude, and so ignored
    samples = np.zeros((tables.fft_size, len(frames)), np.int16)
    samples[: frames.shape[1]] = (windowed << boost.astype(np.int16)[:, np.newaxis]).T
    real, imaginary = _spectrum(samples, tables.roots.astype(np.int32)).astype(np.float64)
    energies = tables.filters.astype(np.float64) @ (real * real + imaginary * imaginary)  # whole and below 2 ** 53
    roots = np.rint(np.sqrt(energies)).astype(np.int64)
    return (roots - ((roots == 2**16) & (energies < 2**32)) >> boost).T


def _spectrum(samples: np.ndarray, roots: np.ndarray) -> np.ndarray:
    """A real FFT in 16 bits, divided by its size: (samples, frames) to (real and imaginary, bins, frames)."""
    points, frames = len(samples) // 2, samples.shape[1]
    # Even and odd samples are the parts of complex points: (parts, points so far, transforms, frames).
    values = samples.reshape(1, points, 2, frames).transpose(2, 0, 1, 3)
    while values.shape[2] > 1:
        values = _joined(values, roots)
    low, high = values[:, 1 : points // 2 + 1, 0], values[:, : points // 2 - 1 : -1, 0].copy()
    np.negative(high[1], out=high[1])
    low, high = _divided(low, 2), _divided(high, 2)
    even, odd = low + high, _turned(low - high, roots[points // 2 + 1 : points + 1].T[..., None]).astype(np.int16)
    spectrum = np.zeros((2, points + 1, frames), np.int16)  # no filter takes the first bin
    spectrum[:, 1 : points // 2 + 1] = even + odd >> 1
    spectrum[:, points - 1 : points // 2 - 1 : -1] = even[0] - odd[0] >> 1, odd[1] - even[1] >> 1
    return spectrum


def _joined(values: np.ndarray, roots: np.ndarray) -> np.ndarray:
    """One pass, which joins four transforms into each longer one; or two, if their number is no power of four."""
    _, length, count, frames = values.shape
    radix = 4 if count.bit_length() % 2 else 2
    terms = list(_divided(values.reshape(2, length, radix, -1, frames).transpose(2, 0, 1, 3, 4), radix))
    for power in range(1, radix if length > 1 else 1):  # the first pass's roots are 1, which changes nothing
        terms[power] = _turned(terms[power], roots[2 * count // radix * power * np.arange(length)].T[..., None, None])
    first, *others = (term.astype(np.int16) for term in terms)  # so that their sums wrap as the original's do
    joined = np.empty((2, radix, length, count // radix, frames), np.int16)
    if radix == 2:
        joined[:, 0], joined[:, 1] = first + others[0], first - others[0]
    else:
        even_sum, even_difference = first + others[1], first - others[1]
        odd_sum, odd = others[0] + others[2], (others[0] - others[2])[::-1]
        np.negative(odd[1], out=odd[1])  # with the parts swapped, that is times -i
        joined[:, 0], joined[:, 2] = even_sum + odd_sum, even_sum - odd_sum
        joined[:, 1], joined[:, 3] = even_difference + odd, even_difference - odd
    return joined.reshape(2, radix * length, -1, frames)


def _divided(values: np.ndarray, divisor: int) -> np.ndarray:
    products = values.astype(np.int32, order="C")
    products *= 32767 // divisor
    return _from_products(products)


def _turned(values: np.ndarray, root: np.ndarray) -> np.ndarray:
    products, crossed = values * root[0], values * root[1]
    products[0] -= crossed[1]
    products[1] += crossed[0]
    return _from_products(products)


def _from_products(products: np.ndarray) -> np.ndarray:
    products += 2**14
    products >>= 15
    return products


def _track_noise(tables: MicroTables, levels: np.ndarray) -> np.ndarray:
    smoothing = tables.smoothing.astype(np.int64)
    noise, kept = (levels << _NOISE_BITS) * smoothing, 2**_SMOOTHING_BITS - smoothing
    before = np.zeros_like(smoothing)
    for estimate in noise:
        estimate += before * kept
        estimate >>= _SMOOTHING_BITS
        before = estimate
    return noise


def _gains(curve: np.ndarray, noise: np.ndarray) -> np.ndarray:
    bits = _bit_lengths(noise)
    start, slope, bend = np.moveaxis(curve.astype(np.int64)[bits], -1, 0)
    place = (noise << 11 >> bits) % 1024
    return start + (((bend * place >> 5) + (slope << 5)) * place + 2**14 >> 15)


def _logarithms(tables: MicroTables, levels: np.ndarray) -> np.ndarray:
    """64 times the natural logarithm, once the FFT's division and the filters' scale are undone."""
    levels, curve = np.maximum(levels * tables.fft_size >> 6, 1), tables.log_curve.astype(np.int64)
    octaves = _bit_lengths(levels).astype(np.int64) - 1
    fraction = (levels << 16 >> octaves) % 2**16
    segment, within = np.divmod(fraction, 512)
    binary = (octaves << 16) + fraction + curve[segment] + ((curve[segment + 1] - curve[segment]) * within >> 16)
    return ((binary * _LN_2 + 2**15 >> 16) + 2**9 >> 10).astype(_single)
