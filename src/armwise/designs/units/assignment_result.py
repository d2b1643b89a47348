"""How many of a list of units each arm got."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from rich.text import Text

from armwise.render.terminal import Parts, figures_table, footnotes, text
from armwise.results.base import NOT_IN_JSON, BaseResult, Rows, Tables
from armwise.text import counted

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, kw_only=True)
class DesignArm:
    arm: str
    levels: dict[str, str]  # empty for a control, and in an A/B test
    share: float
    held_out: bool


@dataclass(frozen=True, kw_only=True)
class PartialAlias:
    term: str
    weight: float  # the share of that interaction's size by which it biases the estimate


@dataclass(frozen=True, kw_only=True)
class Alias:
    term: str
    estimated: bool  # false for an undeclared interaction
    complete: tuple[str, ...]
    partial: tuple[PartialAlias, ...]  # the strongest
    partial_count: int
    message: str


@dataclass(frozen=True, kw_only=True)
class ArmUnits(DesignArm):
    units: int


@dataclass(frozen=True, kw_only=True)
class Assignments(BaseResult):
    name: str
    method: Literal["hash", "stratified"]
    hash_version: int
    units: int  # distinct ones in the list
    enrolled: int
    arms: tuple[ArmUnits, ...]
    aliases: tuple[Alias, ...] = ()  # of a factorial design
    notes: tuple[str, ...]
    columns: Mapping[str, Any] = field(default_factory=dict, compare=False, metadata=NOT_IN_JSON)

    _tables: ClassVar[Tables] = {
        "units": Rows("units"),
        "arms": Rows("arms"),
    }

    def _frame(self, name: str) -> "DataFrame":
        """A row per enrolled unit: its id, its arm, and any factors and strata."""
        import pandas

        return pandas.DataFrame(dict(self.columns)) if name == "units" else super()._frame(name)


def parts(assigned: Assignments) -> Parts:
    some = f"{assigned.enrolled:,} of " if assigned.enrolled < assigned.units else ""
    how = "within strata" if assigned.method == "stratified" else "by hash"
    yield text(f"{assigned.name}: {some}{counted(assigned.units, 'unit')} assigned {how}", "bold")
    yield Text()
    rows = [
        (
            f"{arm.arm} (held out)" if arm.held_out else arm.arm,
            f"{arm.units:,}",
            f"{arm.units / max(assigned.enrolled, 1):.1%}",
            f"{arm.share:.1%}",
        )
        for arm in assigned.arms
    ]
    yield figures_table(["Arm", "Units", "Share", "Planned"], rows)
    yield from footnotes(assigned.notes)
