"""The search for the window, burn-in and balance with the least error."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, timedelta

from armwise.designs.switchback.planning.candidates import WindowDesign, own_design, rebalanced
from armwise.designs.switchback.planning.evaluator import FEW_UNITS, DesignEvaluator, Trial
from armwise.designs.switchback.planning.power import (
    WindowPowerProblem,
    measured_question,
    rough_question,
    traffic_of,
)
from armwise.designs.switchback.planning.result import Accuracy, CandidateDesign, Scenario
from armwise.designs.units.traffic import YEAR
from armwise.results.figures import amount
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.times import written
from armwise.stats.inference import NotEstimableError
from armwise.stats.series.anomalies import WEEK
from armwise.workflows.plan.power import Extent

# A history tells errors apart no better than this. Within it, the file's own design is kept,
# and balance is not worth its fragile draw.
_TIE = 1.03
_REBALANCED, _MOST_ROUNDS = 3, 3
_WEEKS_OF_A_YEAR = YEAR // WEEK * WEEK


@dataclass(frozen=True)
class Contest:
    """Designs beside the planned one, on its metric, scale and effect."""

    bench: DesignEvaluator
    planned: WindowDesign
    question: WindowPowerProblem
    days: int

    @property
    def effect(self) -> float:
        """The planned one, or else the least that the plan can detect."""
        found = self.question.effect(self.days) or self.question.detectable(Extent(days=self.days))
        return found or 0.0

    def question_for(self, design: WindowDesign) -> WindowPowerProblem:
        trial, carryover = self._trial(design), self.bench.spec.planning.carryover
        factor = self._variance(design) / self._variance(self.planned)
        return replace(
            self.question,
            course=self.question.with_variance(factor).course,
            traffic=traffic_of(design, self.bench.slices.regions),
            effective=trial.precision.effective / trial.precision.units,
            recovered=1.0 if carryover is None else trial.recovered[carryover],
        )

    def accuracy(self, design: WindowDesign) -> Accuracy:
        question = self.question_for(design)
        return self._accuracy(question.recovered, question.std_error(self.days))

    def best_of(self, designs: list[WindowDesign]) -> list[WindowDesign]:
        """In order of their error, without those that a test this short could not analyse."""
        own, extent = own_design(self.bench.spec), Extent(days=self.days)

        def error(design: WindowDesign) -> float:
            handicap = _TIE ** ((design != own) + (design != own and design.balance != "none"))
            units = self._trial(design).precision.effective
            doubt = max((2 * units) ** -0.5 - (2 * FEW_UNITS) ** -0.5, 0)
            return self.accuracy(design).total_error * handicap * (1 + doubt)

        usable = [one for one in designs if self.question_for(one).detectable(extent)]
        return sorted(usable, key=error) or [self.planned]

    def candidate(self, design: WindowDesign) -> CandidateDesign:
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

    def _trial(self, design: WindowDesign) -> Trial:
        return self.bench.trial(self.question.name, design)

    def _variance(self, design: WindowDesign) -> float:
        return self.bench.variance(self.question.name, design) / self._trial(design).scale ** 2


def estimable(bench: DesignEvaluator, name: str, designs: list[WindowDesign]) -> list[WindowDesign]:
    found = []
    for design in designs:
        with suppress(NotEstimableError):
            bench.variance(name, design)
            found.append(design)
    return found


def nearest(spec: ExperimentSpec, designs: list[WindowDesign]) -> list[WindowDesign]:
    """In order of how near they are to windows of four carryovers, which is seldom far off."""
    usual = 4 * (spec.planning.carryover or timedelta(0))
    return sorted(designs, key=lambda design: (abs(design.window - usual), design))


def search(
    bench: DesignEvaluator,
    name: str,
    designs: list[WindowDesign],
    effect: float | None,
    days: int | None,
) -> tuple[WindowDesign, list[WindowDesign]]:
    """The best design and all that were tried. Without `days`, at the length that it needs.

    A longer test favours less bias, and less bias may take longer, so the two are settled in turn.
    """
    best, timed = nearest(bench.spec, designs)[0], list(designs)
    # Measuring a design at every length is slow, so rough rounds come first.
    for question_of in (rough_question, measured_question):
        seen: list[WindowDesign] = []
        while best not in seen and len(seen) < _MOST_ROUNDS:
            seen.append(best)
            question = question_of(bench, name, best, effect)
            contest = Contest(bench, best, question, days or question.weeks() or _WEEKS_OF_A_YEAR)
            for leader in contest.best_of(timed)[:_REBALANCED]:
                others = estimable(bench, name, rebalanced(leader, bench.slices.regions))
                designs = sorted({*designs, *others})
            best = contest.best_of(designs)[0]
    return best, designs


_TO_STATE = (
    "To have a design recommended, state under [planning] how long an arm goes on acting after a "
    'switch, such as carryover = "30m". How long an order or a trip lasts is a fair guess.'
)
_MUCH_MISSED = 0.9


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
    spec: ExperimentSpec,
    design: WindowDesign,
    lead: WindowPowerProblem,
    candidates: Sequence[CandidateDesign],
) -> str:
    carryover = spec.planning.carryover
    if carryover is None:
        shorter = " Shorter windows look more precise, but miss more of an effect that does not."
        return (
            f"The plan is for the file's own design: {design}. It assumes that an effect starts "
            f"and stops at once.{shorter if candidates else ''} "
            f"{_TO_STATE}{'' if candidates else ' It needs data.history too.'}"
        )
    late = f"{spec.planning.carryover_share:.0%} of an effect arriving {written(carryover)} late"
    late = f"With {late}" if carryover > timedelta(0) else "Without any carryover"
    if not candidates:
        return (
            f"{late}, the file's design recovers {lead.recovered:.0%} of the effect, which the "
            "plan allows for. To have other designs compared, set data.history."
        )
    return " ".join([f"{late}, use {design}.", *_reasons(candidates)])


def _reasons(candidates: Sequence[CandidateDesign]) -> Iterator[str]:
    planned = next(one for one in candidates if one.planned)
    own = next((one for one in candidates if one.in_file), None)
    found, total = planned.own_window, planned.with_carryover
    assert found is not None
    yield (
        f"That recovers {found.recovered:.0%} of the effect, with an error of "
        f"{_figure(found.total_error)} from bias and noise together."
    )
    if own is planned:
        yield "It is the file's own design, and no other is clearly better."
    elif own and own.own_window:
        yield (
            f"The file's design differs: it recovers {own.own_window.recovered:.0%}, with an error "
            f"of {_figure(own.own_window.total_error)}."
        )
    if total and found.recovered < _MUCH_MISSED:
        yield (
            f"The effect with carryover added, which analyze also gives, recovers "
            f"{min(total.recovered, 1):.0%} with an error of {_figure(total.total_error)}."
        )


def rescaled(questions: Sequence[WindowPowerProblem]) -> Iterator[str]:
    """A total is that of a window's measured part, so its mde must follow the design."""
    for question in questions:
        key = "margin" if question.is_margin else "mde"
        if question.scale != 1 and (value := getattr(question.metric, key)):
            yield (
                f"{question.name} is a total per window, so under [metrics.{question.name}] set "
                f"{key} = {float(f'{value:.3g}'):g} with this design."
            )


def _figure(value: float) -> str:
    return amount(value, value / 10)
