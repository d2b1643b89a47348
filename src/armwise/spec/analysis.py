"""The [analysis] section."""

from typing import Annotated

from pydantic import Field

from armwise.spec.fields import USUAL_SIZE, Amount, Count, Flag, Number, Positive, Section, Share
from armwise.spec.limits import MOST_PATH_POINTS, MOST_PLANNED_UNITS
from armwise.spec.times import Moment


class Prior(Section):
    """A normal distribution of the lift toward the better side; 0.02 is 2%."""

    mean: Amount = 0.0
    sd: Positive


class AnalysisSettings(Section):
    alpha: Annotated[Number, Field(gt=0, lt=0.5), USUAL_SIZE] = 0.05
    power: Share = 0.8
    as_of: Moment | None = None
    sequential: Flag | None = None
    planned_units: Annotated[Count, Field(le=MOST_PLANNED_UNITS)] | None = None
    path_points: Annotated[int, Field(strict=True, ge=0, le=MOST_PATH_POINTS)] | None = None
    prior: Prior | None = None
