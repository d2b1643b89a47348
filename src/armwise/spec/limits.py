"""How much an experiment may hold. Limits of a single step stand beside that step."""

from collections.abc import Sized
from typing import TypeVar

from pydantic import AfterValidator

Items = TypeVar("Items", bound=Sized)

MOST_ARMS = 1_024
MOST_REGIONS = 2_000
MOST_METRICS = 500
MOST_EVENT_TABLES = 50
MOST_PHASES = 50
MOST_SEGMENTS = 20
MOST_COLUMNS = 200  # in any other list
MOST_RULES = 1_000
MOST_RESAMPLES = 100_000
MOST_PATH_POINTS = 400
MOST_GROUPS = 100
MOST_PLANNED_UNITS = 10**12
# Sums of powers of anything beyond these would overflow, or vanish.
SMALLEST, LARGEST = 1e-50, 1e50


def at_most(most: int, things: str) -> AfterValidator:
    def check(items: Items) -> Items:
        if len(items) > most:
            raise ValueError(f"has {len(items):,} {things}; the limit is {most:,}. List fewer.")
        return items

    return AfterValidator(check)
