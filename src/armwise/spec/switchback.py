"""The [switchback] section."""

import re
from datetime import date, datetime, time, timedelta
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from armwise.spec.fields import Label, Location, Section
from armwise.text import folded, quoted

Balance = Literal["none", "window", "region-day"]

_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3_600, "d": 86_400, "w": 604_800}
_LONGEST_DAYS = 3_660
_PART = r"(\d{1,7}(?:\.\d+)?)\s*(min|[smhdw])\s*"


def _as_duration(value: object) -> timedelta:
    if isinstance(value, timedelta) and value >= timedelta(0):
        return value
    if not (isinstance(value, str) and re.fullmatch(f"(?:{_PART})+", _lowered(value))):
        raise ValueError(
            f'= {quoted(value)} is not a length of time. Use a number and its unit, such as "30m", '
            '"2h" or "1d".'
        )
    parts = re.findall(_PART, _lowered(value))
    seconds = round(sum(float(size) * _SECONDS[unit] for size, unit in parts))
    if seconds > _LONGEST_DAYS * _SECONDS["d"]:
        raise ValueError(f"= {quoted(value)} is longer than ten years. Check its unit.")
    return timedelta(seconds=seconds)


def _lowered(duration: str) -> str:
    """In lower case, but for a lone M, which many tools read as months."""
    return duration if re.search(r"M(?![iI])", duration) else duration.strip().lower()


def _as_moment(value: object) -> datetime:
    if isinstance(value, date):
        return value if isinstance(value, datetime) else datetime.combine(value, time())
    try:
        return datetime.fromisoformat(value if isinstance(value, str) else "")
    except ValueError:
        raise ValueError(f"= {quoted(value)} is not a time. Use 2026-03-02T00:00:00.") from None


def _is_plausible(moment: datetime) -> datetime:
    if not 1974 <= moment.year <= 2090:
        raise ValueError(f"is in the year {moment.year}. Use a year from 1974 to 2090.")
    return moment


def _distinct(regions: tuple[str, ...]) -> tuple[str, ...]:
    regions = tuple(region.strip() for region in regions)
    if not regions or len(set(map(folded, regions))) < len(regions):
        raise ValueError("must list each region once.")
    return regions


Duration = Annotated[timedelta, BeforeValidator(_as_duration)]
Flag = Annotated[bool, Field(strict=True)]


class Switchback(Section):
    window: Duration | None = None
    start: (
        Annotated[datetime, BeforeValidator(_as_moment), AfterValidator(_is_plausible)] | None
    ) = None
    days: Annotated[int, Field(strict=True, gt=0, lt=_LONGEST_DAYS + 1)] | None = None
    regions: Annotated[tuple[Label, ...], AfterValidator(_distinct)] | None = None
    balance: Balance | None = None
    together: Flag = False
    burn_in: Duration = timedelta(0)
    burn_out: Duration = timedelta(0)
    schedule: Location | None = None
    arm_variances: Flag = False
    region_effects: Flag = False

    @model_validator(mode="after")
    def _leaves_time_to_measure(self) -> Self:
        if self.window == timedelta(0):
            raise ValueError('has a window of no length. Use a length such as "2h".')
        if self.window is not None and self.burn_in + self.burn_out >= self.window:
            raise ValueError(
                f"has a window of {self.window}, of which burn_in and burn_out leave nothing. "
                "Lengthen the window, or shorten those."
            )
        return self
