"""The interval of a policy's payback. Without an effect it costs the same, and never pays."""

from dataclasses import dataclass
from functools import partial

import numpy as np

import armwise
from armwise.designs.factorial.ranking import PaybackFits
from armwise.workflows.interim import InterimAnalysis

from support.arrays import Sample, cells_of
from support.calibrate.factorial import model_of, winner_of
from support.calibrate.scoring import ALPHA, Outcome, Study, misses
from support.promotions import EFFECTS, SETTINGS, TERMS

PAYBACK, DAYS = "Payback", 30
_LOOK = InterimAnalysis.at(armwise.Experiment(design="ab"), 1)
_COSTS = np.array([0.5, 0.6, 0.9, 0.2, 0.1])
# A small arm's policy: the second level of the first factor and the third of the next.
_POLICY = TERMS[7] - TERMS[0]


@dataclass(frozen=True)
class Offer:
    margin: object  # one of the promotions' settings
    is_redeemed: bool  # only buyers cost anything, and in proportion to what they spend
    is_winner: bool = False

    def sample(self, rng, has_effect):
        """The arms, costs, margins and covariate."""
        arm, margin, _, features = self.margin.sample(rng, self.gains(has_effect))
        cost = TERMS[arm, 1:] @ self.costs
        if self.is_redeemed:
            cost *= margin / (self.margin.base + TERMS[arm, 1:] @ self.gains(has_effect))
        return arm, cost, margin, features[:, 0]

    @property
    def costs(self):
        return _COSTS * self.margin.step

    def gains(self, has_effect):
        return np.abs(EFFECTS + 0.1) * 2 * self.margin.step * has_effect


def paybacks_of(arm, cost, margin, covariate):
    totals = (Sample(arm, total, None, [covariate]) for total in (cost, margin, cost + margin))
    return PaybackFits(*(model_of(cells_of(own), may_be_exact=True) for own in totals), DAYS)


def winners_payback(fits):
    change, gain, luck = winner_of(fits.margin)
    return change, fits.of(change[None], _LOOK, luck.bias / gain.std_error, luck.stretch(ALPHA))[0]


def _run(offer, rng, has_effect):
    fits = paybacks_of(*offer.sample(rng, has_effect))
    change, found = (
        winners_payback(fits) if offer.is_winner else (_POLICY, *fits.of(_POLICY[None], _LOOK))
    )
    if not has_effect:
        return {PAYBACK: Outcome(found.high is not None)}
    truth = DAYS * (change[1:] @ offer.costs) / (change[1:] @ offer.gains(True))
    return {PAYBACK: Outcome(found.low is None or misses((found.low, found.high), truth))}


OFFERS = {
    f"{SETTINGS[1].title}; a fixed cost": Offer(SETTINGS[1], False),
    f"{SETTINGS[2].title}; a cost per buyer": Offer(SETTINGS[2], True),
    f"{SETTINGS[4].title}; a fixed cost": Offer(SETTINGS[4], False),
    f"{SETTINGS[4].title}; a discount, the winner": Offer(SETTINGS[4], True, is_winner=True),
}
STUDIES = [Study.of_runs(title, partial(_run, offer)) for title, offer in OFFERS.items()]
