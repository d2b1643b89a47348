"""The arms of an A/B test, before there are any data."""

from armwise.common.arms import match_label, planned_weights
from armwise.errors import ArmwiseError
from armwise.spec.experiment import ExperimentSpec
from armwise.text import listed, quoted, suggestion


def first_weights(spec: ExperimentSpec) -> dict[str, float]:
    """Each arm's weight before any phase."""
    weights = planned_weights(spec)
    if spec.phases and not spec.split:
        weights = dict.fromkeys(spec.phases[0].split, 1.0)
    if (control := spec.data.control) and not match_label(control, weights):
        raise ArmwiseError(
            f"data.control is {quoted(control)}, but the arms are {listed(weights)}."
            f"{suggestion(control, weights)} Give the control its share under [split]."
        )
    return weights
