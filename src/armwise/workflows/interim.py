"""Error control for an analysis: over repeated looks, and over many comparisons."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import Self, TypedDict, TypeVar

from armwise.results.analysis import ArmDecision, Decision, Effect, PathPoint
from armwise.results.verdict import Verdict, finding_of
from armwise.spec.experiment import ExperimentSpec
from armwise.stats.sequential import Boundary, benjamini_hochberg, holm
from armwise.stats.split_normal import SplitNormal, chance_and_loss

AnyEffect = TypeVar("AnyEffect", bound=Effect)

_CORRECTIONS: dict[str, Callable[[Sequence[float]], list[float]]] = {
    "primary": holm,
    "secondary": benjamini_hochberg,
    "guardrail": list,
}


def adjust_p_values(effects: Sequence[AnyEffect], alpha: float) -> tuple[AnyEffect, ...]:
    """Correct p-values for multiple comparisons within each role, and state the findings."""
    done = list(effects)
    for role, correct in _CORRECTIONS.items():
        family = {
            index: effect.p_value
            for index, effect in enumerate(effects)
            if effect.role == role and effect.p_value is not None
        }
        for index, p_adjusted in zip(family, correct(list(family.values())), strict=True):
            effect = replace(effects[index], p_adjusted=p_adjusted)
            done[index] = replace(effect, finding=finding_of(effect, alpha))
    return tuple(done)


corrected = adjust_p_values

# A test this near its planned size has ended; traffic never lands on the plan exactly.
FINISHED = 0.98


class Heading(TypedDict):
    """The fields that every design's Analysis fills in alike."""

    name: str
    design: str
    method: str
    alpha: float
    sequential: bool
    prior: str
    verdict: str
    decision: Decision
    decisions: tuple[ArmDecision, ...]


@dataclass(frozen=True)
class InterimAnalysis:
    stated: ExperimentSpec
    size: float  # so far: units, or a switchback's days
    planned: float | None
    is_sequential: bool

    @classmethod
    def at(
        cls,
        spec: ExperimentSpec,
        size: float,
        planned: float | None = None,
        has_ended: bool | None = None,
    ) -> Self:
        """A look before the planned end is a peek, unless the file says otherwise.

        `has_ended` is for a test that ends at a time, and not at a size.
        """
        planned, chosen = planned or spec.analysis.planned_units, spec.analysis.sequential
        if has_ended is None:
            has_ended = planned is None or size >= FINISHED * planned
        return cls(spec, size, planned, not has_ended if chosen is None else chosen)

    @property
    def alpha(self) -> float:
        return self.stated.analysis.alpha

    @property
    def level(self) -> float:
        return self.spec.analysis.alpha

    def apply_sequential(self, effect: AnyEffect) -> AnyEffect:
        return self.seen(effect)

    def adjust_p_values(self, effects: Sequence[AnyEffect]) -> tuple[AnyEffect, ...]:
        return self.judged(effects)

    def earlier(self, size: float) -> Self:
        return replace(self, size=size, is_sequential=True)

    def shared_by(self, tests: int) -> Self:
        """The look at which that many tests together err no more often than one."""
        return replace(self, stated=_at_alpha(self.stated, self.stated.analysis.alpha / tests))

    @cached_property
    def spec(self) -> ExperimentSpec:
        """The experiment with the alpha at which methods must compute their intervals."""
        if not self.is_sequential:
            return self.stated
        return _at_alpha(self.stated, self._boundary.level(self.size))

    def p_value(self, fixed: float) -> float:
        return self._boundary.p_value(fixed, self.size) if self.is_sequential else fixed

    def reading(self, effect: Effect) -> SplitNormal | None:
        """Of an effect that was estimated with `spec`."""
        if effect.estimate is None or effect.ci_low is None or effect.ci_high is None:
            return None
        return SplitNormal.of(
            effect.estimate, effect.ci_low, effect.ci_high, self.spec.analysis.alpha
        )

    def seen(self, effect: AnyEffect) -> AnyEffect:
        """An effect that was estimated with `spec`, with this look's p-value and its posterior."""
        if effect.p_value is not None:
            effect = replace(effect, p_value=self.p_value(effect.p_value))
        reading, prior = self.reading(effect), self.stated.analysis.prior
        scale = abs(effect.control_value or 0.0)
        if metric := self.stated.metrics.get(effect.metric):
            effect = replace(effect, mde=metric.mde_at(scale))
        if reading is None or (prior and not scale):
            return effect
        if effect.direction < 0:
            reading = SplitNormal(-reading.estimate, reading.above, reading.below)
        chance, loss = chance_and_loss(
            reading, (prior.mean * scale, prior.sd * scale) if prior else None
        )
        return replace(effect, chance_to_beat_control=chance, expected_loss=loss)

    def judged(self, effects: Sequence[AnyEffect]) -> tuple[AnyEffect, ...]:
        return corrected(list(map(self.seen, effects)), self.stated.analysis.alpha)

    def point(self, day: date | float, effect: Effect) -> PathPoint:
        p_value = None if effect.p_value is None else self.p_value(effect.p_value)
        units = effect.control_units + effect.arm_units
        return PathPoint(day, units, effect.estimate, effect.ci_low, effect.ci_high, p_value)

    def heading(self, method: str, verdict: Verdict) -> Heading:
        spec = self.stated
        return Heading(
            name=spec.name,
            design=spec.design,
            method=method,
            alpha=spec.analysis.alpha,
            sequential=self.is_sequential,
            prior=self.prior_in_words,
            verdict=verdict.words,
            decision=verdict.decision,
            decisions=verdict.by_arm,
        )

    @property
    def prior_in_words(self) -> str:
        prior = self.stated.analysis.prior
        if prior is None:
            return "flat"
        return f"normal, with a mean gain of {prior.mean:+.1%} and an sd of {prior.sd:.1%}"

    @property
    def notes(self) -> list[str]:
        if not self.is_sequential:
            return []
        why = ""
        if self.planned and self.size < self.planned:
            share = min(self.size / self.planned, 0.99)
            why = f"The test is {share:.0%} of the way to its planned end. "
        return [f"{why}Intervals and p-values are sequential: they hold however often you look."]

    @property
    def _boundary(self) -> Boundary:
        settings = self.stated.analysis
        return Boundary(settings.alpha, self.planned, ends_ordinary=settings.sequential is None)


def _at_alpha(spec: ExperimentSpec, alpha: float) -> ExperimentSpec:
    return spec.model_copy(update={"analysis": spec.analysis.model_copy(update={"alpha": alpha})})
