import json
from dataclasses import fields

import numpy as np
import pytest

from firmware_export.errors import InputError
from firmware_export.metadata import Metadata
from lowasc.features import Normalisation, describe_input, front_end_named


@pytest.fixture(scope="module")
def metadata():
    front_ends = [front_end_named(name, clip_seconds=1) for name in ("mfcc13-16k-delta_edges=trim", "zcr")]
    scalings = [Normalisation(*np.random.default_rng(0).random((2, *end.shape[:2]), np.float32)) for end in front_ends]
    return Metadata(("café", 'a "b"'), 2, tuple(map(describe_input, front_ends, scalings)))


def test_every_value_comes_back(metadata):
    restored = Metadata.from_bytes(metadata.to_bytes())
    assert (restored.classes, restored.time_axis, restored.inputs[1].tables) == (metadata.classes, 2, None)
    before, after = metadata.inputs[0], restored.inputs[0]
    assert after.settings == before.settings
    np.testing.assert_array_equal([after.mean, after.deviation], [before.mean, before.deviation])
    for field in fields(before.tables):
        np.testing.assert_array_equal(getattr(after.tables, field.name), getattr(before.tables, field.name))


def test_a_newer_version_is_refused():
    with pytest.raises(InputError, match=r"m\.tflite: .*newer lowasc"):
        Metadata.from_bytes(b'{"version": 3}', source="m.tflite")


@pytest.mark.parametrize(
    "change", [{"hop": "1); evil("}, {"hop": 0}, {"fft_size": 2**40}, {"power": 3}, {"window": None}, {"dct": []}]
)
def test_damaged_tables_are_refused(metadata, change):
    entry = json.loads(metadata.to_bytes())
    entry["inputs"][0]["tables"] |= change
    with pytest.raises(InputError, match="damaged"):
        Metadata.from_bytes(json.dumps(entry).encode())
