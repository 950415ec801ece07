"""Front ends by name, such as `logmel134-harmonic-22.05k`, or from a recipe's mapping of settings."""

import math
import re
from collections.abc import Mapping
from typing import Any, get_args

from pydantic import TypeAdapter, ValidationError

from lowasc.errors import InputError
from lowasc.features.front_end import FrontEnd
from lowasc.features.settings import Channel, Kind
from lowasc.features.tables import bark
from lowasc.options import describe_faults, look_up, split_options

_WINDOW_SECONDS, _HOP_SECONDS = 0.04, 0.02
_DEFAULTS = FrontEnd().model_dump()

_HTK_POWER = {"window": "hann", "power": 2, "mel_scale": "htk", "mel_norm": "peak", "closing_frame": True}
_MICRO = {"kind": "micro", "sample_rate": 16000, "window_length": 480, "low_hz": 125, "high_hz": 7500, "centred": False}
_TENSORFLOW = {"sample_rate": 16000, "centred": False, "mel_scale": "tensorflow", "mel_norm": "peak", "pad": "zeros"}
_KEYWORDS = {
    **_TENSORFLOW,
    **{"kind": "mfcc", "coefficients": 10, "dct": "tensorflow", "window": "hann", "hop": 320},
    **{"low_hz": 20, "high_hz": 4000},
}
PRESETS: dict[str, dict[str, Any]] = {
    "logmel": {},
    "mfcc": {"kind": "mfcc", "deltas": 2},
    "zcr": {"kind": "zcr"},
    "rms": {"kind": "rms"},
    "centroid": {"kind": "centroid"},
    "all": {"kind": "all", "deltas": 2},
    "cqt": {"kind": "cqt", "window": "hann", "bands": 84, "low_hz": 440 * 2 ** (-45 / 12), "log_offset": 1e-6},
    "plp": {"kind": "plp", "coefficients": 13},
    "lpc": {"kind": "lpc"},
    "lpcc": {"kind": "lpcc"},
    "dcase2021": {},
    "dcase2022": {"closing_frame": True},
    # The offset is near the noise of 16-bit samples, so digital silence does not stretch an int8 input's range.
    "board": {"sample_rate": 16000, "window_length": 512, "hop": 320, "log_offset": 1e-5},
    "librosa": {
        **{"sample_rate": 22050, "window": "hann", "window_length": 2048, "hop": 512, "closing_frame": True},
        **{"bands": 128, "power": 2, "log": "db", "log_offset": 1e-10, "log_guard": "floor", "top_db": 80},
    },
    "cpmobile": {
        **_HTK_POWER,
        **{"sample_rate": 32000, "window_length": 3072, "hop": 500, "bands": 256, "log_offset": 1e-5},
    },
    "dsm": {
        **_HTK_POWER,
        **{"sample_rate": 48000, "window_length": 2048, "hop": 1024, "bands": 128, "log_offset": 1e-8},
        **{"deltas": 2, "delta_axis": "channels", "delta_filter": "regression", "delta_edges": "trim"},
        "channels": ("left", "right"),
    },
    "micro": {**_MICRO, "hop": 160},
    "microwakeword": {**_MICRO, "hop": 160, "pad": "zeros", "table_precision": "float32"},
    "micro_speech": {**_MICRO, "hop": 320, "pad": "zeros"},
    "mlperf_kws": {**_KEYWORDS, "window_length": 480, "log_offset": 1e-6},
    "arm_kws": {**_KEYWORDS, "window_length": 640, "log_offset": 1e-12, "log_guard": "floor"},
    # Decibels of the power over 1,024, with -52 to 12 dB as 0 to 1.
    "mlperf_sww": {
        **_TENSORFLOW,
        **{"preemphasis": 1 - 2**-5, "symmetric": True, "window_length": 1024, "hop": 512, "power": 2},
        **{"log": "db", "log_guard": "floor", "log_offset": 1024 * 10**-5.2},
        **{"scale": 1 / 64, "shift": (52 - 10 * math.log10(1024)) / 64, "ceiling": 1},
    },
}
_CHANNELS: dict[str, tuple[str, ...]] = {
    **{name: (name,) for name in get_args(Channel)},
    "stereo": ("left", "right"),
    "hpss": ("harmonic", "percussive"),
}
_SWITCHES = {"deltas": {"deltas": 2}, "static": {"deltas": 0}}
_COUNTED_IN_COEFFICIENTS = ("mfcc", "plp", "lpc", "lpcc")
_MEL = ("logmel", "mfcc", "all")
_USERS = {  # the kinds that a setting affects, where that is not all of them
    **dict.fromkeys(["bands", "low_hz"], (*_MEL, "cqt", "plp", "micro")),
    **dict.fromkeys(["mel_scale", "mel_norm"], _MEL),
    "high_hz": (*_MEL, "plp", "micro"),
    **dict.fromkeys(["least_share", "pcan", "table_precision"], ("micro",)),
    **dict.fromkeys(["window", "symmetric"], tuple(kind for kind in get_args(Kind) if kind != "micro")),
    "dct": ("mfcc", "all"),
    **dict.fromkeys(
        ["power", "log", "log_guard", "top_db", "log_reference", "scale", "shift", "ceiling"], (*_MEL, "cqt")
    ),
    "log_offset": (*_MEL, "cqt", "plp", "lpcc"),
    "bins_per_octave": ("cqt",),
    "coefficients": ("mfcc", "all", "plp", "lpc", "lpcc"),
}
_SEPARATOR = re.compile(r"[,\s]+|(?<!=)(?<!\de)-")  # a minus sign within a number separates nothing


