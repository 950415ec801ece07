"""What each challenge year, or a user, counts and allows."""

from dataclasses import dataclass, replace
from typing import Literal

from lowasc.errors import InputError

DEFAULT_RULES = "dcase2021"

Objective = Literal["log-loss", "accuracy"]


@dataclass(frozen=True, kw_only=True)
class Rules:
    """Limits are inclusive, and None sets none. The defaults count every stored value."""

    name: str = "own limits"
    limit_bytes: int | None = None
    limit_macs: int | None = None  # for one clip
    limit_flash_bytes: int | None = None
    limit_ram_bytes: int | None = None
    zeros_are_free: bool = False
    batch_norm_values: Literal[0, 2, 4] = 4  # a channel: none; scale and shift; those and the running statistics
    int8_only: bool = False
    judges_each_model: bool = False  # else several models are one ensemble
    clip_seconds: float | None = None
    stricter_limit_bytes: int | None = None  # where the organisers state the limit in two ways
    ranked_by: Objective = "log-loss"

    def __post_init__(self) -> None:
        for limit in (self.limit_bytes, self.limit_macs, self.limit_flash_bytes, self.limit_ram_bytes):
            if limit is not None and limit <= 0:
                raise InputError(f"a limit must be positive, not {limit}")


NO_RULES = Rules(name="none")
_SINCE_2022 = Rules(limit_bytes=128_000, limit_macs=30_000_000, batch_norm_values=2, clip_seconds=1)
RULES = {
    rules.name: rules
    for rules in (
        Rules(
            name="dcase2020",
            limit_bytes=512_000,
            zeros_are_free=True,
            batch_norm_values=0,
            clip_seconds=10,
            ranked_by="accuracy",
        ),
        Rules(
            name="dcase2021", limit_bytes=131_072, zeros_are_free=True, clip_seconds=10, stricter_limit_bytes=128_000
        ),
        replace(_SINCE_2022, name="dcase2022", int8_only=True),
        replace(_SINCE_2022, name="dcase2023", ranked_by="accuracy"),
        replace(_SINCE_2022, name="dcase2024", ranked_by="accuracy"),
        replace(_SINCE_2022, name="dcase2025", ranked_by="accuracy", judges_each_model=True),
    )
}


def rules_named(name: str | Rules) -> Rules:
    """One year's rules, such as "dcase2024". A Rules object stands for itself."""
    if isinstance(name, Rules):
        return name
    if name.lower() == NO_RULES.name:
        return NO_RULES
    if name.lower() not in RULES:
        raise InputError(f"there are no rules named {name!r}: choose from {', '.join(RULES)}")
    return RULES[name.lower()]


def rules_with_limits(name: str | None, **limits: int | None) -> Rules:
    """A year's rules with the given `limit_*` fields changed; without a year, those limits alone, or the default."""
    given = {field: limit for field, limit in limits.items() if limit is not None}
    if not given:
        return rules_named(name or DEFAULT_RULES)
    rules = Rules()
    if name:
        year = rules_named(name)
        rules = replace(year, name=f"{year.name} with own limits", stricter_limit_bytes=None)
    return replace(rules, **given)  # type: ignore[arg-type]
