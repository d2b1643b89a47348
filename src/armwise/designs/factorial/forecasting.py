"""How the projection of a factorial experiment differs from that of an A/B test."""

from collections.abc import Sequence

from armwise.designs.units.forecasting import UnitForecastModel
from armwise.results.analysis import Effect


class FactorialForecastModel(UnitForecastModel):
    """Projects the effects of levels, which share no control."""

    notes = (
        "A clear answer here is a clear effect on a primary metric, not yet a policy to ship.",
    )

    @property
    def has_arms(self) -> bool:
        return True

    def control_share(self, effect: Effect) -> float:
        return 0.0

    def is_clear(self, effects: Sequence[Effect]) -> bool:
        return any(x.role == "primary" and x.finding in ("better", "worse") for x in effects)