def front_end_named(
    name: str | Mapping[str, Any] | FrontEnd, *, clip_seconds: float = 10.0, data_rate: int | None = None
) -> FrontEnd:
    """A front end from a name, or from a mapping of `FrontEnd` settings whose optional `name` gives their defaults.

    A name is a preset, a count of bands or coefficients, modifiers and settings: `mfcc13-stereo-16k:hop=160`.
    `clip_seconds` applies unless the name or mapping sets it. So does `data_rate`, in Hz, if it is below the preset's
    rate: upsampling would only add empty bands. A `FrontEnd` is returned as it is.
    """
    if isinstance(name, FrontEnd):
        return name
    overrides = dict(name) if isinstance(name, Mapping) else {"name": name}
    try:
        preset, chosen = _parse(str(overrides.pop("name", overrides.get("kind", "logmel"))))
        chosen = {setting: _typed(str(setting), value) for setting, value in {**chosen, **overrides}.items()}
        front_end = FrontEnd(**{"clip_seconds": clip_seconds, **preset, **_sizes(preset, chosen), **chosen})
        for setting in front_end.model_dump(include=set(chosen), exclude_defaults=True):
            if front_end.kind not in _USERS.get(setting, (front_end.kind,)):
                raise ValueError(f"{setting} has no effect on {front_end.kind}")
        if data_rate is not None and data_rate < front_end.sample_rate and "sample_rate" not in chosen:
            return front_end.at_rate(data_rate)
        return front_end
    except ValidationError as error:
        raise InputError(f"features {name!r}: {describe_faults(error).removeprefix('Value error, ')}") from None
    except (ValueError, OverflowError) as error:
        raise InputError(f"features {name!r}: {error}") from None


def name_of(front_end: FrontEnd) -> str:
    """A short name that `front_end_named` reads back as `front_end`, with its clip's length."""
    counted = front_end.coefficients if front_end.kind in _COUNTED_IN_COEFFICIENTS else front_end.bands
    heads = [
        f"{preset}{count}{rate}"
        for preset, settings in PRESETS.items()
        if settings.get("kind", "logmel") in (front_end.kind, "logmel")
        for count in ("", counted)
        for rate in ("", f"-{front_end.sample_rate / 1000:g}k")
    ]
    return min(filter(None, (_spelt_from(head, front_end) for head in heads)), key=len)


def _spelt_from(head: str, front_end: FrontEnd) -> str | None:
    """`head` with the settings that make it `front_end`. They come one at a time, since each may imply later ones."""
    wanted, spelt = front_end.model_dump(), dict[str, str]()
    try:
        for setting in ("clip_seconds", *wanted):
            preset, chosen = _parse(f"{head}:{','.join(spelt.values())}")
            typed = {key: _typed(key, value) for key, value in chosen.items()}
            implied = {**_DEFAULTS, **preset, **_sizes(preset, typed), **typed}
            if setting == "clip_seconds" or implied[setting] != wanted[setting]:
                value = wanted[setting]
                text = "+".join(value) if setting == "channels" else str(value).lower().removesuffix(".0")
                spelt[setting] = f"{setting}={text}"
        name = f"{head}:{','.join(spelt.values())}"
        return name if front_end_named(name) == front_end else None
    except (InputError, ValueError):
        return None


