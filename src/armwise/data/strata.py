"""Strata under which a sample of a history keeps the few units that decide its noise."""

from collections.abc import Sequence

from sqlglot import exp

from armwise.data.engine import Table
from armwise.data.sql import Expr, call, number, or_zero, when
from armwise.data.units import Outcome

_ROUNDING = 1e-6  # in standard deviations
_TIED = 1e-100


def by_extremity(table: Table, outcome: Outcome, covariates: Sequence[Expr]) -> Expr:
    """By how far out a unit lies, in its outcome or in any covariate, and by its outcome's side.

    Squared distances within a stratum differ by a factor of e at most, so no tail is too heavy.
    """
    top, bottom = outcome.numerator, outcome.bottom
    counted, averages = table.where(outcome.presence_key), (call("AVG", x) for x in covariates)
    tops, bottoms, *means = counted.summarize([call("SUM", top), call("SUM", bottom), *averages])
    if not bottoms:
        return number(0)
    residual = top - number(tops / bottoms) * bottom
    centred = [or_zero(x - number(mean or 0)) for x, mean in zip(covariates, means, strict=True)]
    centred.insert(0, residual)
    variances = counted.summarize([call("AVG", x * x) for x in centred])
    scores = [x / number(v**0.5 or 1) for x, v in zip(centred, variances, strict=True)]
    furthest = call("GREATEST", number(0), *(call("ABS", score) for score in scores))
    distance = number(1) + call("FLOOR", number(2) * call("LN", number(1) + furthest))
    signed = when(scores[0] > number(_ROUNDING), distance, number(0) - distance)
    return when(outcome.presence_key, signed, number(0))


def by_nearness(stratum: Expr, distance: Expr) -> Expr:
    """Those strata, each divided by the distance from a quantile, which the nearest rows decide."""
    scale = call("FLOOR", call("LN", call("GREATEST", or_zero(distance), number(_TIED))))
    return exp.paren(stratum) + number(1_000) * scale
