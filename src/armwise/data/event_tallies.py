"""What each arm's units show of faults in the logging of events."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from sqlglot import exp

from armwise.data.sql import Expr, is_known
from armwise.data.unit_arrays import position_among
from armwise.data.units import Outcome, Units
from armwise.spec.limits import MOST_ARMS
from armwise.stats.moments import Floats


@dataclass(frozen=True)
class Traces:
    """Columns of the table of units, which are blank for a unit without events."""

    lead: Mapping[str, Expr]  # by metric: seconds from the last earlier event to the exposure
    counted: Mapping[str, Expr]  # by metric: the events in the window
    totals: Mapping[str, Outcome]  # by metric, where some events have no id
    strays: tuple[Expr, Expr] | None  # the events with a wrong clock, and all events


@dataclass(frozen=True)
class ArmTally:
    units: Units
    arms: Sequence[str]
    phase_starts: Sequence[Expr]  # whether a unit was exposed after each

    def __call__(self, measures: Sequence[Expr]) -> Floats:
        """The aggregates, as (measures, phases, arms)."""
        table, phases = self.units.table.where(is_known(self.units.arm)), len(self.phase_starts) + 1
        by = [position_among(self.units.arm, self.arms)]
        if self.phase_starts:
            phase = exp.case()
            for index, has_begun in reversed(list(enumerate(self.phase_starts, 1))):
                phase = phase.when(has_begun, exp.convert(index))
            by.append(phase.else_(exp.convert(0)))
        found = table.fetch(measures, by, MOST_ARMS * phases)
        arm, in_phase = np.asarray(found[0]), np.asarray(found[1]) if self.phase_starts else 0
        tally = np.zeros((len(measures), phases, len(self.arms)))
        for own, values in zip(tally, found[len(by) :], strict=True):
            own[in_phase, arm] = np.ma.filled(values, 0)
        return tally
