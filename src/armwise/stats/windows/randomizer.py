"""How a schedule is drawn: coin flips, or balanced within blocks."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from armwise.stats.moments import Floats, Indices, Mask

FEWEST_UNITS = 4  # in an arm; with three in each, no arrangement is rarer than one in ten
# Among more arms than this, the shares do not settle which of them meet in a block.
_MOST_SETTLED = 3
_FEWEST_HANDS = 5


@dataclass(frozen=True)
class Randomizer:
    """Each block gets its share of every arm, and its spare units fall to arms by those shares.

    Coin flips are blocks of one unit. The arms lie side by side along the noise, and a block's
    units take evenly spaced places there.
    """

    shares: Floats
    block: Indices  # of each unit, numbered from 0 without gaps
    lineup: Indices | None = None  # the arms along the noise; by default, in their own order
    # By a block's size: the sets of arms that such blocks were seen to hold, which draws reuse.
    hands: Mapping[int, Indices] = field(default_factory=dict)

    def as_dealt(self, arms: Indices) -> Self:
        """The same, with arms that meet in blocks as they do in this schedule."""
        if len(self.shares) <= _MOST_SETTLED:
            return self
        seen = {size: arms[self._members(size)] for size in set(self.block_sizes.tolist()) - {1}}
        whole = {size: own[(own >= 0).all(axis=1)] for size, own in sorted(seen.items())}
        return replace(
            self, hands={k: own for k, own in whole.items() if len(own) >= _FEWEST_HANDS}
        )

    @cached_property
    def block_sizes(self) -> Indices:
        return np.bincount(self.block)

    @property
    def is_balanced(self) -> bool:
        return len(self.block_sizes) < len(self.block)

    def allocate(self, unit_noise: Floats, block_noise: Floats) -> Indices:
        """(runs, units) arms, from uniform noise for each unit and for each block."""
        position = block_noise.take(self.block, axis=1)
        if self.is_balanced:
            rank = np.empty(unit_noise.shape, dtype=np.intp)
            order = np.argsort(self.block + unit_noise, axis=1, kind="stable")
            np.put_along_axis(rank, order, np.arange(len(self.block)), axis=1)
            first = self._in_blocks[1]
            position = (rank - first[self.block] + position) / self.block_sizes[self.block]
        return self._arm_at(position)

    def draw(self, rng: np.random.Generator, runs: int) -> Indices:
        shapes = (runs, len(self.block)), (runs, len(self.block_sizes))
        arms = self.allocate(rng.random(shapes[0]), rng.random(shapes[1]))
        for size, hands in self.hands.items():
            members = self._members(size)
            dealt = hands[rng.integers(len(hands), size=(runs, len(members)))]
            arms[:, members] = rng.permuted(dealt, axis=2)
        return arms

    def has_enough(self, arms: Indices, units: Indices) -> Mask:
        """Which runs give every arm enough of these units to be analysed."""
        counts = [(arms[:, units] == arm).sum(axis=1) for arm in range(len(self.shares))]
        return np.asarray(np.min(counts, axis=0) >= FEWEST_UNITS)

    def draw_analysable(self, rng: np.random.Generator, runs: int, units: Indices) -> Indices:
        """Draws that an analysis would accept; fewer than `runs` if those are very rare."""
        found: list[Indices] = []
        for _ in range(100):
            arms = self.draw(rng, runs)
            found.append(arms[self.has_enough(arms, units)])
            if sum(map(len, found)) >= runs:
                break
        return np.concatenate(found)[:runs]

    def contrast(self, arms: Indices, arm: int) -> Floats:
        """Weights with mean zero that set an arm against the control; zero for an unknown arm."""
        return np.asarray((arms == arm) / self.shares[arm] - (arms == 0) / self.shares[0])

    def balance_factor(self, values: Floats, arm: int) -> Floats:
        """(runs,): the variance of the sum of contrast * values, relative to coin flips."""
        if not self.is_balanced:
            return np.ones(len(values))
        order, first = self._in_blocks
        sums = np.add.reduceat(values[:, order], first, axis=1)
        squares = np.add.reduceat(values[:, order] ** 2, first, axis=1)
        sizes, which = np.unique(self.block_sizes, return_inverse=True)
        correlation = np.array([self._correlation(size, arm) for size in sizes])[which]
        return np.asarray(1 + (sums**2 - squares) @ correlation / squares.sum(axis=1))

    def could_give(self, arms: Indices) -> Mask:
        """(runs,): whether no block holds more of an arm than its share allows."""
        order, first = self._in_blocks
        most = np.ceil(self.block_sizes[:, None] * self.shares - 1e-9)
        member = arms[:, order, None] == np.arange(len(self.shares))
        return np.asarray(
            (np.add.reduceat(member, first, axis=1, dtype=int) <= most).all(axis=(1, 2))
        )

    @cached_property
    def _in_blocks(self) -> tuple[Indices, Indices]:
        """The units in order of their block, and where each block begins among them."""
        return np.argsort(self.block), np.cumsum(self.block_sizes) - self.block_sizes

    def _members(self, size: int) -> Indices:
        """(blocks, size): the units of the blocks of this size."""
        order, first = self._in_blocks
        return np.take(order, first[self.block_sizes == size, None] + np.arange(size))

    @cached_property
    def _ends(self) -> Floats:
        return np.cumsum(self.shares if self.lineup is None else self.shares[self.lineup])

    def _arm_at(self, position: Floats) -> Indices:
        arms = np.zeros(position.shape, dtype=np.intp)
        for boundary in self._ends[:-1]:
            arms += position >= boundary
        return arms if self.lineup is None else self.lineup[arms]

    def _correlation(self, size: int, arm: int) -> float:
        """Of the contrasts of two units in one block."""
        if size == 1:
            return 0.0
        if size in self.hands and (seen := self.contrast(self.hands[size], arm)).any():
            return float(((seen.sum(axis=1) ** 2).sum() / (seen**2).sum() - 1) / (size - 1))
        # A block's counts change only where its noise carries a unit across an arm's boundary.
        edges = np.unique([0, 1, *(self._ends * size % 1)])
        noise = (edges[:-1] + edges[1:]) / 2
        sums = self.contrast(self._arm_at((np.arange(size) + noise[:, None]) / size), arm).sum(
            axis=1
        )
        single = 1 / self.shares[arm] + 1 / self.shares[0]
        return float((np.diff(edges) @ sums**2 / (size * single) - 1) / (size - 1))
