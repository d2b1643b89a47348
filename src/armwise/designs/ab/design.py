"""The A/B test, as the commands see it."""

from armwise.designs.base import ExperimentDesign


class ABDesign(ExperimentDesign):
    name = "ab"
    title = "A/B test"
