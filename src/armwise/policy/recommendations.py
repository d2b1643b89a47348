"""Recommendations for the experiment's units or for new ones."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlglot import exp

from armwise.errors import ArmwiseError
from armwise.io.labels import as_categories, as_ids
from armwise.io.numbers import as_numbers
from armwise.io.overwrite import Output, output_path, table_output
from armwise.io.sources import open_source
from armwise.io.writing import write_batches, write_table
from armwise.policy.action_space import Action
from armwise.policy.logged_data import UnitFeatures
from armwise.policy.models.crossfit import DecisionRule
from armwise.policy.models.learners import RegressorError, cells_of
from armwise.policy.models.sample import FeatureRows
from armwise.policy.result import Recommendations
from armwise.reduce.features import Column, Indicator, Number, Raw, encoded, respelled
from armwise.reduce.sampling import MOST_UNITS, id_order
from armwise.reduce.unit_arrays import Labels
from armwise.spec.experiment import Data, ExperimentSpec
from armwise.sql.connections import one_session
from armwise.sql.expressions import (
    Expr,
    any_of,
    count_distinct,
    count_rows,
    count_where,
    is_blank,
    is_known,
    number,
)
from armwise.sql.table import Projection, Table, concatenated
from armwise.stats.moments import FeatureMatrix, Indices
from armwise.text import counted, listed, quoted

_MOST_OUTSIDE = 0.2  # of new units, beyond the range of a feature in the experiment
_ARM = "recommended_arm"  # which tells this table from one of assigned arms

Columns = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Recommender:
    """Applies a fitted rule to the experiment's units, or to a table of new ones."""

    spec: ExperimentSpec
    rule: DecisionRule
    columns: Sequence[Column]
    centres: FeatureMatrix
    actions: Sequence[Action]
    own_units: Callable[[], Iterable[UnitFeatures]]
    home: Path = Path()
    other_files: tuple[object, ...] = ()  # which no output may replace

    def recommend(self, users: object, out: str | PathLike[str] | None) -> Recommendations:
        """Recommend in memory, for `users` or else the experiment's units; also write to `out`."""
        notes: list[str] = []
        path = None if out is None else self._path(out, users)
        with (
            one_session(),
            nullcontext(self.own_units())
            if users is None
            else new_units(self.spec.data, self.columns, users) as batches,
        ):
            tables = list(self._tables(batches, notes))
        columns = {name: concatenated([own[name] for own in tables]) for name in tables[0]}
        if path:
            write_table(columns, path)
        return Recommendations(columns, tuple(notes))

    def write(self, batches: Iterable[UnitFeatures], path: Path) -> tuple[int, list[str]]:
        """Write recommendations in bounded memory. Returns the number of units, and notes."""
        notes: list[str] = []
        return write_batches(self._tables(batches, notes), path), notes

    def choose(self, batch: UnitFeatures) -> Indices:
        """The index of each unit's action."""
        x = encoded(self.columns, batch.features, batch.count)
        try:
            return self.rule.choose(FeatureRows(x, cells_of(x, self.centres)))
        except RegressorError as error:
            raise ArmwiseError(f"The model {error}. Pass another regressor.") from error

    def table(self, batch: UnitFeatures) -> Columns:
        """A row per unit, identified by its id or, without a unit column, by its features."""
        spec, option = self.spec, self.choose(batch)
        table = {name: _as_array(values) for name, values in batch.features.items()}
        if batch.id is not None:
            table = {str(spec.data.unit): batch.id}
        for factor in spec.factors:
            # The control has no levels, so its cells hold its name.
            levels = [item.levels.get(factor, item.name) for item in self.actions]
            table[factor] = np.array(levels, object)[option]
        table[_ARM] = np.array([i.name if i.launched else None for i in self.actions], object)[
            option
        ]
        return table

    def _tables(self, batches: Iterable[UnitFeatures], notes: list[str]) -> Iterator[Columns]:
        for batch in batches:
            notes[:] = batch.notes
            yield self.table(batch)

    def _path(self, out: str | PathLike[str], users: object) -> Path:
        kind = recommendations_output(self.spec)
        return output_path(out, kind, self.spec, self.home, [*self.other_files, users])


