"""The rows and units that quantiles, statistics and the bootstrap read from the engine."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any, Self

import numpy as np
from sqlglot import exp

from armwise.reduce.rows import MOST_LEVELS, Numbers
from armwise.reduce.sampling import digest, id_order, in_parts, row_number
from armwise.reduce.units import Outcome, RowValues, Units
from armwise.spec.limits import MOST_ARMS
from armwise.sql.expressions import (
    Expr,
    as_double,
    call,
    column,
    count_distinct,
    count_rows,
    count_where,
    is_blank,
    is_known,
    number,
    or_zero,
    text,
    when,
)
from armwise.sql.table import Projection, Table
from armwise.stats.moments import Floats, Indices
from armwise.stats.quantiles import Cut, Neighbourhood
from armwise.stats.resampling.adjustment import Adjustment, BlockRows, Prediction

# The first hexadecimal digits of a hash name the bucket, so each arm has 4,096.
_BUCKET_DIGITS = 3


@dataclass(frozen=True)
class Blocks:
    """One arm's units, each with its block."""

    table: Table
    block: Expr
    carried: tuple[Expr, ...]  # the columns that were asked to be kept
    totals: Table  # a row per block, with these three:
    label: Expr  # equals `block`
    position: Expr  # from 1
    sums: tuple[Expr, ...]

    def parts(self) -> Iterator[Floats]:
        """(blocks, sums), in order."""
        return (np.column_stack(own) for _, own in in_parts(self.totals, self.position, self.sums))


@dataclass(frozen=True)
class Resampled:
    """A metric whose units are to be resampled."""

    units: Units
    outcome: Outcome
    covariates: Sequence[str]
    salt: str | None  # of the buckets' hash; None for a block per unit

    @classmethod
    def by(
        cls, method: str, seed: int, units: Units, outcome: Outcome, covariates: Sequence[str]
    ) -> Self:
        return cls(units, outcome, covariates, f"bucket:{seed}" if method == "buckets" else None)

    def blocks(
        self,
        arm: str,
        adjustment: Adjustment,
        also: Sequence[Expr] = (),
        carry: Sequence[Expr] = (),
    ) -> Blocks:
        """Totals of the adjusted residual, the adjusted denominator, and the columns in `also`."""
        top, bottom = self.outcome.numerator, self.outcome.bottom
        residual = top - number(adjustment.value) * bottom - self._predicted(adjustment.residual)
        summed = [residual, bottom - self._predicted(adjustment.denominator), *also]
        table, own = self.units.table, Projection("block")
        block = own.add(self._block(carry))
        summed, carried = [own.add(value) for value in summed], tuple(map(own.add, carry))
        present = exp.and_(self.units.arm.eq(text(arm)), self.outcome.presence_key)
        table = own.of(table.derive(table.query([exp.Star()], present)))
        # Identical units are numbered in no fixed order, so a second query must see the same rows.
        table = table.kept() if carry else table
        totals, is_unit = Projection("total"), self.salt is None
        label, position = totals.add(block), totals.add(block if is_unit else row_number([block]))
        sums = tuple(totals.add(value if is_unit else call("SUM", value)) for value in summed)
        by_block = totals.of(table, by=[] if is_unit else [block])
        return Blocks(table, block, carried, by_block, label, position, sums)

    def _block(self, carry: Sequence[Expr]) -> Expr:
        """A label that depends on what the table holds, and not on the order of its rows."""
        if self.units.id is not None:
            identity = [self.units.id]
        else:
            identity = [self.outcome.numerator, self.outcome.bottom, *carry]
            identity += [value for value, _ in self._numeric] + self._labels
        if self.salt is None:
            return row_number(order=identity if self.units.id is None else id_order(self.units.id))
        if self.units.id is None:
            identity.append(row_number(order=identity[:1], among=identity))
        return call("SUBSTRING", digest(self.salt, identity), 1, _BUCKET_DIGITS)

    def _predicted(self, prediction: Prediction) -> Expr:
        """The covariates come in the order of the metric's cells."""
        terms = [number(prediction.constant)]
        for (value, _), mean, slope in zip(
            self._numeric, prediction.means, prediction.slopes, strict=True
        ):
            terms.append(number(slope) * or_zero(value - number(mean)))
        of_labels, of_blanks = (
            prediction.by_level[: len(self._labels)],
            prediction.by_level[len(self._labels) :],
        )
        for label, effects in zip(self._labels, of_labels, strict=True):
            if effects.any():
                terms.append(self._by_level(label, effects))
        blanks = [is_blank(value) for value, has_blanks in self._numeric if has_blanks]
        for blank, effects in zip(blanks, of_blanks, strict=True):
            terms.append(when(blank, number(effects[-1]), number(effects[0])))
        return reduce(add, terms)

    def _by_level(self, label: Expr, effects: Floats) -> Expr:
        levels = sorted(self.units.table.tally(label, MOST_LEVELS + 1).keys() - {None})
        by_level = exp.case(label)
        for level, effect in zip(levels, effects, strict=False):
            by_level = by_level.when(text(level), number(effect), copy=False)
        # A blank is the last level.
        return by_level.else_(number(effects[-1])) if levels else number(effects[-1])

    @property
    def _numeric(self) -> list[tuple[Expr, bool]]:
        known = self.units.covariates.numeric
        parts = [part for name in self.covariates for part in known.get(name, ())]
        return [(part.value, part.blanks > 0) for part in parts]

    @property
    def _labels(self) -> list[Expr]:
        known = self.units.covariates.categories
        return [known[name] for name in self.covariates if name in known]


