"""How long a policy takes to earn back what it costs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Payback:
    """In days; None stands for never."""

    days: float | None
    low: float | None
    high: float | None

    @classmethod
    def of(cls, periods: Sequence[float | None], days: float) -> Self:
        return cls(*(None if count is None else float(count * days) for count in periods))

    def is_within(self, limit: float) -> bool:
        return self.high is not None and self.high <= limit

    def is_beyond(self, limit: float) -> bool:
        return self.low is None or self.low > limit


def payback_in_words(payback: Payback, limit: float | None) -> str:
    stated = f", against a limit of {limit:g}" if limit else ""
    if payback.days is None:
        return "it never pays back" if payback.low is None else "it may never pay back"
    if payback.high == 0:
        return "it has no added cost to pay back"
    high = "never" if payback.high is None else f"{payback.high:,.0f}"
    return f"it pays back in {payback.days:,.0f} days ({payback.low or 0:,.0f} to {high}){stated}"
