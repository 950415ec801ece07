"""The words by which columns, folders and lists name the parts of a split."""

import re
from collections.abc import Iterable
from functools import lru_cache

from lowasc.data.clips import Part
from lowasc.matching import plain

# "dev" and "eval" mean what the other parts leave free.
_WORDS = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "validating"), "validation"),
    **dict.fromkeys(("test", "testing", "holdout", "heldout"), "test"),
    **dict.fromkeys(("dev", "devel", "develop", "development"), "dev"),
    **dict.fromkeys(("eval", "evaluate", "evaluation"), "eval"),
}
_FILLERS = "audio|data|dataset|set|wavs?|clips|files|samples|split|recordings|list|labels?|meta|metadata|annotations?"
_PART_NAME = re.compile(rf"(?:{_FILLERS})*({'|'.join(_WORDS)})(?:{_FILLERS})*")


@lru_cache(maxsize=4096)
def part_word(name: str) -> str | None:
    """The word in `Training Data`, `audio_test` or `FSD50K.dev_audio`. None for `train_station` and the like."""
    match = _PART_NAME.fullmatch(re.sub(r"[\W_]+", "", plain(name.rstrip(".").rpartition(".")[2])))
    return _WORDS[match[1]] if match else None


def parts_named(names: Iterable[str]) -> dict[str, Part]:
    """The part for each name that has a `part_word`, as they are meant when they stand together."""
    words = {name: word for name in names if (word := part_word(name))}
    used = set(words.values())
    meanings: dict[str, Part] = {
        "train": "train",
        "validation": "validation",
        "test": "test",
        "dev": "validation" if "train" in used else "train",
        "eval": "validation" if "test" in used and "train" in used and not used & {"validation", "dev"} else "test",
    }
    return {name: meanings[word] for name, word in words.items()}


def fold_number(name: str) -> int | None:
    match = re.fullmatch(r"(?:fold[ _-]?)?(-?\d{1,9})(?:[.,]0+)?", name, re.IGNORECASE)
    return int(match[1]) if match else None
