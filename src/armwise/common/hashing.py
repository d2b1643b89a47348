"""The hash that assigns units. Running experiments depend on every byte: never change it."""

import math
import re
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from hashlib import sha256
from itertools import accumulate
from numbers import Integral, Real
from typing import SupportsInt, cast
from uuid import UUID

from armwise.errors import ArmwiseError
from armwise.text import BLANK_IDS, quoted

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
