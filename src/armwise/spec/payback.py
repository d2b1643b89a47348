"""The [payback] section."""

from collections.abc import Mapping

from armwise.spec.fields import Name, Positive, Section
from armwise.spec.metric import Metric
from armwise.text import quoted, suggestion


class Payback(Section):
    cost: Name
    margin: Name
    days: Positive | None = None  # over which the margin was measured; by default its `within`
    limit: Positive | None = None

    def days_of(self, margin: Metric) -> float:
        return self.days or (margin.within.total_seconds() / 86_400 if margin.within else 0.0)

    def check(self, design: str, metrics: Mapping[str, Metric]) -> None:
        if design != "factorial":
            raise ValueError('[payback] needs design = "factorial".')
        for key, name in (("cost", self.cost), ("margin", self.margin)):
            if name not in metrics:
                raise ValueError(
                    f"payback.{key} = {quoted(name)} is not a metric.{suggestion(name, metrics)} "
                    "Name one of the [metrics]."
                )
            if not (metrics[name].mean or metrics[name].sum):
                raise ValueError(f"payback.{key} = {quoted(name)} must be a mean or a sum.")
        if self.cost == self.margin:
            raise ValueError("payback.cost and payback.margin name the same metric. Name two.")
        if not self.days_of(metrics[self.margin]):
            raise ValueError(
                "payback.days is missing. Set it to the days over which the margin was measured."
            )
