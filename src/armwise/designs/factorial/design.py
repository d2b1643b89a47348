"""The factorial experiment: the keys that it supports, and its part in each command."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, ClassVar

from armwise.designs.units.design import UnitDesign
from armwise.designs.units.support import require_independent_units
from armwise.errors import ArmwiseError
from armwise.results.base import DesignWording
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.factorial import check_factorial

if TYPE_CHECKING:
    from armwise.designs.factorial.fractions.model import FactorialModel
    from armwise.designs.units.population import Population
    from armwise.designs.units.simulation import UnitSimulator
    from armwise.workflows.analyze import DesignAnalysis
    from armwise.workflows.assign import DesignAssignment
    from armwise.workflows.forecast.model import ForecastModel
    from armwise.workflows.plan.planner import PowerModel


class FactorialDesign(UnitDesign):
    """Each arm is one level of every factor, and a model predicts the arms that did not run."""

    name = "factorial"
    title = "factorial experiment"
    wording = DesignWording(
        "factorial test",
        summary="Each arm is a policy: one level of every factor. A model of the factors' "
        "effects, fitted to the arms that ran, predicts the policies that did not.",
    )
    supports = UnitDesign.supports | {"factors", "factorial.*", "payback.*"}
    refusals: ClassVar = UnitDesign.refusals | {
        "split": "[split] does not apply to a factorial design. Remove it; to choose the shares, "
        "set factorial.control_share, or edit the arms table.",
        "metrics:rows": "{section} is a quantile or a statistic, whose effects do not add up over "
        "factors. In a factorial experiment use a mean, sum, count, any or ratio.",
    }

    @classmethod
    def check(cls, spec: ExperimentSpec) -> None:
        check_factorial(spec.factors, spec.factorial)

    def open_population(self) -> AbstractContextManager["Population"]:
        from armwise.designs.factorial.match_arms import open_factorial

        return open_factorial(self.inputs)

    def factor_model(self) -> "FactorialModel":
        from armwise.designs.factorial.arms import model_of

        return model_of(self.inputs.spec)

    def launched_arms(self, population: Any) -> Any:
        return population.launched

    def analysis(self) -> "DesignAnalysis[Any]":
        from armwise.designs.factorial.analysis import FactorialAnalysis

        return FactorialAnalysis(self.inputs)

    def simulator(self) -> "UnitSimulator":
        from armwise.designs.factorial.simulation import FactorialSimulator

        self._require_equal_levels()
        return FactorialSimulator(self.inputs)

    def power_model(self) -> "PowerModel[Any]":
        from armwise.designs.factorial.planning import FactorialPowerModel

        return FactorialPowerModel(self.simulator())

    def forecast_model(self) -> "ForecastModel":
        from armwise.designs.factorial.forecasting import FactorialForecastModel

        require_independent_units(self.inputs.spec, "forecast")
        return FactorialForecastModel(self)

    def assignment(self) -> "DesignAssignment":
        from armwise.designs.factorial.assignment import FactorialAssignment

        self._require_equal_levels()
        return FactorialAssignment(self.inputs)

    def _require_equal_levels(self) -> None:
        if self.inputs.spec.factorial.shares:
            raise ArmwiseError(
                "factorial.shares describes levels that were drawn elsewhere, for analyze. To "
                "plan, simulate or assign unequal arms, edit the share column of factorial.table."
            )
