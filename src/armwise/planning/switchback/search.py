"""The search for the window, burn-in and balance with the least error."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta

from armwise.planning.questions import Extent
from armwise.planning.switchback.bench import FEW_UNITS, Bench, Trial
from armwise.planning.switchback.designs import Design, own_design, rebalanced
from armwise.planning.switchback.questions import (
    WindowQuestion,
    measured_question,
    rough_question,
    traffic_of,
)
from armwise.planning.traffic import YEAR
from armwise.results.switchback_plan import Accuracy, CandidateDesign, Scenario
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.times import written
from armwise.stats.inference import NotEstimableError
from armwise.stats.series.anomalies import WEEK

# A history tells errors apart no better than this. Within it, the file's own design is kept,
# and balance is not worth its fragile draw.
_TIE = 1.03
_REBALANCED, _MOST_ROUNDS = 3, 3
_WEEKS_OF_A_YEAR = YEAR // WEEK * WEEK


@dataclass(frozen=True)
class Contest:
    """Designs beside the planned one, on its metric, scale and effect."""

    bench: Bench
    planned: Design
    question: WindowQuestion
    days: int

    @property
    def effect(self) -> float:
        """The planned one, or else the least that the plan can detect."""
        found = self.question.effect(self.days) or self.question.detectable(Extent(days=self.days))
        return found or 0.0

    def question_for(self, design: Design) -> WindowQuestion:
        trial, carryover = self._trial(design), self.bench.spec.planning.carryover
        factor = self._variance(design) / self._variance(self.planned)
        return replace(
            self.question,
            course=self.question.with_variance(factor).course,
            traffic=traffic_of(design, self.bench.slices.regions),
            effective=trial.precision.effective / trial.precision.units,
            recovered=1.0 if carryover is None else trial.recovered[carryover],
        )

    def accuracy(self, design: Design) -> Accuracy:
        question = self.question_for(design)
        return self._accuracy(question.recovered, question.std_error(self.days))

    def best_of(self, designs: list[Design]) -> list[Design]:
        """In order of their error, without those that a test this short could not analyse."""
        own, extent = own_design(self.bench.spec), Extent(days=self.days)

        def error(design: Design) -> float:
            handicap = _TIE ** ((design != own) + (design != own and design.balance != "none"))
            units = self._trial(design).precision.effective
            doubt = max((2 * units) ** -0.5 - (2 * FEW_UNITS) ** -0.5, 0)
            return self.accuracy(design).total_error * handicap * (1 + doubt)

        usable = [one for one in designs if self.question_for(one).detectable(extent)]
        return sorted(usable, key=error) or [self.planned]

    def candidate(self, design: Design) -> CandidateDesign:
        question, trial = self.question_for(design), self._trial(design)
        extent, error = Extent(days=self.days), question.std_error(self.days)
        candidate = CandidateDesign(
            window=written(design.window),
            window_seconds=design.window.total_seconds(),
            burn_in=written(design.burn_in),
            balance=design.balance,
            planned=design == self.planned,
            in_file=design == own_design(self.bench.spec),
            units=round(question.units_in(extent)),
            std_error=error,
            power=question.power(extent),
            days=question.weeks() if question.effect(self.days) else None,
        )
        if self.bench.spec.planning.carryover is None:
            scenarios = (
                Scenario(carryover=written(delay), recovered=share)
                for delay, share in trial.recovered.items()
            )
            return replace(candidate, scenarios=tuple(scenarios))
        total = None
        if trial.with_carryover:
            precision, recovered = trial.with_carryover
            wider = math.sqrt(precision.variance / trial.precision.variance)
            total = self._accuracy(recovered, error * wider)
        return replace(candidate, own_window=self.accuracy(design), with_carryover=total)

    def _accuracy(self, recovered: float, error: float) -> Accuracy:
        bias = (recovered - 1) * self.effect + 0.0
        total = math.hypot(bias, error)
        return Accuracy(recovered=recovered, bias=bias, std_error=error, total_error=total)

    def _trial(self, design: Design) -> Trial:
        return self.bench.trial(self.question.name, design)

    def _variance(self, design: Design) -> float:
        return self.bench.variance(self.question.name, design) / self._trial(design).scale ** 2


def estimable(bench: Bench, name: str, designs: list[Design]) -> list[Design]:
    found = []
    for design in designs:
        with suppress(NotEstimableError):
            bench.variance(name, design)
            found.append(design)
    return found


def nearest(spec: ExperimentSpec, designs: list[Design]) -> list[Design]:
    """In order of how near they are to windows of four carryovers, which is seldom far off."""
    usual = 4 * (spec.planning.carryover or timedelta(0))
    return sorted(designs, key=lambda design: (abs(design.window - usual), design))


def search(
    bench: Bench, name: str, designs: list[Design], effect: float | None, days: int | None
) -> tuple[Design, list[Design]]:
    """The best design and all that were tried. Without `days`, at the length that it needs.

    A longer test favours less bias, and less bias may take longer, so the two are settled in turn.
    """
    best, timed = nearest(bench.spec, designs)[0], list(designs)
    # Measuring a design at every length is slow, so rough rounds come first.
    for question_of in (rough_question, measured_question):
        seen: list[Design] = []
        while best not in seen and len(seen) < _MOST_ROUNDS:
            seen.append(best)
            question = question_of(bench, name, best, effect)
            contest = Contest(bench, best, question, days or question.weeks() or _WEEKS_OF_A_YEAR)
            for leader in contest.best_of(timed)[:_REBALANCED]:
                others = estimable(bench, name, rebalanced(leader, bench.slices.regions))
                designs = sorted({*designs, *others})
            best = contest.best_of(designs)[0]
    return best, designs
