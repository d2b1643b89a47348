"""The [planning] section."""

from armwise.spec.fields import Positive, Section
from armwise.spec.times import Duration


class Planning(Section):
    units_per_day: Positive | None = None
    carryover: Duration | None = None
