"""A factorial design, and what it can and cannot tell apart."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from rich.text import Text

from armwise.designs.units.assignment_result import Alias, DesignArm
from armwise.designs.units.assignment_result import PartialAlias as PartialAlias
from armwise.render.terminal import WIDTH, Parts, figures_table, footnotes, indented, text
from armwise.results.base import BaseResult, Rows, Tables
from armwise.text import counted, some

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, kw_only=True)
class Design(BaseResult):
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


_MOST_ARMS, _MOST_ALIASES, _MOST_NAMED = 70, 12, 6
_NUMERALS = ("III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI")


def parts(design: Design) -> Parts:
    fitted = sum(bool(arm.levels) and not arm.held_out for arm in design.arms)
    held_out = sum(arm.held_out for arm in design.arms)
    size = [f"{counted(fitted, 'arm')} for {design.policies:,} policies"]
    size += [f"plus {held_out:,} held out"] * bool(held_out)
    size += ["and a control"] * any(not arm.levels for arm in design.arms)
    yield text(f"{design.name}: {', '.join(size)}", "bold")
    yield text(f"{design.description}; {counted(design.parameters, 'parameter')}")
    yield text(_properties(design))
    yield Text()
    yield from _arms(design.arms)
    if design.aliases:
        yield Text()
        yield text("If factors interact", "bold")
        yield from (indented(text(alias.message)) for alias in design.aliases[:_MOST_ALIASES])
        if len(design.aliases) > _MOST_ALIASES:
            yield indented(text(f"--json lists all {len(design.aliases):,} aliases.", "dim"))
    if sentences := list(_visibility(design, held_out)):
        yield Text()
        yield text(" ".join(sentences))
    yield from footnotes(design.notes)


def _properties(design: Design) -> str:
    found = ["Orthogonal" if design.orthogonal else "Not orthogonal"]
    found.append(f"D-efficiency {design.d_efficiency:.0%}")
    if design.resolution:
        numeral = dict(enumerate(_NUMERALS, 3)).get(design.resolution, design.resolution)
        words = list(design.word_lengths.items())[design.resolution - 2 :][:2]
        counts = ", ".join(f"A{length} = {round(count, 2):,.10g}" for length, count in words)
        found.append(f"resolution {numeral} ({counts})")
    return "; ".join(found)


def _arms(arms: Sequence[DesignArm]) -> Parts:
    shown = [arm for i, arm in enumerate(arms) if i < _MOST_ARMS or arm.held_out or not arm.levels]
    factors = list(next(arm.levels for arm in arms if arm.levels))
    labels = [f"{arm.arm} (held out)" if arm.held_out else arm.arm for arm in shown]
    cells = [[arm.levels.get(factor, "-") for factor in factors] for arm in shown]
    width = sum(2 + max(map(len, column)) for column in zip(factors, *cells, strict=True))
    if width + max(map(len, labels)) + 10 <= WIDTH:
        rows: list[list[str | Text]] = [
            [label, *map(text, own), f"{arm.share:.1%}"]
            for label, own, arm in zip(labels, cells, shown, strict=True)
        ]
        yield figures_table(["Arm", *factors, "Share"], rows)
    else:
        yield indented(text(f"Levels of {some(factors, _MOST_NAMED)}, in that order:", "dim"))
        for label, own, arm in zip(labels, cells, shown, strict=True):
            levels = ", ".join(own) if arm.levels else "no treatment"
            yield indented(text(f"{label}, {arm.share:.1%}: {levels}"))
    if len(shown) < len(arms):
        yield indented(text(f"--out and --json give all {len(arms):,} arms.", "dim"))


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
