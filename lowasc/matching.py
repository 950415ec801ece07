"""Matching the clip and class names of one file with those of another."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count


def repeated(names: Sequence[str]) -> list[str]:
    if len(set(names)) == len(names):
        return []
    return [name for name, times in Counter(names).items() if times > 1]


def match_clips(wanted: Sequence[str], available: Sequence[str]) -> list[int | None]:
    """For each wanted name, its place in `available`: None where there is none, or where it is ambiguous.

    Names match if one is the other with folders added in front: `audio/0.wav` is `0.wav`, but `dog/1.wav` is not
    `cat/1.wav`. Equal names pair first, and no place is given twice to different names.
    """
    places = dict(zip(available, count()))
    found = list(map(places.get, wanted))
    if None not in found:
        return found
    wanted_keys, available_keys = _clip_keys(wanted), _clip_keys(available)
    places = dict(zip(available_keys, count()))
    by_key = list(map(places.get, wanted_keys))
    if len(places) == len(available) and None not in by_key and len(set(by_key)) == len(wanted):
        return by_key
    taken = set(found)
    free = [(place, key) for place, key in enumerate(available_keys) if place not in taken]
    keys = {index: wanted_keys[index] for index, place in enumerate(found) if place is None}
    whole = _unambiguous(free)
    guesses = {index: whole.get(key) for index, key in keys.items()}
    if unknown := [index for index, key in keys.items() if key not in whole]:
        taken = set(guesses.values())
        free = [(place, key) for place, key in free if place not in taken]
        whole = _unambiguous(free)
        endings = _unambiguous([(place, ending) for place, key in free for ending in _endings(key)])
        for index in unknown:
            shorter = (whole[ending] for ending in _endings(keys[index]) if ending in whole)
            guesses[index] = endings[keys[index]] if keys[index] in endings else next(shorter, None)
    claims = Counter(guesses.values())
    for index, place in guesses.items():
        found[index] = place if claims[place] == 1 else None
    return found


def match_classes(wanted: Sequence[str], available: Sequence[str]) -> list[int | None]:
    """For each wanted class, its place in `available`. `Metro station` is `metro_station`, if that is unambiguous."""
    places = {name: place for place, name in enumerate(available)}
    exact = set(wanted)
    loose = _unambiguous([(place, class_key(name)) for place, name in enumerate(available) if name not in exact])
    return [places.get(name, loose.get(class_key(name))) for name in wanted]


def class_key(name: str) -> str:
    """What two spellings of one class have in common. Punctuation counts in numbers: 1.5 is not 15, nor 1 -1."""
    name = unicodedata.normalize("NFKC", name)
    return name.strip().casefold() if any(map(str.isdigit, name)) else plain(name) or name


def _clip_keys(names: Sequence[str]) -> list[str]:
    """The names without letter case and `audio/`. They are worked on as one string, since no name holds a NUL."""
    text = unicodedata.normalize("NFC", "\0".join(["", *map(str.strip, names)])).casefold().replace("\\", "/")
    return text.replace("\0./", "\0").replace("\0audio/", "\0").split("\0")[1:]


def _endings(key: str) -> Iterator[str]:
    while "/" in key:
        key = key.partition("/")[2]
        yield key


def _unambiguous(entries: Sequence[tuple[int, str]]) -> dict[str, int | None]:
    places: dict[str, int | None] = {}
    for place, key in entries:
        places[key] = None if key in places else place
    return places


def plain(name: str) -> str:
    """A column or class name without its letter case, spaces and punctuation: `Scene label` is `scene_label`."""
    return re.sub(r"[\s_.-]+", "", unicodedata.normalize("NFKC", name).casefold())
