"""Experiment.forecast"""

from armwise.api.base import Located


class Forecasting(Located):
    pass
