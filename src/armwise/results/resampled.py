"""What a bootstrap adds to an effect. The field names are the JSON keys."""

from dataclasses import dataclass

from armwise.results.records import Effect


@dataclass(frozen=True, kw_only=True)
class Distribution:
    """The estimate over the resamples, with a histogram of equal bins."""

    resamples: int
    bias: float
    peaks: int
    percentile_low: float
    percentile_high: float
    start: float
    bin_width: float
    counts: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class ResampledEffect(Effect):
    distribution: Distribution
