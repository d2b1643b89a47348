"""The [planning] section."""

from armwise.spec.fields import Positive, Section
from armwise.spec.times import Duration, Moment


class Planning(Section):
    units_per_day: Positive | None = None
    start: Moment | None = None
    outages: tuple[Moment, ...] = ()
    carryover: Duration | None = None
