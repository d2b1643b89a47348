"""The power model of the designs that randomise units: A/B and factorial."""

from collections.abc import Iterator
from dataclasses import replace

from armwise.designs.units.history import UnitBasis, measured_basis, stated_basis
from armwise.designs.units.simulation import UnitRedraws, UnitSimulator
from armwise.results.figures import percent
from armwise.results.plan import Plan
from armwise.stats.power import noise_of, variance_error
from armwise.text import counted
from armwise.workflows.interim import InterimAnalysis
from armwise.workflows.plan import AATest, PowerModel
from armwise.workflows.plan.levers import Alternatives, VarianceChoice, usual_choices
from armwise.workflows.plan.power import ArmLayout, PlanSize, PowerProblem
from armwise.workflows.plan.sizing import SolvedSize

# A test holds its error rate better the larger it is, so beyond this a smaller one stands in.
_MOST_UNITS = 200_000
_DRAWS, _OVERHEAD = 40_000_000, 50_000  # units drawn in all, and as many as an estimate costs
_UNSURE_VARIANCE = 0.15
_NEAR_THE_END = 0.85  # of the days; before that, no look may pass for the final one


class UnitPowerModel(PowerModel[UnitBasis]):
    extrapolated = "traffic and noise are"

    def __init__(self, simulator: UnitSimulator) -> None:
        super().__init__(simulator.inputs)
        self.simulator = simulator

    @property
    def layout(self) -> ArmLayout:
        return self.simulator.layout

    def refusals(self, units: int | None, effect: float | None) -> Iterator[str]:
        if not self.spec.assignment.traffic:
            yield "assignment.traffic is 0, so the test gets no units. Raise it."
        if self.spec.planning.carryover is not None:
            yield 'planning.carryover needs design = "switchback". Remove it.'

    def fit(self, size: PlanSize, effect: float | None) -> UnitBasis:
        if self.inputs.history.source is None:
            return stated_basis(self.spec, self.layout, size, effect)
        return measured_basis(self.inputs, self.layout, size, effect)

    def variance_error(self, basis: UnitBasis, solved: SolvedSize) -> float:
        name = solved.lead.name
        return variance_error(basis.samples[name].sample) if name in basis.measured else 0.0

    def choices(self, basis: UnitBasis, problem: PowerProblem) -> Iterator[VarianceChoice]:
        sample = basis.samples[problem.name].sample
        present = noise_of(sample).variance

        def without(names: set[str]) -> PowerProblem:
            noise = noise_of(sample.adjusted_for(sample.covariates - names))
            return problem.with_variance(noise.variance / present, noise.slopes, noise.skewness)

        tried = basis.alternatives.get(problem.name, Alternatives())
        if basis.trigger_share and (factor := basis.dilution.get(problem.name)):
            detail = f"{percent(basis.trigger_share, basis.trigger_share)} of units"
            yield VarianceChoice("trigger", detail, True, problem.with_variance(factor))
        yield from usual_choices(problem, sample.covariates, self.spec.data.strata, without, tried)

    def aa_test(self, basis: UnitBasis, solved: SolvedSize) -> AATest:
        units, comparison = min(solved.units, _MOST_UNITS), solved.lead.comparison

        def redraws(name: str) -> UnitRedraws:
            metric, history = self.spec.metrics[name], basis.samples[name]
            return UnitRedraws(self.simulator, metric, comparison, history, units)

        runs = _DRAWS / (units + _OVERHEAD)
        return AATest(redraws, runs, counted(units, "unit"), "use more units")

    def notes(self, basis: UnitBasis, solved: SolvedSize) -> Iterator[str]:
        if self.spec.data.cluster:
            yield (
                "Sizes count rows, and hold if the effect is alike in all clusters. One that "
                "varies among them, or rows that come from a few, need more."
            )
        if (error := self.variance_error(basis, solved)) > _UNSURE_VARIANCE:
            yield (
                f"A few units hold most of the variance of {solved.lead.name}, so the history pins "
                f"it down only to about {error:.0%}. A cap or more history would give a surer plan."
            )

    def sequential_notes(self) -> Iterator[str]:
        yield "The power is that of the sequential test's last look; earlier looks add to it."
        if not self.spec.analysis.planned_units:
            yield "With analysis.planned_units set near the size, the test needs fewer units."

    def extend(self, plan: Plan, basis: UnitBasis, solved: SolvedSize) -> Plan:
        advice = self._on_interim_analyses(basis, solved)
        return replace(plan, recommendation=plan.recommendation + advice)

    def _on_interim_analyses(self, basis: UnitBasis, solved: SolvedSize) -> str:
        spec, problems = self.spec, basis.problems
        if spec.analysis.planned_units or spec.analysis.sequential is False:
            return ""
        # Looks from the planned units on count as final, so those must wait for the last day.
        binding = [problem for problem in problems if problem.is_binding] or problems
        last, days = max(binding, key=lambda problem: problem.wait), solved.size.days
        units = round(last.units_in(solved.size))
        advice = f" To look at it daily, add planned_units = {units} under [analysis]"
        if days and last.by_duration.lengths:
            early = last.units_in(PlanSize(days=int(_NEAR_THE_END * days)))
            if not InterimAnalysis.at(spec, early, units).is_sequential:
                return (
                    f"{advice}; as few units come late, add sequential = true too, and plan again."
                )
        return f"{advice}."
