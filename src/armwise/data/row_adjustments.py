"""Caps and predicted covariates in a switchback, where they apply to rows."""

from dataclasses import replace

from armwise.data.caps import capped
from armwise.data.predictions import Folding, Task, every_column, with_predictions
from armwise.data.rows import Rows
from armwise.data.sql import Expr
from armwise.data.units import Units
from armwise.spec.experiment import ExperimentSpec


def adjusted_rows(
    units: Units, rows: Rows, measured: Expr, folding: Folding, spec: ExperimentSpec
) -> tuple[Units, list[str]]:
    """`units` has a row for each row. Only the `measured` ones set a cap or train a model."""
    outcomes, tasks, notes = dict(units.outcomes), {}, []
    for name, metric in spec.metrics.items():
        if metric.cap:
            outcomes[name], note = capped(
                units.table.where(measured), outcomes[name], name, metric, "row"
            )
            notes.append(note)
        if metric.predictors:
            names = dict.fromkeys([*metric.predictors, *spec.covariates_of(metric)])
            tasks[name] = Task(
                outcomes[name],
                [rows.covariates[item].value for item in names if item in rows.covariates],
                [rows.categories[item] for item in names if item in rows.categories],
            )
    units = replace(units, outcomes=outcomes)
    if not tasks:
        return units, notes
    order = every_column(units.table, last=rows.arm)
    found = with_predictions(units.table, tasks, measured, order, spec.seed, "row", folding)
    return found.added_to(units, spec.metrics), [*notes, *found.notes]
