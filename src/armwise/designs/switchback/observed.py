# ruff: noqa
from armwise.designs.switchback.reduction import (
    UnitSummaries as Observed,
    summarize_units as observe,
)  # noqa
