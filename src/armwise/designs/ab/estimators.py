"""The A/B methods that need only a metric's moments."""

from collections.abc import Callable, Sequence

import numpy as np

from armwise.reduce.summaries import Summary
from armwise.stats.adjusted import adjusted
from armwise.stats.cells import Cells
from armwise.stats.classic import cuped, linearized, welch
from armwise.stats.comparison import ArmComparison, plain_value, require_values
from armwise.stats.contrasts import contrasts
from armwise.stats.inference import NotEstimableError
from armwise.stats.regression import has_small_strata, without_far_arms
from armwise.stats.term_regression import CONFOUNDED, confounded, fit, is_confounded
from armwise.workflows.effects import DEFAULT, Estimate

CONTROL = 0  # its position among the arms

METHODS: dict[str, Callable[[Summary, int], ArmComparison]] = {
    "adjusted": lambda summary, arm: adjusted(summary.cells, arm, CONTROL, summary.skew_from),
    "welch": lambda summary, arm: welch(summary.cells, arm, CONTROL),
    "cuped": lambda summary, arm: cuped(_pooled_with(summary, arm), arm, CONTROL),
    "linearized": lambda summary, arm: linearized(summary.cells, arm, CONTROL),
}
WITHOUT_COVARIATES = ("welch", "linearized")
RESAMPLING = ("bootstrap", "buckets")  # methods that go back to the units


def compare(method: str, summary: Summary, arm: int, strata: Sequence[str]) -> ArmComparison:
    """Compare one arm with the control, or raise NotEstimableError."""
    if method == DEFAULT and has_small_strata(summary.cells, strata, [arm, CONTROL]):
        return _within_blocks(summary.with_blocks(strata), arm)
    return METHODS[method](summary, arm)


def estimates_from(
    summary: Summary, arms: Sequence[str], method: str, strata: Sequence[str] = ()
) -> list[Estimate]:
    """Each arm but the first against the control."""
    estimates = []
    for arm in range(1, len(arms)):
        blank = unadjusted_values(summary.cells, arms, arm)
        try:
            estimates.append(blank.with_comparison(compare(method, summary, arm, strata)))
        except NotEstimableError as error:
            estimates.append(blank.declined(error))
    return estimates


def unadjusted_values(cells: Cells, arms: Sequence[str], arm: int) -> Estimate:
    """An estimate that so far has only the two arms' units and plain values."""
    pair = arm, CONTROL
    units, values = list(map(cells.units, pair)), [plain_value(cells, at) for at in pair]
    return Estimate(arm=arms[arm], units=units, values=values)


def _pooled_with(summary: Summary, arm: int) -> Cells:
    """The arms whose outcomes may share slopes with this one and the control."""
    require_values(summary.cells, arm, CONTROL)
    return without_far_arms(summary.cells, [arm, CONTROL], in_outcome=True)


def _within_blocks(summary: Summary, arm: int) -> ArmComparison:
    """Strata too small for a fit in each arm, such as pairs, get a level that the arms share."""
    cells = _pooled_with(summary, arm)
    arms = [own for own in np.unique(cells.arm).tolist() if cells.units(own) > 1]
    terms = np.eye(summary.cells.arm.max() + 1)[:, arms]
    change = terms[arm] - terms[CONTROL]
    model = fit(cells, terms, summary.skew_from)
    if is_confounded(change, confounded(cells, terms)):
        raise NotEstimableError(CONFOUNDED)
    (found,) = contrasts(model, change[None], terms[CONTROL])
    if found is None:
        raise NotEstimableError("There is no estimate: the strata predict the metric exactly.")
    plain = fit(cells.without_covariates(), terms).spread(change[None]).variance[0]
    return ArmComparison(found, float(1 - found.variance / plain) if plain else None, model.dropped)
