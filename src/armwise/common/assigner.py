"""Which units enter an experiment, and in which arm. One unit takes microseconds."""

from bisect import bisect_right
from collections.abc import Mapping
from datetime import date, datetime, time

from armwise.common.hashing import Split, digest, draw, salt, unit_key
from armwise.errors import ArmwiseError
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.times import in_zone
from armwise.text import listed, quoted

# What each of a digest's numbers decides.
ARM, TRAFFIC, SPARE = range(3)


def balanced_strata(spec: ExperimentSpec) -> tuple[str, ...]:
    return () if spec.assignment.stratify is False else spec.data.strata


class Assigner:
    def __init__(self, spec: ExperimentSpec, weights: Mapping[str, float]) -> None:
        """`weights` hold before any phase."""
        settings = spec.assignment
        if settings.stratify and not spec.data.strata:
            raise ArmwiseError(
                "assignment.stratify needs data.strata. Under [data], name the columns, such as "
                'strata = ["country"].'
            )
        self.strata = balanced_strata(spec)
        self.splits = [Split.of(split) for split in (weights, *(p.split for p in spec.phases))]
        self.arms = self.splits[0].arms
        self._zone = spec.data.zone
        self._starts = [in_zone(phase.start, self._zone).timestamp() for phase in spec.phases]
        self._salt, self._traffic = salt("unit", spec.name, spec.seed), settings.traffic
        self._layer_salt, self._slice = salt("layer", settings.layer), settings.slice

    def enrol(self, key: str) -> bytes | None:
        """The unit's digest, or None if it stays out of the experiment."""
        part = self._slice
        if part and not part[0] <= draw(digest(self._layer_salt, key), 0) < part[1]:
            return None
        hashed = digest(self._salt, key)
        return hashed if self._traffic == 1 or draw(hashed, TRAFFIC) < self._traffic else None

    def phase_at(self, seconds: float) -> int:
        """A position in `splits`."""
        return bisect_right(self._starts, seconds)

    def arm_for(self, unit: object, first_exposed: object) -> str | None:
        if self.strata:
            raise ArmwiseError(
                f"Units are balanced within {listed(self.strata)}, so a unit's arm depends on the "
                "whole list. Look it up in the table that assign writes; or, to assign one unit "
                "at a time and use strata only in the analysis, set stratify = false under "
                "[assignment] before the test starts."
            )
        split = self.splits[self.phase_at(self._seconds(first_exposed)) if self._starts else 0]
        hashed = self.enrol(unit_key(unit))
        return None if hashed is None else split.arms[split.position(draw(hashed, ARM))]

    def _seconds(self, moment: object) -> float:
        # pandas' missing time passes for a datetime, but does not equal itself.
        if not isinstance(moment, date) or moment != moment:
            raise ArmwiseError(
                "With [[phases]], a unit's arm follows the phase of its first exposure. Pass that "
                f"datetime as first_exposed, the same on every call, not {quoted(moment)}."
            )
        moment = moment if isinstance(moment, datetime) else datetime.combine(moment, time())
        return in_zone(moment, self._zone).timestamp()
