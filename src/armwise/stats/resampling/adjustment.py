"""The default method's regression, in a form that can be applied to single units."""

from dataclasses import dataclass

import numpy as np

from armwise.stats.adjusted import PairOfArms
from armwise.stats.arm_fit import ArmFit
from armwise.stats.cells import DENOMINATOR, FIRST_COVARIATE, NUMERATOR, Cells
from armwise.stats.moments import Floats


@dataclass(frozen=True)
class Prediction:
    """How far a unit's covariates put it from the average unit."""

    constant: float
    means: Floats  # of the numeric covariates
    slopes: Floats
    by_level: tuple[Floats, ...]  # for each of the cells' categories


@dataclass(frozen=True)
class Adjustment:
    """With its predictions taken off, an arm's (numerator - value * denominator) sums to zero."""

    value: float
    residual: Prediction
    denominator: Prediction


def adjustments(cells: Cells, arm: int, control: int) -> tuple[Adjustment, Adjustment]:
    treated, base = PairOfArms(cells, arm, control).fullest_fit()[0]
    return _adjustment(cells, treated, arm), _adjustment(cells, base, control)


def _adjustment(cells: Cells, fit: ArmFit, arm: int) -> Adjustment:
    design = fit.design
    top, bottom = design.products[[NUMERATOR, DENOMINATOR]] @ design.projection(fit.kept)
    numeric = slice(FIRST_COVARIATE, design.intercept)
    indicators = slice(design.intercept + 1, None)
    columns_of_categories = design.columns[:, indicators].T
    means = (design.centre + fit.target[: design.intercept])[numeric]

    def prediction(coefficients: Floats) -> Prediction:
        by_level = []
        for category, columns in zip(cells.categories, columns_of_categories, strict=True):
            effects = np.zeros(category.level.max() + 1)
            effects[category.level[cells.arm == arm]] = coefficients[columns]
            by_level.append(effects)
        average = float(coefficients[indicators] @ fit.target[indicators])
        return Prediction(-average, means, coefficients[numeric], tuple(by_level))

    return Adjustment(fit.value, prediction(top - fit.ratio * bottom), prediction(bottom))
