"""Transitional."""

from typing import Any

from armwise.workflows.checks import outlier_check


def outliers_check(spec: Any, *others: Any, **named: Any) -> Any:
    return outlier_check(spec.metrics, *others, **named)
