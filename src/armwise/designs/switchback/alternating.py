"""The analysis of an inherited schedule that was not random, by a model."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property

from armwise.designs.switchback import checks
from armwise.designs.switchback.analysis import SwitchbackAnalysis
from armwise.designs.switchback.data import OutcomeModel, SwitchbackData
from armwise.designs.switchback.effects import SwitchbackEstimate
from armwise.designs.switchback.estimators import SwitchbackEstimator
from armwise.designs.switchback.result import SwitchbackResult
from armwise.designs.switchback.stats.alternation import alternation_effects, confounder
from armwise.designs.switchback.stats.estimates import Estimates
from armwise.designs.switchback.stats.panel import Runs
from armwise.errors import ArmwiseError
from armwise.results.analysis import Check, Result
from armwise.stats.inference import NotEstimableError
from armwise.text import quoted
from armwise.workflows.analyze import Fitted
from armwise.workflows.effects import DEFAULT

_MODEL_BASED = (
    "The schedule was not random, so the intervals are model-based. They allow for each region's "
    "time of day, its level from day to day, and autocorrelation. They assume that nothing else "
    "keeps the rhythm of the switches, and that no arm acts beyond the next window's burn_in."
)
_LABEL = "This rests on a model, since the schedule was not random."


class TimeSeriesRegression(SwitchbackEstimator):
    """Least squares with effects of time, and errors clustered by day."""

    name = DEFAULT

    def fit(self, data: SwitchbackData, metric: str) -> list[SwitchbackEstimate]:
        try:
            return super().fit(data, metric)
        except NotEstimableError as error:
            blanks = (SwitchbackEstimate(arm=arm, weighting=self.weighting) for arm in data.shares)
            return [blank.declined(error) for blank in blanks][1:]

    def _fit(self, model: OutcomeModel, runs: Runs, seed: int) -> list[Estimates]:
        (arms,) = runs.arms
        return alternation_effects(model.outcome, arms, runs.arm_count)


class AlternatingAnalysis(SwitchbackAnalysis):
    """Leaves out the methods and checks that take the schedule for a random draw."""

    @cached_property
    def estimators(self) -> Mapping[str, SwitchbackEstimator]:
        return {DEFAULT: TimeSeriesRegression()}

    def deciding_method(self, method: str) -> str:
        if method not in (DEFAULT, "all"):
            raise ArmwiseError(
                f"With switchback.alternating there is one method, and {quoted(method)} is not it: "
                "the others need a random schedule. Leave the method out."
            )
        return DEFAULT

    def read(self) -> AbstractContextManager[SwitchbackData]:
        carryover = self.spec.planning.carryover
        if carryover and carryover > self.spec.switchback.burn_in:
            raise ArmwiseError(
                "Where arms alternate, carryover cannot be told from the effect. Set "
                "switchback.burn_in as long as planning.carryover, to leave its rows out."
            )
        if self.spec.data.segments:
            raise ArmwiseError(
                "The test of data.segments needs a random schedule. With switchback.alternating, "
                "remove them, and give a metric a where filter for each segment."
            )
        if self.spec.switchback.neighbours:
            raise ArmwiseError(
                "An effect on switchback.neighbours can be told only under a random schedule. "
                "With switchback.alternating, remove them."
            )
        with super().read() as data:
            return nullcontext(replace(data, period=None, is_random=False))

    def checks(self, fitted: Fitted[SwitchbackData]) -> Iterator[Check | None]:
        data = fitted.data
        if cause := confounder(data.summaries.grid.layout, data.arms, data.summaries.rows):
            message = (
                f"The arm follows {cause}, so no model can tell its effect from the metric's own "
                "pattern. Draw a schedule with armwise assign."
            )
            yield Check("schedule", "fail", message)
        else:
            statuses, messages = zip(
                ("warn", _MODEL_BASED), *checks.problems_of_rows(data), strict=True
            )
            yield Check("schedule", "fail" if "fail" in statuses else "warn", " ".join(messages))
        yield checks.repeated_rows(data)
        yield checks.event_tables(data) if self.spec.events_in_use else None

    def conclude(self, fitted: Fitted[SwitchbackData], result: Result) -> SwitchbackResult:
        concluded = super().conclude(fitted, result)
        label = "" if result.decision == "do_not_trust" else f" {_LABEL}"
        return replace(concluded, verdict=result.verdict + label, notes=result.notes)
