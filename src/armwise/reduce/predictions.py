"""Adding cross-fitted predictions to a table, in bounded memory."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlglot import exp

from armwise.metrics import Metric
from armwise.reduce.rows import MOST_LEVELS, Numbers
from armwise.reduce.unit_arrays import position_among
from armwise.reduce.units import Outcome, Units
from armwise.sql.expressions import Expr, all_of, column, count_rows
from armwise.sql.table import Table
from armwise.stats.crossfit import (
    FOLDS,
    MOST_CODES,
    Features,
    Model,
    fit_folds,
    predict_folds,
    scrambled,
)
from armwise.stats.moments import Floats, Indices

MOST_TRAINING_ROWS = 100_000
_RANK = column("rank")


@dataclass(frozen=True)
class Task:
    """An outcome to predict, and its numeric and categorical predictors."""

    outcome: Outcome
    numbers: Sequence[Expr]
    labels: Sequence[Expr]


@dataclass(frozen=True)
class Folding:
    """The folds of rows that depend on each other. Without it, each row draws its own fold."""

    fold: Expr
    group: Expr


@dataclass(frozen=True)
class Predicted:
    """A table with a column of predictions for each task."""

    table: Table
    values: dict[str, Expr]
    notes: tuple[str, ...]

    def added_to(self, units: Units, metrics: Mapping[str, Metric]) -> Units:
        known = units.covariates
        for name, value in self.values.items():
            known = known.with_derived(metrics[name], name, "predicted", (Numbers(value),))
        return replace(units.over(self.table), covariates=known)


def every_column(table: Table, last: Expr) -> list[Expr]:
    """An order for rows without ids. The arm goes last, to part only rows that are else alike."""
    return [*(value for value in map(column, table.columns()) if value != last), last]


def with_predictions(
    table: Table,
    tasks: Mapping[str, Task],
    trainable: Expr,
    order: Sequence[Expr],
    seed: int,
    noun: str,
    folding: Folding | None = None,
) -> Predicted:
    """Add a column with each task's cross-fitted prediction (CUPAC) to the table.

    `order` must tell apart any two rows that differ, so that row order cannot matter.
    """
    ordered = exp.Order(expressions=[exp.Ordered(this=value.copy()) for value in order])
    rank = exp.Window(this=exp.RowNumber(), order=ordered).as_(_RANK.name, quoted=True)
    table = table.derive(table.query([exp.Star(), rank])).kept()
    (count,) = table.summarize([count_rows()])
    sample = table
    if count > MOST_TRAINING_ROWS:
        drawn = 1 + np.random.default_rng(seed).choice(count, MOST_TRAINING_ROWS, replace=False)
        chosen = Table(table.engine, table.engine.upload({"drawn": drawn}))
        sample = table.joined(chosen, _RANK.eq(column("drawn"))).kept()
    readers = {name: _Reader.of(sample, task, folding, seed) for name, task in tasks.items()}
    models, notes = {}, []
    for name, task in tasks.items():
        training = sample.where(all_of([trainable, task.outcome.presence_key]))
        models[name], size = _fit(training, task.outcome, readers[name], seed)
        part = "a random " if count > MOST_TRAINING_ROWS else ""
        notes.append(
            f"{name} is adjusted for a prediction, cross-fitted on {part}{size:,} {noun}s."
        )

    names = {name: f"prediction{index}" for index, name in enumerate(tasks)}

    def batches() -> Iterator[dict[str, Floats | Indices]]:
        values = [value for reader in readers.values() for value in reader.values]
        for rank, *found in table.stream([_RANK, *values]):
            arrays = {"ranked": rank}
            for name, reader in readers.items():
                features, fold, _, _ = reader.parsed([found.pop(0) for _ in reader.values])
                arrays[names[name]] = predict_folds(models[name], features, fold)
            yield arrays

    predictions = Table.uploaded(table.engine, batches())
    table = table.joined(predictions, _RANK.eq(column("ranked"))).kept()
    return Predicted(table, {name: column(alias) for name, alias in names.items()}, tuple(notes))


@dataclass(frozen=True)
class _Reader:
    """Fetches a task's features, in order of rank."""

    values: list[Expr]  # the fold and group, the numbers, the codes
    numbers: int
    draws_folds: bool
    seed: int

    @classmethod
    def of(cls, sample: Table, task: Task, folding: Folding | None, seed: int) -> "_Reader":
        keys = [folding.fold, folding.group] if folding else [_RANK, _RANK]
        values = [*keys, *task.numbers, *(_code(sample, label) for label in task.labels)]
        return cls(values, len(task.numbers), folding is None, seed)

    def read(
        self, table: Table, extra: Sequence[Expr] = ()
    ) -> tuple[Features, Indices, Indices, Floats]:
        named = [value.as_(f"r{i}") for i, value in enumerate([*self.values, *extra])]
        return self.parsed(table.engine.fetch(table.query(named).order_by(_RANK)))

    def parsed(self, found: Sequence[NDArray[Any]]) -> tuple[Features, Indices, Indices, Floats]:
        matrix = np.column_stack([np.ma.filled(array.astype(float), np.nan) for array in found])
        keys, numbers, codes, rest = np.split(matrix, [2, 2 + self.numbers, len(self.values)], 1)
        fold, group = np.nan_to_num(keys).astype(np.intp).T
        fold = scrambled(fold, self.seed, FOLDS) if self.draws_folds else fold
        return Features(numbers, codes.astype(np.intp)), fold, group, rest


def _code(sample: Table, label: Expr) -> Expr:
    """The commonest levels by number, then one number for all the others and the blanks."""
    counts = sample.tally(label, MOST_LEVELS + 1)
    levels = sorted(set(counts) - {None}, key=lambda level: (-counts[level], level))
    return position_among(label, [*levels[: MOST_CODES - 1], None])


def _fit(
    training: Table, outcome: Outcome, reader: _Reader, seed: int
) -> tuple[list[Model | None], int]:
    features, fold, group, parts = reader.read(training, [outcome.numerator, outcome.bottom])
    top, bottom = parts.T
    # A ratio varies as its numerator less the ratio times its denominator does.
    ratio = top.sum() / (bottom.sum() or 1) if outcome.denominator else 0
    return fit_folds(features, top - ratio * bottom, fold, group, seed), len(top)
