"""Design-based estimation: predict with a multilevel model, infer from the randomisation."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from armwise.designs.switchback.stats.estimates import Estimates, RedrawnEstimates, each_arm
from armwise.designs.switchback.stats.panel import PanelOutcome, Runs, effective_count, inverse
from armwise.designs.switchback.stats.randomizer import Randomizer
from armwise.designs.switchback.stats.residuals import Residuals, expected_size, outcome_predictor
from armwise.stats.moments import Floats, Indices, Mask
from armwise.stats.tails import of_two_arms


def tail_errors(value: float, std_error: float, contrast: Floats, residuals: Floats) -> Floats:
    """Lower bounds on one run's standard error below and above the estimate, for heavy tails.

    Redrawing tests an effect that shifts every row alike. One that multiplies the outcome also
    multiplies its tail, which the smaller arm may lack.
    """
    arms = np.array([contrast > 0, contrast < 0])
    units, parts = arms.sum(axis=1), arms @ (contrast * residuals) ** 2
    if not (std_error > 0 and units.all() and parts.any()):
        return np.zeros(2)
    square, variance = np.mean(residuals**2), std_error**2
    pooled = variance * square * (contrast @ contrast) / parts.sum()
    skewness = float(np.mean(residuals**3) / square**1.5)
    return np.array(of_two_arms(value, skewness, units, parts, variance=variance, pooled=pooled))


REDRAWS = 1_999
# Units in the smallest arm that are needed to estimate carryover at all, and to rely on it.
_FOR_CARRYOVER, _TO_SEPARATE = 15, 50
# With this many effective units in the smallest arm, a t-test does as well as redrawing.
FOR_T_TEST = 1_000
# And with this many, the arm holds its share of the busy units.
_FOR_EVEN_LOAD = 50
# The power of its load that a unit's effect may grow with. Congestion grows faster than load.
_STEEPEST = 1.5
_CELLS_AT_ONCE = 4_000_000


@dataclass(frozen=True)
class _Solution:
    """The estimating equations, solved for each arm's effect and perhaps its carryover."""

    contrasts: Floats  # (runs, arms - 1, units), of each unit's own arm
    regressors: Floats  # (runs, terms, units)
    inverse: Floats  # (runs, terms, terms)
    effects: Floats  # (runs, terms)
    residuals: Floats  # (runs, units)


