"""Transitional."""

from armwise.designs.factorial.match_arms import arm_columns
from armwise.designs.units.analysis import logging_checks


def of_tables(spec, population):  # noqa: ANN001, ANN201
    return logging_checks(population, list(arm_columns(spec)) if spec.factors else [spec.data.arm])
