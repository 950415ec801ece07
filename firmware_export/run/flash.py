"""The memory that holds a part's code and constants, as the cycle estimate models it."""

import re
from dataclasses import dataclass, fields, replace

from firmware_export.errors import InputError

_MOST_LINES = 4096


@dataclass(frozen=True)
class Flash:
    """A cache line fills a word at a time, and the line that was used least recently goes. RAM never waits."""

    wait_states: int = 5  # cycles for a word that is not cached
    word_bytes: int = 8
    line_bytes: int = 32
    code_lines: int = 32
    data_lines: int = 8
    prefetch: int = 0  # 1 if the word of code after the last one fetched never waits

    def __post_init__(self) -> None:
        if self.word_bytes not in (4, 8, 16, 32) or self.line_bytes / self.word_bytes not in (1, 2, 4, 8):
            raise InputError("a flash word has 4, 8, 16 or 32 bytes, and a cache line 1, 2, 4 or 8 words")
        if not (1 <= self.code_lines <= _MOST_LINES and 1 <= self.data_lines <= _MOST_LINES):
            raise InputError(f"a cache has 1 to {_MOST_LINES:,} lines")
        if not (0 <= self.wait_states <= 1000 and self.prefetch in (0, 1)):
            raise InputError("flash has 0 to 1,000 wait states, and prefetch is 0 or 1")


FLASH_MODELS = {
    "stm32l4": Flash(),  # at 120 MHz, and with its prefetcher off
    "prefetch": Flash(word_bytes=16, prefetch=1),
    "rp2040": Flash(wait_states=50, line_bytes=8, code_lines=1024, data_lines=1024),  # serial flash, 16 kB of cache
    "none": Flash(wait_states=0),
}
DEFAULT_FLASH = "stm32l4"


def flash_model(description: "str | Flash" = DEFAULT_FLASH) -> Flash:
    """From a name in FLASH_MODELS, fields to change in it, or both, as in `stm32l4,wait_states=3`."""
    if isinstance(description, Flash):
        return description
    flash, names = FLASH_MODELS[DEFAULT_FLASH], [field.name for field in fields(Flash)]
    changes = {}
    for part in description.lower().replace(" ", "").replace("-", "_").split(","):
        if part in FLASH_MODELS:
            flash = FLASH_MODELS[part]
        elif (setting := re.fullmatch(r"(\w+)=([0-9]{1,9})", part)) and setting[1] in names:
            changes[setting[1]] = int(setting[2])
        else:
            raise InputError(
                f"the flash model {description!r} is not one of {', '.join(FLASH_MODELS)}, "
                f"nor settings such as wait_states=3 (there are {', '.join(names)})"
            )
    return replace(flash, **changes)
