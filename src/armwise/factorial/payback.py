"""Each policy's added cost over its added margin per day."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from armwise.common.look import Look
from armwise.common.units import Population, require_unit_totals
from armwise.data.sql import all_of
from armwise.data.summaries import summarize
from armwise.data.units import Outcome
from armwise.factorial.terms import Terms
from armwise.results.payback import Payback
from armwise.stats.comparison import ConstantError
from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import Floats
from armwise.stats.policies.contrasts import Contrast, Ratio, contrasts
from armwise.stats.policies.fit import Fit, fit
from armwise.stats.policies.payback import periods, skewed_scores
from armwise.stats.policies.regression import confounded


@dataclass(frozen=True)
class PaybackFits:
    """On the same units and covariates, so that the variance of their sum gives a covariance."""

    cost: Fit | None  # None where it is the same for every unit
    margin: Fit | None
    both: Fit | None
    days: float

    def of(
        self, changes: Floats, look: Look, luck: float = 0.0, stretch: float = 1.0
    ) -> list[Payback | None]:
        """For a winner, the margin loses `luck` standard errors, and the interval is stretched."""
        fits, zeros = (self.cost, self.margin, self.both), np.zeros(len(changes))
        cost, margin, _ = (changes @ one.coefficients if one else zeros for one in fits)
        costs, margins, both = (one.spread(changes).variance if one else zeros for one in fits)
        df = self.margin.spread(changes).df if self.margin else zeros + np.inf
        alpha = look.spec.analysis.alpha
        pairs = zip(_each(self.cost, changes), _each(self.margin, changes), strict=True)
        skewed = np.transpose([skewed_scores(*pair, alpha) for pair in pairs])
        scores = stretch * np.maximum(skewed, -stdtrit(df, alpha / 2))
        figures = np.array([cost, margin, costs, (both - costs - margins) / 2, margins, *scores])
        found = (periods(Ratio(*own[:5]), own[5:], luck) for own in figures.T.tolist())
        return [
            Payback.of(counts, self.days) if change.any() else None
            for counts, change in zip(found, changes, strict=True)
        ]


def _each(model: Fit | None, changes: Floats) -> list[Contrast | None]:
    return contrasts(model, changes, 0 * changes[0]) if model else [None] * len(changes)


def payback_fits(population: Population, terms: Terms) -> PaybackFits | None:
    spec, units = terms.spec, population.units
    if spec.payback is None:
        return None
    names = spec.payback.cost, spec.payback.margin
    cost, margin = (units.outcomes[name] for name in names)
    require_unit_totals(units, names)
    totals = cost.numerator, margin.numerator, cost.numerator + margin.numerator
    present = all_of([cost.presence_key, margin.presence_key])
    outcomes = {str(index): Outcome(total, present=present) for index, total in enumerate(totals)}
    covariates = [
        name
        for name in dict.fromkeys(name for own in names for name in population.covariates[own])
        if name not in units.covariates.follow_rows
    ]
    summaries = summarize(
        replace(units, outcomes=outcomes),
        list(population.shares),
        dict.fromkeys(outcomes, covariates),
    )
    fits: list[Fit | None] = []
    for plain in summaries.values():
        summary = plain.with_blocks(spec.data.strata)
        try:
            fits.append(fit(summary.cells, terms.fitted, summary.skew_from, may_be_exact=True))
        except ConstantError:
            fits.append(None)
        except NotEstimableError:
            return None
        if len(confounded(summary.cells, terms.fitted)) > 1:
            return None
    cost_fit, margin_fit, both = fits
    days = spec.payback.days_of(spec.metrics[spec.payback.margin])
    return PaybackFits(cost_fit, margin_fit, both, days)