class DesignBasedModel:
    """Estimates effects from residuals, and judges them by how the schedule was drawn.

    `without` names what the predictor leaves out. None leaves out all of it, which is the plain
    randomisation test.
    """

    def __init__(
        self,
        outcome: PanelOutcome,
        known: Mask,
        randomizer: Randomizer,
        without: Collection[str] | None = (),
    ) -> None:
        self._panel = panel = outcome.panel
        self._known, self._randomizer = known, randomizer
        self._drawn: dict[int, list[Indices]] = {}
        previous = panel.layout.previous
        self._followers = np.flatnonzero((previous >= 0) & known[previous] & known & panel.active)
        smallest = randomizer.shares.min()
        informative = smallest * np.count_nonzero(panel.size[self._followers])
        self.sees_carryover = informative >= _FOR_CARRYOVER
        self.separates_carryover = without is not None and informative >= _TO_SEPARATE
        self._outcome, self._expected = outcome, panel.size
        if without is not None or panel.covariates.size:
            self._expected = expected_size(panel, known, randomizer)
        self._predictor = None
        if without is not None:
            # The next unit is a good hint, but holds this one's carryover unless that is removed.
            left_out = without if self.separates_carryover else (*without, "neighbours")
            self._predictor = outcome_predictor(outcome, left_out)
        effective = effective_count(panel.size**2)
        self._df = max(effective - 1, 1)
        shares = randomizer.shares
        self._rarest = float(np.exp(len(panel.filled) * shares @ np.log(shares)))
        self.redraws = smallest * effective < FOR_T_TEST
        busy = smallest * effective_count(outcome.load**2)
        self._allows_for_load = without is not None and busy < _FOR_EVEN_LOAD

    def effects(self, runs: Runs, seed: int) -> list[Estimates]:
        """Each arm's effect within its own window."""
        return self._estimates(
            self._solve(runs, self._with_neighbours, self.separates_carryover), 1, 0, seed
        )

    def carryover(self, runs: Runs, seed: int) -> list[Estimates]:
        """Each arm's effect on the next window."""
        return self._estimates(self._solve(runs, self._without_neighbours, True), 0, 1, seed)

    def totals(self, runs: Runs, seed: int) -> list[Estimates]:
        """Each arm's effect on its own window and the next together, as a launch would have."""
        return self._estimates(self._solve(runs, self._without_neighbours, True), 1, 1, seed)

    @property
    def unexplained(self) -> Floats:
        """What the other units and the covariates leave of each unit's total."""
        return np.asarray(self._with_neighbours(self._outcome.total[None])[0])

    @cached_property
    def _with_neighbours(self) -> Residuals:
        return self._residuals(hints=True)

    @cached_property
    def _without_neighbours(self) -> Residuals:
        """Residuals for carryover, which a prediction from the previous unit would imitate."""
        return self._residuals(hints=False)

    def _residuals(self, hints: bool) -> Residuals:
        predict = (
            np.zeros_like if self._predictor is None else partial(self._predictor, hints=hints)
        )
        return Residuals(self._outcome, self._expected, self._randomizer, predict)

    def _lagged(self, values: Floats, unknown: float) -> Floats:
        lagged = np.full(values.shape, unknown)
        lagged[:, self._followers] = values[:, self._panel.layout.previous[self._followers]]
        return lagged

    def _solve(self, runs: Runs, residuals_of: Residuals, with_carryover: bool) -> _Solution:
        arms, shares = range(1, runs.arm_count), self._randomizer.shares
        contrasts = [self._randomizer.contrast(runs.arms, arm) for arm in arms]
        treated = [(runs.arms == arm).astype(float) for arm in arms]
        instruments = list(contrasts)
        if with_carryover:
            instruments += [self._lagged(contrast, 0.0) for contrast in contrasts]
            treated += [self._lagged(treated[arm - 1], shares[arm]) for arm in arms]
        residual = residuals_of(runs.total)
        regressors = np.stack([residuals_of(self._panel.size * item) for item in treated], axis=1)
        stacked = np.stack(instruments, axis=1)
        inverted = inverse(stacked @ regressors.mT)
        effects = (inverted @ (stacked @ residual[:, :, None]))[:, :, 0]
        residuals = residual - (effects[:, None, :] @ regressors)[:, 0]
        return _Solution(np.stack(contrasts, axis=1), regressors, inverted, effects, residuals)

    def _estimates(self, solution: _Solution, own: int, later: int, seed: int) -> list[Estimates]:
        others, terms = solution.contrasts.shape[1], solution.effects.shape[1]
        weights = np.hstack([own * np.eye(others), later * np.eye(others)])[:, :terms]
        return [self._infer(solution, arm, row, seed) for arm, row in enumerate(weights, 1)]

    def _infer(self, solution: _Solution, arm: int, weights: Floats, seed: int) -> Estimates:
        """The sum of `weights` * effects, whose error is a sum over the units' own draws."""
        mixing = weights @ solution.inverse
        per_gap = weights / (weights @ weights) @ solution.regressors
        # Residuals at the estimate, and their change for each step that the effect is lower.
        loads = [self._loads(mixing, values) for values in (solution.residuals, per_gap)]
        at_estimate, slope = ((solution.contrasts * load).sum(axis=1) for load in loads)
        own = [load[:, arm - 1] for load in loads]
        squares = (at_estimate**2).sum(axis=1)
        with np.errstate(invalid="ignore"):
            variance = squares * self._randomizer.balance_factor(own[0], arm)
        (plain,) = each_arm((solution.effects @ weights)[:, None], variance[:, None], self._df)
        if not self.redraws:
            return plain
        observed = np.stack([squares, (at_estimate * slope).sum(axis=1), (slope**2).sum(axis=1)])
        score, spread = self._redrawn(arm, own[0], own[1], seed)
        contrast = solution.contrasts[:, arm - 1]
        load, tails = self._relative_load(contrast, arm), self._tail_errors(plain, contrast, own[0])
        estimate = plain.value, plain.std_error, plain.df
        return RedrawnEstimates(*estimate, observed, score, spread, self._rarest, load, tails)

    def _tail_errors(self, plain: Estimates, contrast: Floats, residuals: Floats) -> Floats:
        if self._predictor is None:
            return np.zeros((2, len(contrast)))
        filled = self._panel.filled
        runs = plain.value, plain.std_error, contrast[:, filled], residuals[:, filled]
        return np.array(list(map(tail_errors, *runs))).reshape(-1, 2).T

    def _relative_load(self, contrast: Floats, arm: int) -> Floats | float:
        """(runs,): the steepest effect in the smaller arm, as a share of its size in all units.

        The larger arm sets what is expected of a unit, so the effect shows in the other's units.
        """
        if not self._allows_for_load:
            return 1.0
        weights, effect = self._panel.size / self._panel.size.sum(), self._outcome.load**_STEEPEST
        effect = effect / (weights @ effect)
        shares = self._randomizer.shares
        smaller = contrast > 0 if shares[arm] <= shares[0] else contrast < 0
        own = smaller @ (weights * effect) / np.maximum(smaller @ weights, 1e-300)
        # What is beyond three errors of the draw is the arm's own effect on volume.
        odds = 1 / min(shares[arm], shares[0]) - 1
        most = np.exp(min(3 * np.sqrt(odds) * np.linalg.norm(weights * (effect - 1)), 100))
        return np.asarray(np.clip(own, 1 / most, most))

    def _loads(self, mixing: Floats, values: Floats) -> Floats:
        """(runs, arms - 1, units): what a contrast multiplies, in its window and the next."""
        others = len(self._randomizer.shares) - 1
        loads = mixing[:, :others, None] * values[:, None, :]
        if mixing.shape[1] > others:
            leaders = self._panel.layout.previous[self._followers]
            loads[:, :, leaders] += mixing[:, others:, None] * values[:, None, self._followers]
        return np.asarray(loads * self._known)

    def _redrawn(self, arm: int, level: Floats, slope: Floats, seed: int) -> tuple[Floats, Floats]:
        linear, quadratic = np.stack([level, slope]), np.stack([level**2, level * slope, slope**2])
        scores, spreads = [], []
        for arms in self._schedules(seed):
            contrast = self._randomizer.contrast(arms, arm).T
            scores.append(linear @ contrast)
            spreads.append(quadratic @ contrast**2)
        return np.concatenate(scores, axis=2), np.concatenate(spreads, axis=2)

    def _schedules(self, seed: int) -> list[Indices]:
        """The redraws, in batches. Like the real schedule, each has enough units in every arm."""
        if seed not in self._drawn:
            rng, filled = np.random.default_rng([seed, 1]), self._panel.filled
            batch = max(_CELLS_AT_ONCE // len(self._known), 1)
            sizes = np.diff([*range(0, REDRAWS, batch), REDRAWS])
            draws = (self._randomizer.draw_analysable(rng, size, filled) for size in sizes)
            self._drawn = {seed: [arms.astype(np.int16) for arms in draws]}
        return self._drawn[seed]
