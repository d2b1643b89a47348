"""The [planning] section."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from armwise.spec.fields import Number, Positive, Section
from armwise.spec.times import Duration, Moment

_USUAL_SHARE = 0.5  # of an effect, that arrives late


class Planning(Section):
    units_per_day: Positive | None = None
    start: Moment | None = None
    outages: tuple[Moment, ...] = ()
    carryover: Duration | None = None
    carryover_share: Annotated[Number, Field(gt=0, le=1)] = _USUAL_SHARE

    @model_validator(mode="after")
    def _says_how_late(self) -> Self:
        if self.carryover is None and self.carryover_share != _USUAL_SHARE:
            raise ValueError(
                'has a carryover_share, but no carryover. Add one such as carryover = "30m", or '
                "remove the share."
            )
        return self
