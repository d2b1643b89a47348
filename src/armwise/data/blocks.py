"""One metric's units as the blocks that a bootstrap weighs: single units, or buckets of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Self

import numpy as np
from sqlglot import exp

from armwise.data.engine import Projection, Table
from armwise.data.rows import MOST_LEVELS
from armwise.data.sampling import digest, id_order, in_parts, row_number
from armwise.data.sql import Expr, call, is_blank, number, or_zero, text, when
from armwise.data.units import Outcome, Units
from armwise.stats.moments import Floats
from armwise.stats.resampling.adjustment import Adjustment, Prediction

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
