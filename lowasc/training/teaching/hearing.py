"""A teacher that hears sounds, and the cache of what it made of them."""

import hashlib
import math
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from lowasc.combine import PROBABILITY_FLOOR
from lowasc.data import Clip
from lowasc.errors import InputError
from lowasc.features import cache_folder
from lowasc.matching import match_classes
from lowasc.models.to_onnx import explain_failure
from lowasc.predictions import Predictions
from lowasc.training.teaching.sounds import Sound

_TEST_SIGNALS = (Sound((), 1.0), Sound((), 2.0))


def same_classes(ours: Sequence[str], theirs: Sequence[str]) -> bool:
    """In any order and spelling."""
    return len(ours) == len(theirs) and None not in match_classes(ours, theirs)


@dataclass(frozen=True, eq=False)
class HearingTeacher:
    name: str
    hear: Callable[[Sound], Any]  # gives logits or an embedding; of several frames, the mean is taken
    classes: tuple[str, ...] | None = None  # of the logits, if it names them
    longest: float = math.inf  # seconds that it takes at once
    identity: str = ""  # what tells it from others in the cache, beside its outputs for the test signals
    predict_clips: Callable[[Sequence[Clip]], Predictions] | None = None  # a faster way for whole clips

    @cached_property
    def cache_file(self) -> Path:
        """Named after what the teacher computes, so that new weights, code or options all start a new one."""
        outputs = b"".join(self._output(signal).tobytes() for signal in _TEST_SIGNALS)
        return (
            cache_folder() / "teachers" / f"{hashlib.sha256(self.identity.encode() + outputs).hexdigest()[:32]}.sqlite"
        )

    def of_whole_clips(self, clips: Sequence[Clip]) -> dict[int, np.ndarray]:
        """The outputs by index, if the teacher has a faster way to them than `outputs`."""
        if self.predict_clips is None:
            return {}
        return dict(enumerate(np.log(self.predict_clips(clips).probabilities + PROBABILITY_FLOOR)))

    def outputs(self, sounds: Sequence[Sound]) -> np.ndarray:
        """(sounds, values). A cache that cannot be read or written only costs time."""
        keys = [hashlib.sha256(sound.key().encode(errors="replace")).digest()[:16] for sound in sounds]
        known: dict[bytes, bytes] = {}
        with suppress(sqlite3.Error, OSError), closing(self._cache()) as cache:
            known = dict(row for key in keys for row in cache.execute("SELECT * FROM heard WHERE sound = ?", [key]))
        new = {key: self._output(sound).tobytes() for key, sound in zip(keys, sounds, strict=True) if key not in known}
        with suppress(sqlite3.Error, OSError), closing(self._cache()) as cache, cache:
            cache.executemany("INSERT OR REPLACE INTO heard VALUES (?, ?)", new.items())
        known |= new
        return np.stack([np.frombuffer(known[key], np.float32) for key in keys])

    def _cache(self) -> sqlite3.Connection:
        self.cache_file.parent.mkdir(parents=True, exist_ok=True)
        cache = sqlite3.connect(self.cache_file)
        cache.execute("CREATE TABLE IF NOT EXISTS heard (sound BLOB PRIMARY KEY, outputs BLOB)")
        return cache

    def _output(self, sound: Sound) -> np.ndarray:
        where = sound.stretches[0].recording.path if sound.stretches else "a test signal"
        try:
            outputs = [np.asarray(self.hear(piece), np.float32) for piece in sound.pieces(self.longest)]
            values = np.mean([output.reshape(-1, output.shape[-1]).mean(0) for output in outputs], 0)
        except InputError:
            raise
        except Exception as error:  # somebody's model may raise anything
            raise InputError(
                f"{self.name}: failed on {sound.seconds:g} s of {where}: {explain_failure(error)}"
            ) from None
        if len(values) < 2 or not np.isfinite(values).all():
            raise InputError(f"{self.name}: must give two or more finite values, and for {where} gives {values[:4]}")
        return values
