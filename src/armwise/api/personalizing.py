"""Experiment.policy"""

from armwise.api.base import Located


class Personalizing(Located):
    pass