def recommendations_output(spec: ExperimentSpec) -> Output:
    who = [spec.data.unit] if spec.data.unit else spec.descriptors
    return table_output("a table of recommendations", _ARM, [*who, *spec.factors])


@contextmanager
def new_units(
    data: Data, columns: Sequence[Column], table: object
) -> Iterator[Iterator[UnitFeatures]]:
    """Check a table to score, and read it in batches, typed like the experiment's features."""
    known = {c.feature: c.known if isinstance(c, Indicator) else () for c in columns}
    wanted = ({data.unit: "data.unit"} if data.unit else {}) | dict.fromkeys(known, "features")
    with open_source(table, wanted, data.timezone, Path(), "score") as source:
        typed = Projection("new")
        values = [typed.add(as_ids(source.columns[data.unit]))] if data.unit else []
        for name, labels in known.items():
            own = source.columns[name]
            if labels:
                values.append(typed.add(as_categories(source.table, own)))
            else:
                values.append(typed.add(as_numbers(source, own, data.decimal)))
        rows = typed.of(source.table)
        if data.unit:
            rows = rows.derive(rows.query([exp.Star()]).distinct()).kept()
            unit = values[0]
            counts = [count_rows(), count_distinct(unit), count_where(is_blank(unit))]
            _require_units(data.unit, *rows.summarize(counts))
        (count,) = rows.summarize([count_rows()])
        if not count:
            raise ArmwiseError("The table to score has no rows. Check the export or the query.")
        named = dict(zip(known, values[bool(data.unit) :], strict=True))
        firsts = (next(own) for _, own in groupby(columns, attrgetter("feature")))
        notes = tuple(filter(None, (_shift_note(c, rows, named[c.feature], count) for c in firsts)))

        def batch(found: list[NDArray[Any]]) -> UnitFeatures:
            size, ids = len(found[0]), found.pop(0) if data.unit else None
            features = {
                name: _as_feature(own, labels)
                for (name, labels), own in zip(known.items(), found, strict=True)
            }
            return UnitFeatures(size, ids, features, notes)

        yield map(batch, rows.stream(values, id_order(values[0]) if data.unit else values))


def _require_units(name: str, rows: int, units: int, blanks: int) -> None:
    where = f"In the table to score, the unit column {quoted(name)}"
    if blanks:
        raise ArmwiseError(f"{where} is blank in some rows. Fill it in, or remove those rows.")
    if units < rows:
        raise ArmwiseError(
            f"{where} repeats with different features in {counted(rows - units, 'row')}. "
            "Keep one row for each unit."
        )


def _as_feature(values: NDArray[Any], known: Sequence[str | None]) -> Raw:
    if not known:
        return np.asarray(np.ma.filled(values.astype(float), np.nan))
    position: dict[str | None, int] = {}
    level = np.array([position.setdefault(label, len(position)) for label in values.tolist()])
    return respelled(Labels(tuple(position), level), known)


def _as_array(values: Raw) -> NDArray[Any]:
    return np.array(values.levels, object)[values.level] if isinstance(values, Labels) else values


def _shift_note(column: Column, rows: Table, value: Expr, count: int) -> str | None:
    """A note if a feature of the new units is unlike the experiment's."""
    name = quoted(column.feature)
    if isinstance(column, Indicator) and column.known:
        counts = rows.tally(value, MOST_UNITS)
        labels = respelled(Labels(tuple(counts), np.arange(len(counts))), column.known).levels
        pairs = zip(labels, counts.values(), strict=True)
        new = [(label, size) for label, size in pairs if label not in column.known]
        if not new:
            return None
        unseen = listed(sorted(label or "" for label, _ in new), most=5)
        units = counted(sum(size for _, size in new), "unit")
        return f"{name} counts as average for {units}: the experiment never saw {unseen}."
    if not rows.has(is_known(value)):
        return f"{name} is blank for every unit."
    if isinstance(column, Number):
        is_outside = any_of([value < number(column.low), value > number(column.high)])
        (outside,) = rows.summarize([count_where(is_outside)])
        if outside > _MOST_OUTSIDE * count:
            return (
                f"{name} is outside the experiment's usual range, {column.low:,.6g} to "
                f"{column.high:,.6g}, for {counted(outside, 'unit')}. Check its units."
            )
    return None
