"""The search for the window and balance with the least error."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, timedelta

from armwise.designs.switchback.planning.candidates import WindowDesign, own_design, rebalanced
from armwise.designs.switchback.planning.evaluator import (
    FEW_UNITS,
    DesignEvaluator,
    DesignPrecision,
    WindowPowerProblem,
    approximate_problem,
    measured_problem,
    traffic_of,
)
from armwise.designs.switchback.planning.result import Accuracy, CandidateDesign, Scenario
from armwise.results.figures import amount
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.times import written
from armwise.stats.inference import NotEstimableError
from armwise.stats.series.anomalies import WEEK
from armwise.workflows.plan.power import PlanSize
from armwise.workflows.plan.traffic import YEAR

# A history tells errors apart no better than this. Within it, the file's own design is kept,
# and balance is not worth its fragile draw.
_TIE = 1.03
_REBALANCED, _MOST_ROUNDS = 3, 3
_WEEKS_OF_A_YEAR = YEAR // WEEK * WEEK


@dataclass(frozen=True)
class DesignComparison:
    """Compares other designs with the planned one, on its metric, scale and effect."""

    evaluator: DesignEvaluator
    planned: WindowDesign
    problem: WindowPowerProblem
    days: int

    @property
    def effect(self) -> float:
        """The planned one, or else the least that the plan can detect."""
        found = self.problem.effect(self.days) or self.problem.detectable(PlanSize(days=self.days))
        return found or 0.0

    def problem_for(self, design: WindowDesign) -> WindowPowerProblem:
        evaluated, carryover = self._evaluate(design), self.evaluator.spec.planning.carryover
        factor = self._variance(design) / self._variance(self.planned)
        return replace(
            self.problem,
            by_duration=self.problem.with_variance(factor).by_duration,
            traffic=traffic_of(design, self.evaluator.slices.entries),
            effective=evaluated.precision.effective / evaluated.precision.units,
            recovered=1.0 if carryover is None else evaluated.recovered[carryover],
        )

    def accuracy(self, design: WindowDesign) -> Accuracy:
        problem = self.problem_for(design)
        share, error = problem.recovered, problem.std_error(self.days)
        bias = (share - 1) * self.effect + 0.0
        total = math.hypot(bias, error)
        return Accuracy(recovered=share, bias=bias, std_error=error, total_error=total)

    def best_of(self, designs: list[WindowDesign]) -> list[WindowDesign]:
        """In order of their error, without those that a test this short could not analyse."""
        own, size = own_design(self.evaluator.spec), PlanSize(days=self.days)

        def error(design: WindowDesign) -> float:
            handicap = _TIE ** ((design != own) + (design != own and design.balance != "none"))
            units = self._evaluate(design).precision.effective
            doubt = max((2 * units) ** -0.5 - (2 * FEW_UNITS) ** -0.5, 0)
            return self.accuracy(design).total_error * handicap * (1 + doubt)

        usable = [one for one in designs if self.problem_for(one).detectable(size)]
        return sorted(usable, key=error) or [self.planned]

    def candidate(self, design: WindowDesign) -> CandidateDesign:
        problem, evaluated = self.problem_for(design), self._evaluate(design)
        size, error = PlanSize(days=self.days), problem.std_error(self.days)
        candidate = CandidateDesign(
            window=written(design.window),
            window_seconds=design.window.total_seconds(),
            burn_in=written(design.burn_in),
            balance=design.balance,
            planned=design == self.planned,
            in_file=design == own_design(self.evaluator.spec),
            allowance=written(design.allowance(self.evaluator.spec.planning.carryover)),
            units=round(problem.units_in(size)),
            std_error=error,
            power=problem.power(size),
            days=problem.weeks() if problem.effect(self.days) else None,
        )
        if self.evaluator.spec.planning.carryover is None:
            scenarios = (
                Scenario(carryover=written(delay), recovered=share)
                for delay, share in evaluated.recovered.items()
            )
            return replace(candidate, scenarios=tuple(scenarios))
        return replace(candidate, own_window=self.accuracy(design))

    def _evaluate(self, design: WindowDesign) -> DesignPrecision:
        return self.evaluator.evaluate(self.problem.name, design)

    def _variance(self, design: WindowDesign) -> float:
        return (
            self.evaluator.variance(self.problem.name, design) / self._evaluate(design).scale ** 2
        )


def estimable(
    evaluator: DesignEvaluator, name: str, designs: list[WindowDesign]
) -> list[WindowDesign]:
    found = []
    for design in designs:
        with suppress(NotEstimableError):
            evaluator.variance(name, design)
            found.append(design)
    return found


def nearest(spec: ExperimentSpec, designs: list[WindowDesign]) -> list[WindowDesign]:
    """In order of how near they are to windows of four carryovers, which is seldom far off."""
    usual = 4 * (spec.planning.carryover or timedelta(0))
    return sorted(designs, key=lambda design: (abs(design.window - usual), design))


def search(
    evaluator: DesignEvaluator,
    name: str,
    designs: list[WindowDesign],
    effect: float | None,
    days: int | None,
) -> tuple[WindowDesign, list[WindowDesign]]:
    """The best design and all that were tried. Without `days`, at the length that it needs.

    A longer test favours less bias, and less bias may take longer, so the two are settled in turn.
    """
    best, timed = nearest(evaluator.spec, designs)[0], list(designs)
    # Measuring a design at every length is slow, so rough rounds come first.
    for problem_of in (approximate_problem, measured_problem):
        seen: list[WindowDesign] = []
        while best not in seen and len(seen) < _MOST_ROUNDS:
            seen.append(best)
            problem = problem_of(evaluator, name, best, effect)
            comparison = DesignComparison(
                evaluator, best, problem, days or problem.weeks() or _WEEKS_OF_A_YEAR
            )
            for leader in comparison.best_of(timed)[:_REBALANCED]:
                others = estimable(evaluator, name, rebalanced(leader, evaluator.slices.regions))
                designs = sorted({*designs, *others})
            best = comparison.best_of(designs)[0]
    return best, designs


_TO_STATE = (
    "To have a design recommended, state under [planning] how long an arm goes on acting after a "
    'switch, such as carryover = "30m". How long an order or a trip lasts is a fair guess.'
)
_NEARLY_ALL = 0.995  # of an effect


def settings_of(
    spec: ExperimentSpec, design: WindowDesign, days: int, start: date | None
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The lines for [switchback], and the keys among them that the file sets otherwise."""
    own, settings = own_design(spec), spec.switchback
    lines = [
        f'window = "{written(design.window)}"',
        f'burn_in = "{written(design.burn_in)}"',
        f'balance = "{design.balance}"',
        *([f"start = {start}"] if start and not settings.start else []),
        f"days = {days}",
    ]
    keys = [key for key in vars(design) if own and getattr(own, key) != getattr(design, key)]
    return tuple(lines), (*keys, *["days"] * (settings.days not in (None, days)))


