"""How many of a list of units each arm got."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from armwise.render.charts import (
    Bars,
    Row,
    Tone,
)
from armwise.render.document import (
    Chart,
    Document,
    Section,
    Statement,
    Table,
    Verdict,
)
from armwise.results.base import NOT_IN_JSON, BaseResult, Rows, Tables
from armwise.text import counted

if TYPE_CHECKING:
    from pandas import DataFrame


MOST_ARMS = 70
_HOW = {
    "hash": "A unit's arm follows from its id and the experiment's name, so it never changes.",
    "stratified": "Units were put in arms at random within each stratum, to keep the arms alike.",
}


@dataclass(frozen=True, kw_only=True)
class DesignArm:
    arm: str
    levels: dict[str, str]  # empty for a control, and in an A/B test
    share: float
    held_out: bool

    @property
    def label(self) -> str:
        return f"{self.arm} (held out)" if self.held_out else self.arm

    def bar(self, share: float, tone: Tone, limit: float | None = None) -> Row:
        label = f"{self.label}: {', '.join(self.levels.values())}" if self.levels else self.label
        return Row(label, share, text=f"{share:.1%}", tone=tone, limit=limit)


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
    """The arm of each enrolled unit, from `to_pandas()`. The JSON has only each arm's count.

    >>> import armwise
    >>> assigned = armwise.load("examples/checkout.toml").assign("examples/checkout.csv")
    >>> len(assigned.to_pandas()) == assigned.enrolled
    True
    """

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

    def document(self) -> Document:
        some = f"{self.enrolled:,} of " if self.enrolled < self.units else ""
        how = "within strata" if self.method == "stratified" else "by hash"
        shares = [(arm, arm.units / max(self.enrolled, 1)) for arm in self.arms]
        rows = [(a.label, f"{a.units:,}", f"{share:.1%}", f"{a.share:.1%}") for a, share in shares]
        caption = "Each bar is the share of units that an arm got, and the cross its planned share."
        bars = [arm.bar(share, "good", arm.share) for arm, share in shares]
        words = f"Assigned {counted(self.enrolled, 'unit')} to {counted(len(self.arms), 'arm')}."
        table = Table(["Arm", "Units", "Share", "Planned"], rows)
        return Document(
            title=f"{self.name}: {some}{counted(self.units, 'unit')} assigned {how}",
            verdict=Verdict("Assignment", [Statement("", words)]),
            lead_title="The arms",
            sections=[
                Section("", [table], partial(shares_chart, bars, "Units in each arm", caption))
            ],
            method=[_HOW[self.method]],
            notes=self.notes,
        )


def shares_chart(rows: list[Row], title: str, caption: str) -> list[Chart]:
    if len(rows) > MOST_ARMS:
        caption += f" These are the first {MOST_ARMS} of {len(rows):,} arms."
    return [Chart(title, caption, Bars(rows[:MOST_ARMS], "Share of units", share=True))]
