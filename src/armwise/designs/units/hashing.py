"""The hash that assigns units. Running experiments depend on every byte: never change it."""

import math
import re
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from hashlib import sha256
from itertools import accumulate
from numbers import Integral, Real
from typing import SupportsInt, cast
from uuid import UUID

from armwise.errors import ArmwiseError
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.times import in_zone
from armwise.text import BLANK_IDS, listed, quoted

VERSION = 1
_SCALE = 2**48  # six bytes, which any language's doubles hold exactly
_SPACES = " \t\r\n\u00a0"
_WHOLE = re.compile(r"(-?[0-9]+)\.0+")
_ROUNDED = re.compile(r"[0-9]\.[0-9]+[eE]\+[0-9]+")


def unit_key(unit: object) -> str:
    """An id as the text that is hashed: 7, "7" and 7.0 are "7", and "007" stays as it is."""
    if not isinstance(unit, str):
        unit = _as_text(unit)
    key = unit.strip(_SPACES)
    if key.lower() in BLANK_IDS:
        raise ArmwiseError(
            f"The unit id {quoted(key)} stands for a blank, and all such units would share one "
            "arm. Give each its own id, or leave them out of the experiment."
        )
    if "." not in key:
        return key
    if _ROUNDED.fullmatch(key):
        raise ArmwiseError(f"The unit id {key} has lost digits. Keep long ids as text or integers.")
    whole = _WHOLE.fullmatch(key)
    return whole[1] if whole else key


def _as_text(unit: object) -> str:
    if isinstance(unit, bool) or not isinstance(unit, Real | Decimal | UUID | None):
        raise ArmwiseError(f"A unit id is text, a number or a UUID, not {type(unit).__name__}.")
    if isinstance(unit, Integral) or not isinstance(unit, Real) or math.isnan(unit):
        return str(unit)
    if math.isinf(unit) or unit + 1 == unit:
        raise ArmwiseError(
            f"The unit id {unit} has lost digits. Keep long ids as text or integers."
        )
    return str(int(cast(SupportsInt, unit))) if unit % 1 == 0 else str(unit)


def salt(*parts: object) -> str:
    return "".join(f"{part}|" for part in (f"armwise{VERSION}", *parts))


def digest(salted: str, key: str) -> bytes:
    return sha256((salted + key).encode(errors="surrogatepass")).digest()


def draw(hashed: bytes, number: int) -> float:
    """One of a digest's independent numbers, from 0 up to 1."""
    return int.from_bytes(hashed[6 * number : 6 * number + 6]) / _SCALE


@dataclass(frozen=True)
class Split:
    arms: tuple[str, ...]
    edges: tuple[float, ...]  # where each arm's interval ends; the last is 1

    @classmethod
    def of(cls, weights: Mapping[str, float]) -> "Split":
        # Sorted, so that the order of [split] is no part of the draw.
        arms = tuple(sorted(weights))
        totals = list(accumulate(weights[arm] for arm in arms))
        if math.isinf(totals[-1]):
            raise ArmwiseError("The shares of the arms are too large to add. Use percentages.")
        return cls(arms, tuple(total / totals[-1] for total in totals))

    def position(self, point: float) -> int:
        return bisect_right(self.edges, point, hi=len(self.arms) - 1)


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
