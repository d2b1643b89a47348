"""What the analysis of several tests on the same units returns."""

from dataclasses import dataclass

from armwise.results.records import Analysis, Check, Document


@dataclass(frozen=True, kw_only=True)
class Cell:
    """The units that are in one arm of each of two tests."""

    first_arm: str
    second_arm: str
    units: int
    value: float | None
    ci_low: float | None
    ci_high: float | None


@dataclass(frozen=True, kw_only=True)
class Interaction:
    first: str
    second: str
    metric: str
    units: int
    df: int | None
    p_value: float | None
    p_adjusted: float | None = None
    cells: tuple[Cell, ...]
    note: str | None = None


@dataclass(frozen=True, kw_only=True)
class Together(Document):
    verdict: str
    experiments: tuple[Analysis, ...]
    interactions: tuple[Interaction, ...]
    checks: tuple[Check, ...]
