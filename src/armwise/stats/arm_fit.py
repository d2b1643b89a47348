"""One arm's regression on the covariates, with an error that allows for leverage."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from armwise.stats.cells import DENOMINATOR, FIRST_COVARIATE, NUMERATOR
from armwise.stats.comparison import is_rounding, restored
from armwise.stats.moments import Floats, Indices
from armwise.stats.regression import DesignMatrix


@dataclass(frozen=True)
class ArmFit:
    """Predicts the numerator and the denominator at `target`, and takes their ratio.

    Where each cell is one unit, the variance is exactly HC2 for a plain mean and CR2 for a mean
    over clustered rows. Units that share a cell share their average weight and leverage.
    """

    design: DesignMatrix
    kept: Indices
    target: Floats  # z at the covariates' overall mean
    offset: float

    @cached_property
    def denominator(self) -> float:
        return self._predicted(DENOMINATOR)

    @cached_property
    def ratio(self) -> float:
        return self._predicted(NUMERATOR) / self.denominator

    @property
    def value(self) -> float:
        return restored(self.ratio, self.offset)

    def minus(self, other: "ArmFit") -> float:
        """The difference of the values, with the digits that a shared offset would cost."""
        return self.ratio - other.ratio + (self.offset - other.offset)

    @property
    def slopes(self) -> Floats:
        """How the value changes with each numeric covariate."""
        return -self._residual[FIRST_COVARIATE : self.design.intercept] / self.denominator

    @property
    def prediction(self) -> Floats:
        """How the value changes with each covariate's column of z; zero for the others."""
        coefficients = -self._residual / self.denominator
        coefficients[[NUMERATOR, DENOMINATOR, self.design.intercept]] = 0
        return coefficients

    @cached_property
    def leverage(self) -> Floats:
        """Each cell's mean pull of a unit on its own fitted value."""
        return self.design.quadratic(self._hat) / self.design.moments.count

    @cached_property
    def squares(self) -> float:
        """The residual sum of squares."""
        squares = float(self._cell_squares.sum())
        return 0.0 if is_rounding(squares, self.design, self.ratio, self.offset) else squares

    @property
    def cubes(self) -> float | None:
        return self.design.cubes(self._residual)

    @cached_property
    def variance(self) -> float:
        return float(self._variance_weights @ self._cell_squares) if self.squares else 0.0

    @cached_property
    def outlier_variance(self) -> float:
        """What the jackknife adds to `variance` for units with outlying covariates.

        Such a unit drags the slope to itself, and HC2 restores its residual only if it is no
        noisier than the rest. Leverage counts as outlying above twice its average.
        """
        design = self.design
        leverage = design.quadratic(self._projection) / design.moments.count
        excess = np.maximum(leverage - 2 * len(self.kept) / design.units, 0)
        return float((self._variance_weights * excess / (1 - excess)) @ self._cell_squares)

    @cached_property
    def variance_per_square(self) -> float:
        """The ratio's variance if every residual had the variance one."""
        return float(self.design.squares(self._weights).sum()) / self.denominator**2

    def units_apart_from(self, usual: float) -> float:
        """Kish's count of the units whose own value is not `usual`: the events of a 0/1 outcome."""
        design = self.design
        departure = np.zeros(design.width)
        departure[[NUMERATOR, DENOMINATOR]] = 1, self.offset - usual
        # Rounding in an engine's sums must not make every unit of a constant arm an event.
        top, bottom = (departure[part] * design.centre[part] for part in (NUMERATOR, DENOMINATOR))
        departure[design.intercept] = restored(top, bottom)
        squares = float(design.squares(departure).sum())
        total = design.units * float(departure[design.intercept])
        return 0.0 if is_rounding(squares, design, usual, self.offset) else total**2 / squares

    def variance_traces(self, power: int) -> tuple[float, float]:
        """The mean and half the variance of `variance`, for Bell and McCaffrey's df.

        They hold under a working model in which a unit's numerator has the variance
        |denominator| ** power: 1 for independent rows, 2 for rows that move as one.
        """
        design, hat, weights = self.design, self._hat, self._variance_weights
        count = design.moments.count
        model = np.abs(design.moments.mean[:, DENOMINATOR]) ** power
        # The residuals' covariance is diag(model) + [Z, model Z] core [Z, model Z]'.
        spread = hat @ design.weighted_products(model) @ hat.T
        core = np.block([[spread, -hat], [-hat.T, np.zeros_like(hat)]])

        def products(by: Floats) -> Floats:
            plain, once, twice = (design.weighted_products(by * model**k) for k in range(3))
            return np.block([[plain, once], [once, twice]])

        low_rank = core @ products(weights)
        mean = count @ (weights * model) + np.trace(low_rank)
        diagonal = count @ (weights * model) ** 2
        mixed = np.sum(core * products(weights**2 * model))
        return float(mean), float(diagonal + 2 * mixed + np.sum(low_rank * low_rank.T))

    def _predicted(self, variable: int) -> float:
        return float(self.design.centre[variable] + self._weights @ self.design.products[variable])

    @cached_property
    def _projection(self) -> Floats:
        return self.design.projection(self.kept)

    @cached_property
    def _weights(self) -> Floats:
        """The coefficients that turn z into a unit's weight in a prediction."""
        return self._projection @ self.target

    @cached_property
    def _denominator_residual(self) -> Floats:
        return self.design.residual_of(DENOMINATOR, self._projection)

    @cached_property
    def _residual(self) -> Floats:
        numerator = self.design.residual_of(NUMERATOR, self._projection)
        return numerator - self.ratio * self._denominator_residual

    @cached_property
    def _cell_squares(self) -> Floats:
        return self.design.squares(self._residual)

    @cached_property
    def _hat(self) -> Floats:
        """Z hat Z' maps outcomes to fitted values: through the slopes, and through the ratio."""
        through_ratio = np.outer(self._denominator_residual, self._weights) / self.denominator
        return self._projection + through_ratio

    @cached_property
    def _variance_weights(self) -> Floats:
        mean_square = self.design.squares(self._weights) / self.design.moments.count
        return mean_square / (1 - self.leverage) / self.denominator**2
