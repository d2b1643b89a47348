"""The factorial experiment, as the commands see it."""

from armwise.designs.base import ExperimentDesign


class FactorialDesign(ExperimentDesign):
    name = "factorial"
    title = "factorial experiment"
