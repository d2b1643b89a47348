"""The [switchback] section."""

from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from armwise.spec.fields import Flag, Label, Location, Section
from armwise.spec.limits import MOST_REGIONS, at_most
from armwise.spec.times import LONGEST_DAYS, Duration, Moment
from armwise.text import folded

Balance = Literal["none", "window", "region-day"]


def _distinct(regions: tuple[str, ...]) -> tuple[str, ...]:
    regions = tuple(region.strip() for region in regions)
    if not regions or len(set(map(folded, regions))) < len(regions):
        raise ValueError("must list each region once.")
    return regions


Regions = Annotated[tuple[Label, ...], at_most(MOST_REGIONS, "regions"), AfterValidator(_distinct)]


class Switchback(Section):
    window: Duration | None = None
    start: Moment | None = None
    days: Annotated[int, Field(strict=True, gt=0, le=LONGEST_DAYS)] | None = None
    regions: Regions | None = None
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