@dataclass(frozen=True)
class MetricRows:
    table: Table
    id: Expr | None  # None where each row is a whole unit, with all of its columns
    arm: Expr
    values: tuple[Expr, ...]

    @classmethod
    def of(cls, units: Units, rows: RowValues) -> Self:
        if rows.id is None or units.id is None:
            return cls(rows.table, None, units.arm, rows.values)
        own, arms = Projection("own"), Projection("arm")
        unit, values = own.add(rows.id), tuple(map(own.add, rows.values))
        same_unit, arm = unit.eq(arms.add(units.id)), arms.add(units.arm)
        table = own.of(rows.table).joined(arms.of(units.table), same_unit)
        table = table.derive(table.query([unit, arm, *values], is_known(arm)))
        return cls(table.kept(), unit, arm, values)

    def size(self, arm: str) -> tuple[int, int]:
        """An arm's rows, and its units that have any."""
        counted = count_rows() if self.id is None else count_distinct(self.id)
        rows, units = self.table.where(self.arm.eq(text(arm))).summarize([count_rows(), counted])
        return rows, units

    def parts(
        self, arm: str, size: float, salt: str | None
    ) -> Iterator[tuple[tuple[Floats, ...], Indices]]:
        """Of `size` units at a time: the columns in a fixed order, and each row's unit, from 0.

        With a salt, the units are shuffled by it first.
        """
        table = self.table.where(self.arm.eq(text(arm)))
        own, ranked = Projection("part"), Projection("ranked", keep_all=True)
        identity = own.add(row_number(self.values) if self.id is None else self.id)
        values = list(map(own.add, self.values))
        order = [identity] if self.id is None else id_order(identity)
        order = order if salt is None else [digest(salt, [identity]), *order]
        unit = ranked.add(exp.Window(this=exp.DenseRank(), order=exp.Order(expressions=order)))
        for unit_of, columns in in_parts(ranked.of(own.of(table)), unit, values, size):
            rows = np.lexsort([*columns, unit_of])
            yield tuple(np.asarray(one[rows], float) for one in columns), unit_of[rows]

    def cuts(self, q: float, arms: Sequence[str]) -> list[Cut]:
        """Each arm's division at its quantile, in the order of `arms`."""
        (value,) = self.values
        quantile = exp.WithinGroup(
            this=exp.PercentileDisc(this=exp.Literal.number(q)),
            expression=exp.Order(expressions=[exp.Ordered(this=value.copy(), nulls_first=False)]),
        )
        found = self._per_arm([quantile])
        cut = self._by_arm([number(found.get(arm, [0.0])[0]) for arm in arms], arms)
        counts = self._per_arm([count_rows(), count_where(value < cut), count_where(value.eq(cut))])
        return [Cut(*found[arm], *counts[arm]) if arm in found else Cut(0, 0, 0, 0) for arm in arms]

    def shares(
        self, units: Units, name: str, q: float, cuts: Sequence[Cut], arms: Sequence[str]
    ) -> Units:
        """The units with one metric, `name`: the share of rows below their arm's cut."""
        (value,) = self.values
        tests = [
            value <= number(cut.value) if cut.counts_ties(q) else value < number(cut.value)
            for cut in cuts
        ]
        below = when(self._by_arm(tests, arms), number(1), number(0))
        if self.id is None or units.id is None:
            return replace(units, table=self.table, outcomes={name: Outcome(below)})
        totals = Projection("share")
        same_unit = units.id.eq(totals.add(self.id))
        top, bottom = (or_zero(totals.add(call("SUM", part))) for part in (below, number(1)))
        # Units without rows stay: the arm may decide who has rows, so only all units are balanced.
        table = units.table.joined(totals.of(self.table, by=[self.id]), same_unit, "left")
        share = Outcome(top, Numbers(bottom), units.closed.get(name))
        return replace(units, table=table.kept(), outcomes={name: share})

    def distances(self, units: Units, cut: Cut) -> tuple[Units, Expr]:
        """The units, and how far each one's nearest row is from the cut."""
        (value,) = self.values
        distance = call("ABS", value - number(cut.value))
        if self.id is None or units.id is None:
            return units, distance
        least = Projection("nearest")
        same_unit, distance = units.id.eq(least.add(self.id)), least.add(call("MIN", distance))
        table = units.table.joined(least.of(self.table, by=[self.id]), same_unit, "left")
        return replace(units, table=table.kept()), distance

    def near(self, arm: str, cut: Cut, rows: int) -> Neighbourhood:
        """That many rows on each side of the cut, and those at it."""
        (value,) = self.values

        def nearest(side: Expr, descending: bool) -> Floats:
            query = self.table.query([value.as_("r0")], exp.and_(self.arm.eq(text(arm)), side))
            query = query.order_by(exp.Ordered(this=column("r0"), desc=descending)).limit(rows)
            return np.asarray(self.table.engine.fetch(query)[0], float)

        lower = nearest(value < number(cut.value), descending=True)
        upper = nearest(value > number(cut.value), descending=False)
        values, counts = np.unique(np.concatenate([lower, [cut.value], upper]), return_counts=True)
        counts[values == cut.value] = cut.tied
        return Neighbourhood(cut.rows, cut.below - len(lower), values, counts)

    def in_blocks(self, blocks: Blocks, near: Neighbourhood) -> Iterator[tuple[BlockRows, Floats]]:
        """The rows and the sums of each part of the blocks.

        `blocks` carries the unit's id or, where a row is a unit, its value.
        """
        table, (value,) = blocks.table, blocks.carried
        if self.id is not None:
            table = self.table.joined(table, self.id.eq(value))
            (value,) = self.values
        keys = [blocks.block, call("GREATEST", value, number(near.values[0]))]
        counts = Projection("near")
        label, raised, count = map(counts.add, [*keys, count_rows()])
        table = counts.of(table.where(value <= number(near.values[-1])), by=keys)
        table = blocks.totals.joined(table, blocks.label.eq(label), "left")
        wanted = [or_zero(raised), or_zero(as_double(count)), *blocks.sums]
        for block, (values, rows, *sums) in in_parts(table, blocks.position, wanted):
            is_first, has = np.diff(block, prepend=-1) > 0, rows > 0
            yield BlockRows(block[has], values[has], rows[has]), np.column_stack(sums)[is_first]

    def _by_arm(self, values: Sequence[Expr], arms: Sequence[str]) -> Expr:
        by_arm = exp.case(self.arm)
        for arm, value in zip(arms, values, strict=True):
            by_arm = by_arm.when(text(arm), value, copy=False)
        return by_arm

    def _per_arm(self, aggregates: Sequence[Expr]) -> dict[str, list[Any]]:
        arms, *found = self.table.fetch(aggregates, by=[self.arm], most=MOST_ARMS + 1)
        rows = zip(arms.tolist(), *(values.tolist() for values in found), strict=True)
        return {arm: values for arm, *values in rows}