def _parse(name: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings of a name's preset, and those that the rest of the name chooses."""
    head, options = split_options(name.lower())
    head = re.sub(r"^(log|cp|micro)[-_ ](mel|mobile|wake)[-_ ]?(word)?(?<![-_ ])", r"\1\2\3", head)
    first, *words = _SEPARATOR.split(re.sub(r"^(micro|mlperf|arm)[- ]?(speech|kws|sww)", r"\1_\2", head))
    base = first if first in PRESETS or first.startswith("dcase") else first.rstrip("0123456789")
    preset, chosen = look_up(base, PRESETS, "front end"), dict[str, Any]()
    if count := first.removeprefix(base):
        if base in ("zcr", "rms", "centroid"):
            raise ValueError(f"{base} is one value a frame, and takes no count")
        chosen["coefficients" if base in _COUNTED_IN_COEFFICIENTS else "bands"] = int(count)
    for word in filter(None, words):
        if word in _CHANNELS:
            chosen["channels"] = (*chosen.get("channels", ()), word)
        elif word in _SWITCHES:
            chosen.update(_SWITCHES[word])
        elif rate := re.fullmatch(r"(\d+(?:\.\d+)?)(k|khz|hz)", word):
            chosen["sample_rate"] = round(float(rate[1]) * (1 if rate[2] == "hz" else 1000))
        elif setting := re.fullmatch(r"(\w+)=(.+)", word):
            chosen[setting[1]] = setting[2]
        else:
            known = ", ".join([*_CHANNELS, *_SWITCHES])
            raise ValueError(f"{word!r} is not a modifier; choose from {known}, a rate such as 16k, or setting=value")
    return preset, {**chosen, **options}


def _typed(setting: str, value: Any) -> Any:
    """One setting, checked by itself, since others are derived from it."""
    field = look_up(setting, FrontEnd.model_fields, "setting")
    if setting == "channels":
        return _channels(value)
    if value == "none" and setting in ("top_db", "high_hz", "ceiling"):
        return None
    try:
        return TypeAdapter(field.rebuild_annotation()).validate_python(value)
    except ValidationError as error:
        raise InputError(f"{setting}={value}: {describe_faults(error)}") from None


def _channels(words: Any) -> tuple[str, ...]:
    listed = map(str, words) if isinstance(words, list | tuple) else str(words).split("+")
    return tuple(channel for word in listed for channel in look_up(word, _CHANNELS, "channel"))


def _sizes(preset: Mapping[str, Any], chosen: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that follow from other settings. At another rate, a preset's window and hop last as long."""
    settings = {**preset, **chosen}
    framing = {} if settings.get("centred", True) else {"closing_frame": False}
    if preset is PRESETS["librosa"]:  # whose sizes are in samples at any rate, and whose window fills its FFT
        size = chosen.get("fft_size", preset["window_length"])
        return {**framing, "fft_size": size, "window_length": size}
    preset_rate = preset.get("sample_rate", _DEFAULTS["sample_rate"])
    rate = settings.get("sample_rate", preset_rate)
    sizes: dict[str, Any] = {
        **framing,
        "window_length": round(preset.get("window_length", _WINDOW_SECONDS * preset_rate) * rate / preset_rate),
        "hop": round(preset.get("hop", _HOP_SECONDS * preset_rate) * rate / preset_rate),
    }
    sizes["fft_size"] = 1 << (chosen.get("window_length", sizes["window_length"]) - 1).bit_length()
    if (preset.get("high_hz") or 0) >= rate / 2:
        sizes["high_hz"] = preset["high_hz"] * rate / preset_rate
    if settings.get("kind") == "cqt":  # each octave halves the rate, and the hop with it
        sizes["hop"] = 2 ** round(math.log2(sizes["hop"]))
    elif settings.get("kind") == "plp":  # about one band a Bark
        sizes["bands"] = max(math.ceil(bark(rate / 2)) + 1, settings.get("coefficients", 0))
    elif settings.get("kind") == "mfcc":
        sizes["bands"] = max(preset.get("bands", _DEFAULTS["bands"]), settings.get("coefficients", 0))
    return sizes
