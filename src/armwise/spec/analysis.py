"""The [analysis] section."""

from typing import Annotated

from pydantic import Field

from armwise.spec.fields import Count, Flag, Number, Section, Share
from armwise.spec.times import Moment


class AnalysisSettings(Section):
    alpha: Annotated[Number, Field(gt=0, lt=0.5)] = 0.05
    power: Share = 0.8
    as_of: Moment | None = None
    sequential: Flag = False
    planned_units: Count | None = None
