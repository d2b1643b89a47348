"""The switchback, as the commands see it."""

from armwise.designs.base import ExperimentDesign


class SwitchbackDesign(ExperimentDesign):
    name = "switchback"
    title = "switchback"
