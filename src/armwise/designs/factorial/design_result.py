"""A factorial design, and what it can and cannot tell apart."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from armwise.designs.units.assignment_result import MOST_ARMS, Alias, DesignArm, shares_chart
from armwise.render.document import (
    Block,
    Cell,
    Document,
    Paragraph,
    Section,
    Statement,
    Table,
    Verdict,
    asides,
)
from armwise.results.base import BaseResult, Rows, Tables
from armwise.text import counted, some

if TYPE_CHECKING:
    from pandas import DataFrame


_MOST_ALIASES, _MOST_NAMED = 12, 6
_WIDEST_TABLE = 80  # characters; with more, each arm gets a line of words
_NUMERALS = ("III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI")
_METHOD = (
    "A policy is one level of every factor. The arms are chosen so that each factor's effect "
    "can be told apart from the others', and the other policies can be predicted."
)


@dataclass(frozen=True, kw_only=True)
class Design(BaseResult):
    """A factorial experiment's `arms`, and in `aliases` what they cannot tell apart.

    >>> import armwise
    >>> design = armwise.load("examples/promo.toml").assign()
    >>> len(design.arms) < design.policies
    True
    """

    name: str
    construction: str
    description: str
    policies: int  # forbidden ones included
    parameters: int
    orthogonal: bool
    minimum_aberration: bool  # whether that is assured
    resolution: int | None
    word_lengths: dict[str, float]  # by length
    d_efficiency: float
    arms: tuple[DesignArm, ...]
    aliases: tuple[Alias, ...]
    exposed: tuple[str, ...]  # undeclared interactions that would show in a held-out arm
    unseen: tuple[str, ...]  # those that would show in no arm
    notes: tuple[str, ...]

    _tables: ClassVar[Tables] = {
        "arms": Rows("arms"),
        "aliases": Rows("aliases"),
    }

    def _frame(self, name: str) -> "DataFrame":
        """The arms table: arm, a column per factor, share and held_out."""
        import pandas

        if name != "arms":
            return super()._frame(name)
        factors = next(arm.levels for arm in self.arms if arm.levels)
        return pandas.DataFrame(
            [(a.arm, *map(a.levels.get, factors), a.share, a.held_out) for a in self.arms],
            columns=["arm", *factors, "share", "held_out"],
        )

    def document(self) -> Document:
        fitted = sum(bool(arm.levels) and not arm.held_out for arm in self.arms)
        held_out = sum(arm.held_out for arm in self.arms)
        size = [f"{counted(fitted, 'arm')} for {self.policies:,} policies"]
        size += [f"plus {held_out:,} held out"] * bool(held_out)
        size += ["and a control"] * any(not arm.levels for arm in self.arms)
        arms = list(_arms(self.arms))
        aliases: list[Block] = [Paragraph(alias.message) for alias in self.aliases[:_MOST_ALIASES]]
        if len(self.aliases) > _MOST_ALIASES:
            aliases += asides([f"--json lists all {len(self.aliases):,} aliases."])
        if sentences := " ".join(_visibility(self, held_out)):
            (aliases or arms).append(Paragraph(sentences, stands_apart=True))
        bars = [arm.bar(arm.share, "plain" if arm.held_out else "good") for arm in self.arms]
        caption = "The share of units that each arm should get."
        if held_out:
            caption += " A hollow bar is held out: it runs only to test the model's predictions."
        words = (
            f"Launch these {counted(len(self.arms), 'arm')} to learn about all "
            f"{self.policies:,} policies."
        )
        return Document(
            title=f"{self.name}: {', '.join(size)}",
            about=[
                f"{self.description}; {counted(self.parameters, 'parameter')}",
                _properties(self),
            ],
            verdict=Verdict("Design", [Statement("", words)]),
            lead_title="The arms",
            sections=[
                Section("", arms, partial(shares_chart, bars, "Planned shares", caption)),
                Section("If factors interact", aliases),
            ],
            method=[_METHOD],
            notes=self.notes,
        )


def _properties(design: Design) -> str:
    found = ["Orthogonal" if design.orthogonal else "Not orthogonal"]
    found.append(f"D-efficiency {design.d_efficiency:.0%}")
    if design.resolution:
        numeral = dict(enumerate(_NUMERALS, 3)).get(design.resolution, design.resolution)
        words = list(design.word_lengths.items())[design.resolution - 2 :][:2]
        counts = ", ".join(f"A{length} = {round(count, 2):,.10g}" for length, count in words)
        found.append(f"resolution {numeral} ({counts})")
    return "; ".join(found)


def _arms(arms: Sequence[DesignArm]) -> Iterator[Block]:
    shown = [arm for i, arm in enumerate(arms) if i < MOST_ARMS or arm.held_out or not arm.levels]
    factors = list(next(arm.levels for arm in arms if arm.levels))
    labels = [arm.label for arm in shown]
    cells = [[arm.levels.get(factor, "-") for factor in factors] for arm in shown]
    width = sum(2 + max(map(len, column)) for column in zip(factors, *cells, strict=True))
    if width + max(map(len, labels)) + 10 <= _WIDEST_TABLE:
        rows: list[list[str | Cell]] = [
            [label, *map(Cell, own), f"{arm.share:.1%}"]
            for label, own, arm in zip(labels, cells, shown, strict=True)
        ]
        yield Table(["Arm", *factors, "Share"], rows)
    else:
        yield Paragraph(f"Levels of {some(factors, _MOST_NAMED)}, in that order:", "aside")
        for label, own, arm in zip(labels, cells, shown, strict=True):
            levels = ", ".join(own) if arm.levels else "no treatment"
            yield Paragraph(f"{label}, {arm.share:.1%}: {levels}")
    if len(shown) < len(arms):
        yield Paragraph(f"--out and --json give all {len(arms):,} arms.", "aside")


def _visibility(design: Design, held_out: int) -> Iterator[str]:
    if design.exposed:
        subject = "arm" if held_out == 1 else "arms"
        yield f"The held-out {subject} can expose {some(design.exposed, _MOST_NAMED)}."
    if design.unseen:
        yield (
            f"No arm can expose {some(design.unseen, _MOST_NAMED)}. To see more, raise "
            "factorial.held_out or factorial.arms, or declare them under factorial.interactions."
        )
    elif design.exposed:
        yield "No two-factor interaction stays unseen."
