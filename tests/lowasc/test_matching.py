import pytest

from lowasc.matching import match_classes, match_clips


@pytest.mark.parametrize(
    ("wanted", "available", "places"),
    [
        (["audio/1.wav", "audio/0.wav"], ["0.wav", "1.wav"], [1, 0]),
        (["0.wav"], ["1.wav", "D:\\sets\\audio\\0.WAV"], [1]),
        (["/data/dog/1.wav", "/data/cat/1.wav"], ["cat/1.wav", "dog/1.wav"], [1, 0]),
        (["caf\u00e9.wav"], ["cafe\u0301.wav"], [0]),
        (["a.wav", "A.wav"], ["A.wav", "a.wav"], [1, 0]),
        (["dog/1.wav"], ["cat/1.wav"], [None]),
        (["1.wav"], ["cat/1.wav", "dog/1.wav"], [None]),
        (["cat/1.wav", "dog/1.wav"], ["1.wav"], [None, None]),
        (["1.wav", "dog/1.wav"], ["1.wav"], [0, None]),
        (["1.wav"], [], [None]),
    ],
)
def test_clips_match_only_where_no_other_reading_exists(wanted, available, places):
    assert match_clips(wanted, available) == places


def test_classes_match_in_any_spelling_but_numbers_stay_apart():
    assert match_classes(["Metro Station", "-1", "a", "A"], ["1", "A", "metro_station"]) == [2, None, None, 1]
