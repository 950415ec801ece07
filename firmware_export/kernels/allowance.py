"""How much memory the kernels may spend on speed, and the search for an allowance that meets a user's limits."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

from firmware_export.errors import InputError

T = TypeVar("T")

_FLASH_PRICES = (1e-5, 1e-4, 1.0)  # dearer than the default, up to where size alone counts
_LEAST_WORK_BYTES = 64


@dataclass(frozen=True)
class Allowance:
    # Of the work area, which layers share. A layer that cannot keep to it takes its least. See costs.work_limit.
    work_bytes: int | None = None
    flash_price: float = 2e-6  # of a byte, in cycles for each MAC of the network: 5 kB must save about 1 % of the time

    @property
    def short_of_flash(self) -> bool:
        """Whether a limit has asked for smaller code and weights at the cost of speed."""
        return self.flash_price >= _FLASH_PRICES[0]


def fit(
    write: Callable[[Allowance], T],
    sizes: Callable[[T], tuple[int, int]],
    ram_bytes: int | None = None,
    flash_bytes: int | None = None,
) -> T:
    """What `write` gives with the widest allowance whose `sizes`, RAM and flash, are within the limits."""
    allowance, prices = Allowance(work_bytes=ram_bytes), list(_FLASH_PRICES)
    while True:
        written = write(allowance)
        ram, flash = sizes(written)
        if ram_bytes is not None and ram > ram_bytes:
            work_bytes = min(allowance.work_bytes or 0, ram)
            if work_bytes <= _LEAST_WORK_BYTES:
                raise InputError(f"the network needs at least {ram:,} B of RAM, and {ram_bytes:,} are left for it")
            allowance = replace(allowance, work_bytes=work_bytes * 2 // 3)
        elif flash_bytes is not None and flash > flash_bytes:
            if not prices:
                raise InputError(f"the network needs about {flash:,} B of flash, and {flash_bytes:,} are left for it")
            allowance = replace(allowance, flash_price=prices.pop(0))
        else:
            return written