def advice_of(
    spec: ExperimentSpec, design: WindowDesign, candidates: Sequence[CandidateDesign]
) -> str:
    carryover = spec.planning.carryover
    allowance = max(design.allowance(carryover), design.burn_in)
    if carryover is None:
        return (
            f"The plan is for the file's own design: {design}. It assumes, as the analysis will, "
            f"that an arm acts for at most {written(allowance)} after its window. "
            f"{_TO_STATE}{'' if candidates else ' It needs data.history too.'}"
        )
    allowing = (
        f"Allowing for {written(carryover)} of carryover" if carryover else "Without carryover"
    )
    if not candidates:
        return (
            f"{allowing}, the plan is for the file's own design: {design}. To have other designs "
            "compared, set data.history."
        )
    return " ".join([f"{allowing}, use {design}.", *_reasons(candidates)])


def _reasons(candidates: Sequence[CandidateDesign]) -> Iterator[str]:
    def in_words(found: Accuracy | None) -> str:
        assert found is not None
        if found.recovered > _NEARLY_ALL:
            return (
                f"estimates the whole effect, with a standard error of {_figure(found.std_error)}"
            )
        return (
            f"recovers {found.recovered:.0%} of the effect, with an error of "
            f"{_figure(found.total_error)} from bias and noise together"
        )

    planned = next(one for one in candidates if one.planned)
    own = next((one for one in candidates if one.in_file), None)
    yield f"That {in_words(planned.own_window)}."
    if own is planned:
        yield "It is the file's own design, and no other is clearly better."
    elif own:
        yield f"The file's design differs: it {in_words(own.own_window)}."


def rescaled(problems: Sequence[WindowPowerProblem]) -> Iterator[str]:
    """A total is that of a window's measured part, so its mde must follow the design."""
    for problem in problems:
        key = "margin" if problem.is_margin else "mde"
        if problem.scale != 1 and (value := getattr(problem, key)):
            yield (
                f"{problem.name} is a total per window, so under [metrics.{problem.name}] set "
                f"{key} = {float(f'{value:.3g}'):g} with this design."
            )


def _figure(value: float) -> str:
    return amount(value, value / 10)
